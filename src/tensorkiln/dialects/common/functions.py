"""Elementwise functions that NumPy lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tensorkiln.ir import Array

_ERFC_UNDERFLOW = 26.0
_ERFC_DEGREES = 13, 22  # For float32 and for float64.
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
    powers = np.asarray(x - x.max(-1, keepdims=True, initial=-np.inf))
    np.exp(powers, out=powers)  # Attention's scores are often a model's largest tensors.
    powers /= powers.sum(-1, keepdims=True)
    return powers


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
    return _in_blocks(_erf, x)


def erfc(x: Array) -> Any:
    return _in_blocks(_erfc, x)


def _in_blocks(function: Callable[[Array, int], Array], x: Array) -> Array:
    """Applies `function` in float64, to blocks that stay in cache over its many passes."""
    degree = _ERFC_DEGREES[x.dtype.itemsize > 4]
    flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        result[block] = function(flat[block].astype(np.float64), degree)
    return result.reshape(x.shape)


def _erf(x: Array, degree: int) -> Array:
    square = x * x
    series = 2 / math.sqrt(math.pi) * x * (1 - square / 3 + square * square / 10)
    return np.where(square < 1e-4, series, 1 - _erfc(x, degree))


def _erfc(x: Array, degree: int) -> Array:
    """erfc(|x|) = t · P(2t − 1) · exp(−x²), where t = 2 / (2 + |x|) and P is smooth."""
    t = 2 / (2 + np.abs(x))
    centered, (first, *rest) = 2 * t - 1, _erfc_coefficients(degree)
    tail = np.full_like(t, first)
    for coefficient in rest:
        tail *= centered
        tail += coefficient
    tail *= t
    tail *= np.exp(-x * x)
    return np.asarray(np.abs(2.0 * (x < 0) - tail))


@cache
def _erfc_coefficients(degree: int) -> list[float]:
    """Returns P's coefficients, highest first, from its values at Chebyshev nodes."""
    least = 2 / (2 + _ERFC_UNDERFLOW)
    nodes = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))
    ts = least + (1 - least) * (nodes + 1) / 2
    values = [math.erfc(x) * math.exp(x * x) / t for x, t in zip(2 / ts - 2, ts)]
    return [*map(float, np.linalg.solve(np.vander(2 * ts - 1), values))]
