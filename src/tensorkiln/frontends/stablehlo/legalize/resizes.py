"""`jax.image.resize` is a gather, or a matmul with constant weights, for each axis."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.stablehlo.legalize.pools import on_image
from tensorkiln.ir import F32, Array, Op, Value, const
from tensorkiln.rewrite import require, rule

_WEIGHT_TOLERANCE = 2e-5  # Both sides work out positions in float32.


class _Mixing(NamedTuple):
    """A matmul that replaces one axis of x, and then orders the axes anew."""

    x: Value
    axis: int
    weights: Array  # [old size, new size]
    order: list[int]  # The axis of x that each axis of the result comes from.


def _resized(kind: type[Op], x: Value, sizes: dict[int, int], *, corners: bool = False) -> Expr:
    axes = sorted(sizes)
    shape = b.vector(sizes[axis] for axis in axes)
    options = {"align_corners": corners, "half_pixel_centers": not corners}
    return on_image(Expr(x), axes, lambda image: b.op(kind, image, shape, **options))


def _applied(kind: type[Op], rows: Array, size: int, *, corners: bool = False) -> Array:
    """Runs the tf op on a column of pixels, [height, channels]."""
    image = const(rows[None, :, None].astype(np.float32))
    op = _resized(kind, image, {1: size, 2: 1}, corners=corners).value.op
    assert op is not None
    return np.asarray(op.compute(*(x.array for x in op.inputs)))[0, :, 0]


@rule
def recognize_nearest(op: tf.GatherV2) -> Value | None:
    """gather(gather(x, rows), columns)  ->  resize_nearest_neighbor(x)"""
    inner = op.params.op
    if not isinstance(inner, tf.GatherV2) or op.result.element is not F32:
        return None
    sizes = {}
    for gather in (inner, op):
        require(gather.indices.rank == 1 and not gather.batch_dims, "it gathers more than an axis")
        axis, picked = gather.axis.item % op.params.rank, gather.indices.array
        positions = np.arange(gather.params.dim(axis))[:, None]
        require(len(picked) and len(positions), "it is empty")
        nearest = _applied(tf.ResizeNearestNeighbor, positions, len(picked))
        require(np.array_equal(nearest.ravel(), picked), "it picks other pixels")
        sizes[axis] = len(picked)
    return (
        _resized(tf.ResizeNearestNeighbor, inner.params, sizes).value if len(sizes) == 2 else None
    )


@rule
def recognize_bilinear(op: tf.Einsum) -> Value | None:
    """x mixed along its height, then along its width, by linear weights  ->  resize_bilinear(x)"""
    second = _mixing(op.result)
    first = _mixing(second.x)
    steps = {first.axis: first.weights, first.order[second.axis]: second.weights}
    require(len(steps) == 2 and op.result.element is F32, "it mixes one axis twice")
    for corners in (False, True):
        if all(_is_linear(weights, corners) for weights in steps.values()):
            sizes = {axis: weights.shape[1] for axis, weights in steps.items()}
            image = _resized(tf.ResizeBilinear, first.x, sizes, corners=corners)
            return b.transpose(image, (first.order[axis] for axis in second.order)).value
    return None


def _is_linear(weights: Array, corners: bool) -> bool:
    if not weights.size or np.count_nonzero(weights[:, 0]) > 2:
        return False
    linear = _applied(tf.ResizeBilinear, np.eye(len(weights)), weights.shape[1], corners=corners)
    return np.allclose(linear.T, weights, 0, _WEIGHT_TOLERANCE)


def _mixing(value: Value) -> _Mixing:
    op = value.op
    require(isinstance(op, tf.Einsum) and len(op.values) == 2, "it is no matmul")
    assert isinstance(op, tf.Einsum)
    terms, result = tf.einsum_labels(op.equation, [x.rank for x in op.values])
    sides = sorted(zip(op.values, terms), key=lambda side: side[0].constant is not None)
    (x, labels), (matrix, ends) = sides
    require(len(ends) == 2, "its weights are no matrix")
    weights, (old, new) = (
        (matrix.array, ends) if ends[0] in labels else (matrix.array.T, ends[::-1])
    )
    renamed = [new if label == old else label for label in labels]
    is_mixing = new not in labels and sorted(renamed) == sorted(set(result)) == sorted(result)
    require(is_mixing and old in labels, "it does more than replace an axis")
    return _Mixing(x, labels.index(old), weights, list(map(renamed.index, result)))
