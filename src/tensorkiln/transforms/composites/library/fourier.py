"""Fourier transforms of any length, as matmuls with small matrices or else as a loop.

The one builtin, RFFT2D, goes only forward and only over powers of two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.loops import while_loop
from tensorkiln.dialects.sizes import differs, larger, may_pad, sizes_in
from tensorkiln.ir import C64, F32, I32, I64, Array
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite

FORWARD, INVERSE = -1, 1  # The sign of the exponent.
_MAX_MATRIX = 64  # Longer transforms are split into factors.
_MAX_PRIME_MATRIX = 256
_MAX_LENGTH = 1 << 22  # The file holds about this many twiddle factors.


def _roots(exponents: Array, length: int, sign: int) -> Array:
    return np.asarray(np.exp(sign * 2j * np.pi * (exponents % length) / length))


def _transform_rows(z: Expr, sign: int) -> Expr:
    """Transforms the rows of a matrix, without the 1 / n of an inverse."""
    n = z.value.dim(1)
    factor = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    if n <= _MAX_MATRIX or (factor == 1 and n <= _MAX_PRIME_MATRIX):
        return z @ _roots(np.outer(np.arange(n), np.arange(n)), n, sign)
    return _bluestein(z, n, sign) if factor == 1 else _cooley_tukey(z, factor, n // factor, sign)


def _cooley_tukey(z: Expr, p: int, q: int, sign: int) -> Expr:
    """Applies transforms of length p, then twiddle factors, then transforms of length q."""
    grid = _transform(b.reshape(z, [-1, p, q]), 1, sign)
    twiddles = _roots(np.outer(np.arange(p), np.arange(q)), p * q, sign)
    return b.reshape(b.transpose(_transform(grid * twiddles, 2, sign), [0, 2, 1]), [-1, p * q])


def _bluestein(z: Expr, n: int, sign: int) -> Expr:
    """Transforms by a longer convolution, since jk = (j² + k² − (k − j)²) / 2."""
    length = 1 << (2 * n - 1).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n, sign)
    kernel = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = _transform_rows(_resized(z * chirp, [length]), FORWARD)
    return _transform_rows(spectrum * (np.fft.fft(kernel) / length), INVERSE)[:, :n] * chirp


def _half_turns(numerators: Expr, denominator: Expr) -> Expr:
    """Returns exp(iπ · numerators / denominator)."""
    angles = b.cast(numerators, F32) / b.cast(denominator, F32) * math.pi
    return b.op(tf.Complex, b.cos(angles), b.sin(angles))


def _stockham(z: Expr, length: Expr, sign: int) -> Expr:
    """Transforms rows whose length is a power of two, doubling the finished span in a loop."""
    places = b.arange(length)

    def double(span: Expr, real: Expr, imag: Expr) -> list[Expr]:
        sources = places // (2 * span) * span + places % span
        even, odd = (
            b.op(tf.Complex, b.gather(real, at, 1), b.gather(imag, at, 1))
            for at in (sources, sources + length // 2)
        )
        z = even + odd * _half_turns(places % (2 * span) * sign, span)
        return [span * 2, b.op(tf.Real, z), b.op(tf.Imag, z)]

    initial = [b.tensor(1), b.op(tf.Real, z), b.op(tf.Imag, z)]
    return b.op(tf.Complex, *while_loop(lambda span, *_: span < length, double, initial)[1:])


def _dynamic_bluestein(z: Expr, n: Expr, sign: int) -> Expr:
    """Does as `_bluestein`, for a dynamic length."""
    powers = b.tensor(2 ** np.arange(31), I32)
    length = b.reduce_min(b.where(powers >= 2 * n - 1, powers, powers[-1]), 0)
    distances = b.cast(b.minimum(b.arange(length), length - b.arange(length)), I64)
    chirp = _half_turns(distances * distances % b.cast(2 * n, I64) * sign, n)
    signal = b.pad(z * chirp[:n], [(0, 0), (0, length - n)])
    spectra = _stockham(b.concat([b.op(tf.Conj, chirp)[None], signal], 0), length, FORWARD)
    convolved = _stockham(spectra[1:] * spectra[:1], length, INVERSE)
    return convolved[:, :n] * chirp[:n] * _reciprocal(length)


def _reciprocal(count: Size) -> Expr:
    return b.cast(1 / b.cast(count, F32), C64)


def _transform(z: Expr, axis: int, sign: int) -> Expr:
    z, n = b.move_axis(z, axis, -1), z.size(axis)
    if isinstance(n, Expr):
        rows = _dynamic_bluestein(b.reshape(z, [-1, n]), n, sign)
    else:
        _require_length(n)
        rows = _transform_rows(b.reshape(z, [-1, n]), sign)
    return b.move_axis(b.reshape(rows, z.sizes), -1, axis)


def _require_length(n: Size) -> None:
    fits = isinstance(n, Expr) or 0 < n <= _MAX_LENGTH
    require(fits, f"its length must be from 1 to {_MAX_LENGTH:,}")


def _resized(x: Expr, lengths: Sequence[Size]) -> Expr:
    """Cuts its last axes to `lengths`, or pads them with zeros."""
    first = x.rank - len(lengths)
    excesses = [size - n for size, n in zip(x.sizes[first:], lengths)]
    if any(differs(larger(excess, 0), 0) for excess in excesses):
        x = x[..., *map(slice, lengths)]
    pads = [(0, 0)] * first + [(0, larger(-excess, 0)) for excess in excesses]
    if not may_pad(pads):
        return x
    padded = b.pad(x, pads)
    return (
        b.reshape(padded, [*x.sizes[:first], *lengths]) if None in padded.shape[first:] else padded
    )


def _complex_transform(dimensions: int, sign: int) -> Callable[[Expr], Expr]:
    def transform(z: Expr) -> Expr:
        for axis in range(-dimensions, 0):
            z = _transform(z, axis, sign)
        return z * _reciprocal(b.product(z.sizes[-dimensions:])) if sign == INVERSE else z

    return transform


for _dimensions, _suffix in enumerate(["", "2D", "3D"], 1):
    composite(f"FFT{_suffix}")(_complex_transform(_dimensions, FORWARD))
    composite(f"IFFT{_suffix}")(_complex_transform(_dimensions, INVERSE))


def _suits_builtin(*lengths: Size) -> bool:
    are_powers = all(isinstance(n, int) and n.bit_count() == 1 for n in lengths)
    return are_powers and differs(lengths[-1], 1)


@composite("RFFT", "RFFT3D")
def real_transform(x: Expr, fft_length: Expr) -> Expr:
    *outer, n = lengths = sizes_in(fft_length.value)
    x = _resized(x, lengths)
    if _suits_builtin(n):
        z = b.squeeze(b.op(tf.RFFT2D, b.expand_dims(x, -2), [1, n]), -2)
    else:
        z = _transform(b.cast(x, C64), -1, FORWARD)[..., : n // 2 + 1]
    for axis in range(-len(outer) - 1, -1):
        z = _transform(z, axis, FORWARD)
    return z


@composite("RFFT2D")
def real_transform_2d(x: Expr, fft_length: Expr) -> Expr:
    require(not _suits_builtin(*sizes_in(fft_length.value)), "")
    return real_transform(x, fft_length)


@composite("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_transform(z: Expr, fft_length: Expr) -> Expr:
    """Computes the real part of the inverse, counting each mirrored frequency twice."""
    *outer, n = lengths = sizes_in(fft_length.value)
    _require_length(n)
    z = _resized(z, [*outer, n // 2 + 1])
    for axis in range(-len(outer) - 1, -1):
        z = _transform(z, axis, INVERSE)
    counts = b.cast(b.where(2 * b.arange(n // 2 + 1) % n == 0, 1.0, 2.0), C64)
    counts = counts * _reciprocal(b.product(lengths))
    return b.op(tf.Real, _transform(_resized(z * counts, [n]), -1, INVERSE))
