"""Complex numbers, Fourier transforms and windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import differs
from tensorkiln.frontends.torch.ops.arrays import pad_
from tensorkiln.frontends.torch.ops.promotion import (
    DType,
    Ints,
    Placement,
    Sizes,
    floating,
)
from tensorkiln.frontends.torch.ops.registry import aten, require
from tensorkiln.frontends.torch.ops.views import unfold, viewing
from tensorkiln.ir import F32, Op

_NORMS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}  # Each divides by √size to this power.


@aten("complex")
def complex_(real: Expr, imag: Expr) -> Expr:
    return b.op(tf.Complex, real, imag)


@aten("polar")
def polar(magnitude: Expr, angle: Expr) -> Expr:
    return complex_(magnitude * b.cos(angle), magnitude * b.sin(angle))


def _with_real(x: Expr, view: Expr) -> Expr:
    return complex_(view, imag(x)) if x.element.is_complex else view


@viewing("real", _with_real)
def real(x: Expr) -> Expr:
    return b.op(tf.Real, x) if x.element.is_complex else x


@viewing("imag", lambda x, view: complex_(real(x), view))
def imag(x: Expr) -> Expr:
    return b.op(tf.Imag, x)


def view_as_real(x: Expr) -> Expr:
    return b.stack([real(x), imag(x)], -1)


def view_as_complex(x: Expr) -> Expr:
    return complex_(x[..., 0], x[..., 1])


@aten("conj_physical _conj_physical")
def conj(x: Expr) -> Expr:
    return b.op(tf.Conj, x) if x.element.is_complex else x


viewing("view_as_real", lambda _, view: view_as_complex(view))(view_as_real)
viewing("view_as_complex", lambda _, view: view_as_real(view))(view_as_complex)
viewing("conj _conj", lambda _, view: conj(view))(conj)


@aten("angle")
def angle(x: Expr) -> Expr:
    return b.op(tf.Angle, _complex(x))


def _complex(x: Expr) -> Expr:
    (x,) = floating(x)
    return x if x.element.is_complex else complex_(x, b.zeros_like(x))


def _transformed(kind: type[Op], x: Expr, axis: int, size: Size | None, power: int) -> Expr:
    """Transforms one axis, cut or padded to `size`. TensorFlow's inverses divide by the size."""
    x = b.move_axis(x, axis, -1)
    if size is None:
        size = 2 * (x.size(-1) - 1) if kind is tf.IRFFT else x.size(-1)
    if kind in (tf.RFFT, tf.IRFFT):
        y = b.op(kind, _fitted(x, size if kind is tf.RFFT else size // 2 + 1), b.vector([size]))
    else:
        y = b.op(kind, _fitted(_complex(x), size))
    if exponent := (kind in (tf.IFFT, tf.IRFFT)) - power / 2:
        factor = b.cast(size, real(y).element) ** exponent
        y = complex_(real(y) * factor, imag(y) * factor) if y.element.is_complex else y * factor
    return b.move_axis(y, -1, axis)


def _fitted(x: Expr, size: Size) -> Expr:
    if x.element.is_complex and differs(size - x.size(-1), 0):
        return complex_(_fitted(real(x), size), _fitted(imag(x), size))
    return pad_(x, [0, size - x.size(-1)])


def _along_axes(
    kind: type[Op], x: Expr, axes: Ints, sizes: Sequence[Size | None], power: int
) -> Expr:
    """A real transform is that of the last axis, and comes first; its inverse comes last."""
    other: type[Op] = tf.IFFT if kind in (tf.IFFT, tf.IRFFT) else tf.FFT
    steps = list(zip([*[other] * (len(axes) - 1), kind], axes, sizes, strict=True))
    x = _complex(x) if kind is tf.IRFFT else floating(x)[0]
    for each, axis, size in reversed(steps) if kind is tf.RFFT else steps:
        x = _transformed(each, x, axis, size, power)
    return x


def _define(name: str, kind: type[Op]) -> None:
    @aten(f"fft_{name}n")
    def of_any(
        x: Expr, s: Sizes | None = None, dim: Ints | None = None, norm: str | None = None
    ) -> Expr:
        axes = dim or range(-len(s or x.shape), 0)
        sizes = [n if differs(n, -1) else None for n in s or [-1] * len(axes)]
        power = 2 - _NORMS[norm] if name.startswith("i") else _NORMS[norm]
        return _along_axes(kind, x, axes, sizes, power)

    @aten(f"fft_{name}2")
    def of_two(
        x: Expr, s: Sizes | None = None, dim: Ints = (-2, -1), norm: str | None = None
    ) -> Expr:
        return of_any(x, s, dim, norm)

    @aten(f"fft_{name}")
    def of_one(x: Expr, n: Size | None = None, dim: int = -1, norm: str | None = None) -> Expr:
        return of_any(x, None if n is None else [n], [dim], norm)


for _name, _kind in {"fft": tf.FFT, "ifft": tf.IFFT, "rfft": tf.RFFT, "irfft": tf.IRFFT}.items():
    _define(_name, _kind)


@aten("_fft_r2c")
def real_to_complex(x: Expr, dim: Ints, normalization: int, onesided: bool) -> Expr:
    return _along_axes(tf.RFFT if onesided else tf.FFT, x, dim, [None] * len(dim), normalization)


@aten("_fft_c2c")
def complex_to_complex(x: Expr, dim: Ints, normalization: int, forward: bool) -> Expr:
    return _along_axes(tf.FFT if forward else tf.IFFT, x, dim, [None] * len(dim), normalization)


@aten("_fft_c2r")
def complex_to_real(x: Expr, dim: Ints, normalization: int, last_dim_size: Size) -> Expr:
    return _along_axes(tf.IRFFT, x, dim, [*[None] * (len(dim) - 1), last_dim_size], normalization)


@aten("stft.default")
def stft(
    x: Expr,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Expr | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Expr:
    require(
        not align_to_window and not x.element.is_complex, "with align_to_window or complex input"
    )
    window = b.fill([win_length or n_fft], 1, x.element) if window is None else window
    spare = n_fft - window.size(0)
    frames = unfold(x, -1, n_fft, hop_length or n_fft // 4) * pad_(
        window, [spare // 2, spare - spare // 2]
    )
    y = b.move_axis(real_to_complex(frames, [-1], int(normalized), onesided is not False), -1, -2)
    return y if return_complex else view_as_real(y)


def _define_window(name: str, mean: float) -> None:
    @aten(f"{name}_window")
    def window(
        window_length: int,
        periodic: bool = True,
        dtype: DType = None,
        layout: Placement = None,
        device: Placement = None,
        pin_memory: Placement = None,
    ) -> Expr:
        if window_length == 1:
            return b.tensor([1.0])
        angles = b.cast(b.arange(window_length), F32) * (
            2 * math.pi / (window_length - 1 + periodic)
        )
        return mean - (1 - mean) * b.cos(angles)


_define_window("hann", 0.5)
_define_window("hamming", 0.54)
