"""Fourier transforms of any length, as products with small matrices.

The one builtin, RFFT2D, goes only forward and only over powers of two.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr
from tensorkiln.ir import C64, Array
from tensorkiln.passes.composites.library.registry import composite
from tensorkiln.rewrite import require

FORWARD, INVERSE = -1, 1  # The sign of the exponent.
_MAX_MATRIX = 64  # Longer transforms are split into factors.
_MAX_PRIME_MATRIX = 256
_MAX_LENGTH = 1 << 22  # The file holds about this many twiddle factors.


def _roots(exponents: Array, length: int, sign: int) -> Array:
    return np.asarray(np.exp(sign * 2j * np.pi * (exponents % length) / length))


def _transform_rows(z: Expr, sign: int) -> Expr:
    """Of a matrix, without the 1 / n of an inverse."""
    n = z.value.dim(1)
    factor = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    if n <= _MAX_MATRIX or (factor == 1 and n <= _MAX_PRIME_MATRIX):
        return z @ _roots(np.outer(np.arange(n), np.arange(n)), n, sign)
    return _bluestein(z, n, sign) if factor == 1 else _cooley_tukey(z, factor, n // factor, sign)


def _cooley_tukey(z: Expr, p: int, q: int, sign: int) -> Expr:
    """Transforms of length p, then twiddle factors, then transforms of length q."""
    grid = _transform(b.reshape(z, [-1, p, q]), 1, sign)
    twiddles = _roots(np.outer(np.arange(p), np.arange(q)), p * q, sign)
    return b.reshape(b.transpose(_transform(grid * twiddles, 2, sign), [0, 2, 1]), [-1, p * q])


def _bluestein(z: Expr, n: int, sign: int) -> Expr:
    """jk = (j² + k² − (k − j)²) / 2 makes it a convolution, which a longer transform does."""
    length = 1 << (2 * n - 1).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n, sign)
    kernel = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = _transform_rows(_resized(z * chirp, [length]), FORWARD)
    return _transform_rows(spectrum * (np.fft.fft(kernel) / length), INVERSE)[:, :n] * chirp


def _transform(z: Expr, axis: int, sign: int) -> Expr:
    z, n = b.move_axis(z, axis, -1), z.value.dim(axis)
    require(0 < n <= _MAX_LENGTH, f"its length must be from 1 to {_MAX_LENGTH:,}")
    rows = _transform_rows(b.reshape(z, [-1, n]), sign)
    return b.move_axis(b.reshape(rows, z.sizes), -1, axis)


def _resized(x: Expr, lengths: list[int]) -> Expr:
    """Its last axes cut or padded with zeros to `lengths`."""
    if any(size is None or size > n for size, n in zip(x.shape[-len(lengths) :], lengths)):
        x = x[..., *map(slice, lengths)]
    if list(x.shape[-len(lengths) :]) == lengths:
        return x
    outer, inner = x.sizes[: -len(lengths)], x.sizes[-len(lengths) :]
    padded = b.pad(x, [*([0, 0] for _ in outer), *([0, n - k] for n, k in zip(lengths, inner))])
    return padded if None not in x.shape[len(outer) :] else b.reshape(padded, [*outer, *lengths])


def _complex_transform(dimensions: int, sign: int) -> Callable[[Expr], Expr]:
    def transform(z: Expr) -> Expr:
        for axis in range(-dimensions, 0):
            z = _transform(z, axis, sign)
        count = math.prod(z.value.dim(axis) for axis in range(-dimensions, 0))
        return z * (1 / count) if sign == INVERSE else z

    return transform


for _dimensions, _suffix in enumerate(["", "2D", "3D"], 1):
    composite(f"FFT{_suffix}")(_complex_transform(_dimensions, FORWARD))
    composite(f"IFFT{_suffix}")(_complex_transform(_dimensions, INVERSE))


def _suits_builtin(*lengths: int) -> bool:
    return lengths[-1] > 1 and all(n.bit_count() == 1 for n in lengths)


@composite("RFFT", "RFFT3D")
def real_transform(x: Expr, fft_length: Expr) -> Expr:
    *outer, n = lengths = list(fft_length.value.ints)
    x = _resized(x, lengths)
    if _suits_builtin(n):
        z = b.squeeze(b.op("RFFT2D", b.expand_dims(x, -2), [1, n]), -2)
    else:
        z = _transform(b.cast(x, C64), -1, FORWARD)[..., : n // 2 + 1]
    for axis in range(-len(outer) - 1, -1):
        z = _transform(z, axis, FORWARD)
    return z


@composite("RFFT2D")
def real_transform_2d(x: Expr, fft_length: Expr) -> Expr:
    require(not _suits_builtin(*fft_length.value.ints), "")
    return real_transform(x, fft_length)


@composite("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_transform(z: Expr, fft_length: Expr) -> Expr:
    """Each frequency with a mirror image counts twice, and the imaginary part is dropped."""
    *outer, n = lengths = list(fft_length.value.ints)
    require(0 < n <= _MAX_LENGTH, f"its length must be from 1 to {_MAX_LENGTH:,}")
    z = _resized(z, [*outer, n // 2 + 1])
    for axis in range(-len(outer) - 1, -1):
        z = _transform(z, axis, INVERSE)
    counts = np.where(2 * np.arange(n // 2 + 1) % n == 0, 1, 2) / math.prod(lengths)
    return b.op("Real", _transform(_resized(z * counts, [n]), -1, INVERSE))
