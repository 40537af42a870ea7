"""The instruction sets that kernels are written for, as data."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple


class Dot(NamedTuple):
    """How int8 layers multiply: each int32 lane gains the products of `group` neighbours."""

    group: int
    activation: str  # The dtype in which quantized tensors are held.
    weight: str
    intrinsic: str = ""  # With none, plain widening multiplies.
    accumulates: bool = False  # Whether the intrinsic takes the running sum.


class Target(NamedTuple):
    name: str
    features: frozenset[str]  # As LLVM names them. An intrinsic that the CPU lacks would abort.
    lanes: int  # Of 32 bits, in one register.
    registers: int
    dot: Dot

    @property
    def tile_width(self) -> int:
        """Returns the lanes of the widest tile that still has registers for six rows."""
        return self.lanes * self.registers // 8


def _target(name: str, features: str, lanes: int, registers: int, dot: Dot) -> Target:
    return Target(name, frozenset(features.split()), lanes, registers, dot)


def _bytes(activation: str, intrinsic: str) -> Dot:
    return Dot(4, activation, "int8", intrinsic, accumulates=True)


def _pairs(intrinsic: str) -> Dot:
    """Returns a dot product on int16, since x86's byte products without VNNI saturate."""
    return Dot(2, "int16", "int16", intrinsic)


_AVX2, _AVX512 = "avx2 fma", "avx512f avx512bw avx512vl avx512dq"
_WIDENING = Dot(1, "int16", "int16")

TARGETS = (  # The best first.
    _target(
        "avx512-vnni", f"{_AVX512} avx512vnni", 16, 32, _bytes("uint8", "x86.avx512.vpdpbusd.512")
    ),
    _target("avx512", _AVX512, 16, 32, _pairs("x86.avx512.pmaddw.d.512")),
    _target("avx2-vnni", f"{_AVX2} avxvnni", 8, 16, _bytes("uint8", "x86.avx512.vpdpbusd.256")),
    _target("avx2", _AVX2, 8, 16, _pairs("x86.avx2.pmadd.wd")),
    _target("neon-dot", "neon dotprod", 4, 32, _bytes("int8", "aarch64.neon.sdot.v4i32.v16i8")),
    _target("neon", "neon", 4, 32, _WIDENING),
    _target("plain", "", 4, 16, _WIDENING),
)


def best_target(features: Set[str]) -> Target:
    return next(target for target in TARGETS if target.features <= features)
