"""Ops that make a tensor from shapes and numbers."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.frontends.onnx.node import (
    Ints,
    Maybe,
    only,
    scalar,
    sizes_of,
    translates,
)
from tensorkiln.frontends.onnx.tensors import element_numbered
from tensorkiln.ir import (
    F32,
    I32,
    I64,
    Op,
)


@translates("Constant")
def constant(
    *,
    value: Maybe = None,
    sparse_value: Maybe = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Expr:
    floats, ints = (value, sparse_value, value_float, value_floats), (value_int, value_ints)
    given = [(x, F32) for x in floats if x is not None] + [(x, I64) for x in ints if x is not None]
    if len(given) != 1:
        raise ValueError("it needs exactly one value")
    return b.tensor(*given[0])


@translates("ConstantOfShape")
def constant_of_shape(shape: Expr, *, value: Maybe = None) -> Expr:
    return b.fill(sizes_of(shape), 0.0 if value is None else scalar(value))


@translates("Shape")
def shape(x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    whole = b.op(tf.Shape, x)
    return b.cast(whole if (start, end) == (0, None) else whole[start:end], I64)


@translates("Size")
def size(x: Expr) -> Expr:
    return b.cast(b.product(x.sizes), I64)


@translates("Range")
def arange(start: Expr, limit: Expr, delta: Expr, *, stash_type: int = 1) -> Expr:
    """Builds a range; for half precision in float32, as the default `stash_type` says."""
    only("stash_type", stash_type, 1)
    element = start.element
    if start.dtype.itemsize < 4:
        element = F32 if element.is_float else I32
    bounds = (b.cast(scalar(x), element) for x in (start, limit, delta))
    return b.cast(b.op(tf.Range, *bounds), start.element)


def diagonal_offsets(x: Expr) -> Expr:
    """Returns column − row, for each element of the last two axes."""
    return b.arange(x.size(-1)) - b.arange(x.size(-2))[:, None]


@translates("EyeLike")
def eye_like(x: Expr, *, dtype: int = 0, k: int = 0) -> Expr:
    return b.cast(diagonal_offsets(x) == k, element_numbered(dtype) if dtype else x.element)


@translates("OneHot")
def one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    count, indices = scalar(depth), b.cast(indices, I32)
    count = b.cast(count, I32) if count.value.constant is None else b.tensor(int(count.value.item))
    indices, axis = (
        b.where(indices < 0, indices + count, indices),
        positive_axis(axis, indices.rank + 1),
    )
    return b.op(tf.OneHot, indices, count, values[1], values[0], axis=axis)


def _noise(kind: type[Op], sizes: Sequence[Size], scale: float, offset: float, seed: float) -> Expr:
    """Draws random numbers. No two runtimes draw the same, with or without a seed."""
    return b.op(kind, b.vector(sizes), seed=int(seed)) * scale + offset


@translates("RandomNormal")
def random_normal(
    *, shape: Sequence[Size], dtype: int = 1, mean: float = 0, scale: float = 1, seed: float = 0
) -> Expr:
    return b.cast(
        _noise(tf.RandomStandardNormal, shape, scale, mean, seed), element_numbered(dtype)
    )


@translates("RandomUniform")
def random_uniform(
    *, shape: Sequence[Size], dtype: int = 1, low: float = 0, high: float = 1, seed: float = 0
) -> Expr:
    return b.cast(_noise(tf.RandomUniform, shape, high - low, low, seed), element_numbered(dtype))


@translates("RandomNormalLike")
def random_normal_like(
    x: Expr, *, dtype: int = 0, mean: float = 0, scale: float = 1, seed: float = 0
) -> Expr:
    noise = random_normal(shape=x.sizes, mean=mean, scale=scale, seed=seed)
    return b.cast(noise, element_numbered(dtype) if dtype else x.element)


@translates("RandomUniformLike")
def random_uniform_like(
    x: Expr, *, dtype: int = 0, low: float = 0, high: float = 1, seed: float = 0
) -> Expr:
    noise = random_uniform(shape=x.sizes, low=low, high=high, seed=seed)
    return b.cast(noise, element_numbered(dtype) if dtype else x.element)
