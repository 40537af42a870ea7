"""Elementwise functions that NumPy lacks."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from tensorkiln.ir import Array

_ERFC_UNDERFLOW = 26.0
_BLOCK = 1 << 13


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def rsqrt(x: Array) -> Any:
    return 1 / np.sqrt(x)


def relu(x: Array) -> Any:
    return np.maximum(x, 0)


def relu6(x: Array) -> Any:
    return np.clip(x, 0, 6)


def elu(x: Array) -> Any:
    return np.where(x > 0, x, np.expm1(x))


def leaky_relu(x: Array, alpha: Any) -> Any:
    return np.where(x > 0, x, x * alpha)


def squared_difference(x: Array, y: Array) -> Any:
    """Returns |x − y|², which is real even for complex numbers."""
    difference = x - y
    return difference * difference.conj()


def divide(x: Array, y: Array | int) -> Any:
    """Divides, rounding integers toward zero as C does."""
    return (x - np.fmod(x, y)) // y if np.result_type(x, y).kind in "iu" else x / y


def floor_divide(x: Array, y: Array) -> Any:
    """Floors the rounded quotient of floats, as the runtimes do and NumPy's `//` does not."""
    return np.floor(x / y) if x.dtype.kind == "f" else x // y


def softmax(x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def log_softmax(x: Array) -> Any:
    shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def fake_quantize(x: Array, low: Any, high: Any, num_bits: int, narrow_range: bool) -> Any:
    """Rounds to an even grid over about [low, high], which is moved so that it holds 0.

    In float32 throughout, as the kernels are.
    """
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    low, high = np.float32(low), np.float32(high)
    scale = (high - low) / (last - first)
    zero_point = np.floor(np.clip(first - low / scale, first, last) + np.float32(0.5))
    least, greatest = (first - zero_point) * scale, (last - zero_point) * scale
    per_step = (last - first) / (high - low)
    steps = np.floor((np.clip(x, least, greatest) - least) * per_step + np.float32(0.5))
    return np.where((low == 0) & (high == 0), 0, steps * scale + least)


def erf(x: Array) -> Any:
    wide = x.astype(np.float64)
    square = wide * wide
    series = 2 / math.sqrt(math.pi) * wide * (1 - square / 3 + square * square / 10)
    return np.where(np.abs(wide) < 0.01, series, 1 - erfc(wide)).astype(x.dtype)


def erfc(x: Array) -> Any:
    """erfc(|x|) = t · exp(P(t) − x²), where t = 2 / (2 + |x|) and P is smooth."""
    if x.size > _BLOCK:  # P makes some fifty passes over its operand, which should stay in cache.
        blocks = np.array_split(x.ravel(), -(-x.size // _BLOCK))
        return np.concatenate([*map(erfc, blocks)]).reshape(x.shape)
    magnitude = np.abs(x.astype(np.float64))
    t = 2 / (2 + np.minimum(magnitude, _ERFC_UNDERFLOW))
    tail = t * np.exp(_erfc_exponent()(t) - magnitude * magnitude)
    return np.where(x < 0, 2 - tail, tail).astype(x.dtype)


@cache
def _erfc_exponent() -> Any:
    def exact(ts: Array) -> Array:
        xs = 2 / ts - 2
        return np.array([math.log(math.erfc(x) / t) + x * x for x, t in zip(xs, ts)])

    return np.polynomial.Chebyshev.interpolate(exact, 18, [2 / (2 + _ERFC_UNDERFLOW), 1])
