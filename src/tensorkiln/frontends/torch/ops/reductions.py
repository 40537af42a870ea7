"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.nn import indexing
from tensorkiln.dialects.nn.indexing import along
from tensorkiln.frontends.torch.ops.arrays import cat
from tensorkiln.frontends.torch.ops.promotion import (
    DType,
    Ints,
    as_dtype,
    axes_of,
    converted,
    floating,
)
from tensorkiln.frontends.torch.ops.registry import aten, require
from tensorkiln.frontends.torch.ops.views import flatten
from tensorkiln.ir import BOOL, I32, I64, Op

Dim = int | Ints | None


def _reduced(reduction: Callable[..., Expr], x: Expr, dim: Dim, keepdim: bool) -> Expr:
    return reduction(x, axes_of(x, dim), keepdim) if x.rank else x


def _widened(x: Expr, dtype: DType) -> Expr:
    """Sums and products of integers and booleans are int64."""
    x = as_dtype(x, dtype)
    return x if x.element.is_float or x.element.is_complex else b.cast(x, I64)


@aten("sum")
def sum_(x: Expr, dim: Dim = None, keepdim: bool = False, dtype: DType = None) -> Expr:
    return _reduced(b.reduce_sum, _widened(x, dtype), dim, keepdim)


@aten("prod")
def prod(x: Expr, dim: Dim = None, keepdim: bool = False, dtype: DType = None) -> Expr:
    return _reduced(b.reduce_prod, _widened(x, dtype), dim, keepdim)


@aten("mean")
def mean(x: Expr, dim: Dim = None, keepdim: bool = False, dtype: DType = None) -> Expr:
    return _reduced(b.reduce_mean, as_dtype(x, dtype), dim, keepdim)


@aten("amax max.default")
def amax(x: Expr, dim: Dim = (), keepdim: bool = False) -> Expr:
    return _reduced(b.reduce_any if x.element is BOOL else b.reduce_max, x, dim, keepdim)


@aten("amin min.default")
def amin(x: Expr, dim: Dim = (), keepdim: bool = False) -> Expr:
    return _reduced(b.reduce_all if x.element is BOOL else b.reduce_min, x, dim, keepdim)


@aten("aminmax")
def aminmax(x: Expr, dim: Dim = None, keepdim: bool = False) -> tuple[Expr, Expr]:
    return amin(x, dim, keepdim), amax(x, dim, keepdim)


@aten("any")
def any_(x: Expr, dim: Dim = None, keepdim: bool = False) -> Expr:
    return converted(x, BOOL) if dim == [] else amax(converted(x, BOOL), dim, keepdim)


@aten("all")
def all_(x: Expr, dim: Dim = None, keepdim: bool = False) -> Expr:
    return converted(x, BOOL) if dim == [] else amin(converted(x, BOOL), dim, keepdim)


@aten("count_nonzero")
def count_nonzero(x: Expr, dim: Dim = None) -> Expr:
    return sum_(converted(x, BOOL), dim)


def _place_of(kind: type[Op], x: Expr, dim: int | None, keepdim: bool) -> Expr:
    x = b.cast(x, I32) if x.element is BOOL else x
    if dim is None or not x.rank:
        return b.reshape(b.op(kind, flatten(x), 0), [1] * x.rank if keepdim else [])
    places = b.op(kind, x, dim % x.rank)
    return b.expand_dims(places, dim % x.rank) if keepdim else places


@aten("argmax")
def argmax(x: Expr, dim: int | None = None, keepdim: bool = False) -> Expr:
    return _place_of(tf.ArgMax, x, dim, keepdim)


@aten("argmin")
def argmin(x: Expr, dim: int | None = None, keepdim: bool = False) -> Expr:
    return _place_of(tf.ArgMin, x, dim, keepdim)


@aten("max.dim")
def max_(x: Expr, dim: int, keepdim: bool = False) -> tuple[Expr, Expr]:
    return amax(x, dim, keepdim), argmax(x, dim, keepdim)


@aten("min.dim")
def min_(x: Expr, dim: int, keepdim: bool = False) -> tuple[Expr, Expr]:
    return amin(x, dim, keepdim), argmin(x, dim, keepdim)


@aten("var")
def var(
    x: Expr,
    dim: Dim = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Expr:
    squares = b.op(tf.SquaredDifference, x, mean(x, dim, keepdim=True))
    lost = int(unbiased) if correction is None else correction
    if not lost:
        return mean(squares, dim, keepdim)
    count = b.cast(b.product(x.size(axis) for axis in axes_of(x, dim)), x.element)
    return mean(squares, dim, keepdim) * (count / b.maximum(count - lost, 0))


@aten("std")
def std(
    x: Expr,
    dim: Dim = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Expr:
    return b.sqrt(var(x, dim, unbiased, keepdim, correction))


@aten("var_mean")
def var_mean(
    x: Expr,
    dim: Dim = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> tuple[Expr, Expr]:
    return var(x, dim, unbiased, keepdim, correction), mean(x, dim, keepdim)


@aten("std_mean")
def std_mean(
    x: Expr,
    dim: Dim = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> tuple[Expr, Expr]:
    return std(x, dim, unbiased, keepdim, correction), mean(x, dim, keepdim)


@aten("linalg_vector_norm")
def vector_norm(
    x: Expr, ord: float = 2, dim: Dim = None, keepdim: bool = False, dtype: DType = None
) -> Expr:
    x = as_dtype(x, dtype)
    x = b.op(tf.ComplexAbs, x) if x.element.is_complex else x
    if ord == 2:
        return b.sqrt(sum_(x * x, dim, keepdim))
    if math.isinf(ord):
        return (amax if ord > 0 else amin)(abs(x), dim, keepdim)
    if ord in (0, 1):
        return sum_(abs(x) if ord else b.cast(x != 0, x.element), dim, keepdim)
    return sum_(abs(x) ** ord, dim, keepdim) ** (1 / ord)


@aten("norm")
def norm(
    x: Expr, p: float | None = 2, dim: Dim = None, keepdim: bool = False, dtype: DType = None
) -> Expr:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype)


@aten("linalg_norm")
def linalg_norm(
    x: Expr, ord: Any = None, dim: Dim = None, keepdim: bool = False, dtype: DType = None
) -> Expr:
    is_frobenius = ord in (None, "fro")
    require(is_frobenius or len(axes_of(x, dim)) == 1, f"of a matrix, with ord={ord}")
    return vector_norm(x, 2 if is_frobenius else ord, dim, keepdim, dtype)


@aten("logsumexp special_logsumexp")
def logsumexp(x: Expr, dim: Dim, keepdim: bool = False) -> Expr:
    (x,) = floating(x)
    peak = b.clip(amax(x, dim, keepdim=True), -3e38, 3e38)  # An infinite one would give NaN.
    total = b.log(sum_(b.exp(x - peak), dim, keepdim=True)) + peak
    return total if keepdim or not x.rank else b.squeeze(total, *axes_of(x, dim))


def _scanned(kind: type[Op], x: Expr, dim: int) -> Expr:
    return b.op(kind, x, dim % x.rank) if x.rank else x


@aten("cumsum")
def cumsum(x: Expr, dim: int, dtype: DType = None) -> Expr:
    return _scanned(tf.Cumsum, _widened(x, dtype), dim)


@aten("cumprod")
def cumprod(x: Expr, dim: int, dtype: DType = None) -> Expr:
    return _scanned(tf.Cumprod, _widened(x, dtype), dim)


@aten("logcumsumexp")
def logcumsumexp(x: Expr, dim: int) -> Expr:
    return _scanned(tf.CumulativeLogsumexp, x, dim)


@aten("diff")
def diff(
    x: Expr, n: int = 1, dim: int = -1, prepend: Expr | None = None, append: Expr | None = None
) -> Expr:
    require(n <= 64, "with n over 64")
    x = cat([part for part in (prepend, x, append) if part is not None], dim) if n else x
    for _ in range(n):
        later, earlier = along(x, dim, slice(1, None)), along(x, dim, slice(-1))
        x = later != earlier if x.element is BOOL else later - earlier
    return x


@aten("histc")
def histc(x: Expr, bins: int = 100, min: float = 0, max: float = 0) -> Expr:
    require(min < max, "without a range")
    (x,) = floating(flatten(x))
    places = b.minimum(b.floor((x - min) * bins / (max - min)), bins - 1)
    is_in_bin = b.where(x <= max, places, -1)[:, None] == b.cast(b.arange(bins), x.element)
    return b.reduce_sum(b.cast(is_in_bin, I32), 0)


@aten("topk")
def topk(
    x: Expr, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Expr, Expr]:
    if not x.rank:
        return x, b.tensor(0)
    return indexing.top_k(b.cast(x, I32) if x.element is BOOL else x, k, dim, largest)


@aten("sort")
def sort(
    x: Expr, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Expr, Expr]:
    return topk(x, x.size(dim) if x.rank else 1, dim, descending)


@aten("argsort")
def argsort(x: Expr, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Expr:
    return sort(x, dim, descending)[1]


@aten("kthvalue")
def kthvalue(x: Expr, k: Size, dim: int = -1, keepdim: bool = False) -> list[Expr]:
    last = slice(-1, None) if keepdim else -1
    return [along(y, dim, last) if x.rank else y for y in topk(x, k, dim, largest=False)]


@aten("median.dim")
def median(x: Expr, dim: int, keepdim: bool = False) -> list[Expr]:
    return kthvalue(x, (x.size(dim) + 1) // 2 if x.rank else 1, dim, keepdim)


@aten("median.default")
def median_of_all(x: Expr) -> Expr:
    return median(flatten(x), 0)[0]
