"""The instruction sets that kernels are written for, as data."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple


class Dot(NamedTuple):
    """How integer layers multiply: each int32 lane gains the products of `group` neighbours."""

    group: int
    dtype: str  # In which it takes activations.
    weight: str
    intrinsics: Mapping[int, str] = {}  # By their lanes. With none, plain widening multiplies.
    accumulates: bool = False  # Whether they take the running sum.


class Target(NamedTuple):
    name: str
    features: frozenset[str]  # As LLVM names them. An intrinsic that the CPU lacks would abort.
    lanes: int  # Of 32 bits, in one register.
    registers: int
    dots: tuple[Dot, ...]  # The fastest first. The last takes int16.
    packs: tuple[str, ...] = ()  # Saturating intrinsics that LLVM does not pick: to i16, to u8.

    @property
    def dot(self) -> Dot:
        """Returns the dot product that decides how quantized tensors are held."""
        return self.dots[0]

    def dot_on(self, dtype: object) -> Dot:
        return next(dot for dot in self.dots if dtype == dot.dtype)

    @property
    def tile_width(self) -> int:
        """Returns the lanes of the widest tile that still has registers for six rows."""
        return self.lanes * self.registers // 8

    def vectors(self, columns: int) -> list[tuple[int, int]]:
        """Returns the start and the lanes of each register for a row. A short one is 256 bits."""
        lanes = min(self.lanes, 8) if columns <= 8 else self.lanes
        return [(start, lanes) for start in range(0, columns, lanes)]


def _vnni(name: str) -> dict[int, str]:
    return {lanes: f"x86.avx512.{name}.{lanes * 32}" for lanes in (8, 16)}


_AVX2, _NEON = frozenset(["avx2", "fma"]), frozenset(["neon"])
_AVX512 = frozenset(["avx512f", "avx512bw", "avx512vl", "avx512dq"])
_PACKS = "x86.avx512.packssdw.512", "x86.avx512.packuswb.512"
_VNNI = (
    Dot(4, "uint8", "int8", _vnni("vpdpbusd"), accumulates=True),
    Dot(2, "int16", "int16", _vnni("vpdpwssd"), accumulates=True),
)
# Without VNNI, x86's products of bytes saturate.
_PAIRS = Dot(2, "int16", "int16", {8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"})
_SDOT = Dot(4, "int8", "int8", {4: "aarch64.neon.sdot.v4i32.v16i8"}, accumulates=True)
_WIDENING = Dot(1, "int16", "int16")

TARGETS = (  # The best first.
    Target("avx512-vnni", _AVX512 | {"avx512vnni"}, 16, 32, _VNNI, _PACKS),
    Target("avx512", _AVX512, 16, 32, (_PAIRS,)),
    Target("avx2-vnni", _AVX2 | {"avxvnni"}, 8, 16, _VNNI),
    Target("avx2", _AVX2, 8, 16, (_PAIRS,)),
    Target("neon-dot", _NEON | {"dotprod"}, 4, 32, (_SDOT, _WIDENING)),
    Target("neon", _NEON, 4, 32, (_WIDENING,)),
    Target("plain", frozenset(), 4, 16, (_WIDENING,)),
)


def best_target(features: Set[str]) -> Target:
    return next(target for target in TARGETS if target.features <= features)
