"""Ops that pick elements at fixed positions become slices, or a matmul with a matrix.

reverse(x),  mirror_pad(x),  x[::-1]  ->  gather(x, constant)  ->  concat(slices of x)
resize(x),  cumsum(x),  gather(x, constant)  ->  x · M along each axis
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.backends.tflite.devices.rewrites.building import (
    around,
    concat,
    cut,
    cut_axis,
    real,
    transposed,
    view,
)
from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.shapes import with_size
from tensorkiln.ir import I32, Array, Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import ints, require_float

MAX_SLICES = 32  # Past this, one matmul is cheaper than so many ops.
MAX_MATRIX = 1 << 20  # Elements.


def ranges_of(op: tfl.Slice | tfl.StridedSlice) -> list[range]:
    """Returns the positions that it takes along each axis of its input."""
    wholes = list(map(range, op.input.static_shape))
    require(0 not in op.result.static_shape, "it is empty")
    if isinstance(op, tfl.Slice):
        return [range(at, at + size) for at, size in zip(op.begin.ints, op.result.static_shape)]
    items = op.subscripts(op.begin.ints, op.end.ints, op.strides.ints, len(wholes))
    return [
        whole[item] if isinstance(item, slice) else whole[item:][:1]
        for whole, item in zip(wholes, (item for item in items if item is not None))
    ]


@rule
def drop_slice_masks(op: tfl.StridedSlice) -> Value:
    """x[..., None, 2] -> reshape(x[0:a, 0:b, 2:3]), which is a plain slice if its strides are 1"""
    ranges = ranges_of(op)
    require(all(each.step > 0 for each in ranges), "it runs backward")
    return view(cut(op.input, ranges), op.result.static_shape)


@rule
def pick_by_gathering(op: tfl.ReverseV2 | tfl.MirrorPad | tfl.StridedSlice) -> Value:
    """f(x)  ->  gather(x, f(0, 1, 2, …)) along each axis"""
    x = op.input
    for axis, size in enumerate(x.static_shape):
        whole = np.arange(size)
        if isinstance(op, tfl.ReverseV2):
            picked = whole[::-1] if axis in np.mod(op.axes.ints, x.rank) else whole
        elif isinstance(op, tfl.MirrorPad):
            picked = op.compute(whole, op.paddings.array[axis])
        else:
            picked = np.array(ranges_of(op)[axis])
        if not np.array_equal(picked, whole):
            x = tfl.Gather(x, ints(picked), axis).result
    return view(x, op.result.static_shape)


def _fixed_positions(op: tfl.Gather) -> tuple[int, tuple[int, ...]]:
    axis, positions = op.axis % op.params.rank, op.indices.ints
    require(op.batch_dims == 0 and positions, "it has batch axes, or is empty")
    require(min(positions) >= 0 and max(positions) < op.params.dim(axis), "an index is outside")
    return axis, positions


@rule
def gather_by_slices(op: tfl.Gather) -> Value:
    """gather(x, [4, 5, 0])  ->  concat(x[4:6], x[0:1])"""
    axis, positions = _fixed_positions(op)
    runs = np.split(np.array(positions), np.flatnonzero(np.diff(positions) != 1) + 1)
    require(len(runs) <= MAX_SLICES, "it would take too many slices")
    parts = [cut_axis(op.params, axis, int(run[0]), len(run)) for run in runs]
    return view(concat(parts, axis), op.result.static_shape)


@rule
def gather_by_lookup(op: tfl.Gather) -> Value:
    """gather(constant, ids)  ->  reshape(embedding_lookup(ids as a vector, constant as rows))"""
    require_float(op)
    before, count, after = around(op.params, op.axis % op.params.rank)
    is_table = op.params.constant is not None and before == 1 and op.batch_dims == 0
    require(is_table and op.indices.element is I32, "it picks no rows of a table by int32 indices")
    ids = view(op.indices, [math.prod(op.indices.static_shape)])
    rows = tfl.EmbeddingLookup(ids, view(op.params, [count, after])).result
    return view(rows, op.result.static_shape)


def _times(x: Value, axis: int, matrix: Array) -> Value:
    """Mixes along `axis`, so that position i becomes Σⱼ matrix[i, j] · position j."""
    rows = transposed(view(x, [1, *around(x, axis)]), [0, 1, 3, 2])
    product = tfl.FullyConnected(rows, real(matrix), keep_num_dims=True).result
    return view(transposed(product, [0, 1, 3, 2]), with_size(x.static_shape, axis, len(matrix)))


def _identity(op: Op, size: int, new_size: int) -> Array:
    require_float(op)
    require(size * max(size, new_size) <= MAX_MATRIX, "its matrix would be too large")
    return np.eye(size, dtype=np.float32)


@rule
def gather_by_matrix(op: tfl.Gather) -> Value:
    """gather(x, constant)  ->  x · the rows of the identity that it names"""
    axis, positions = _fixed_positions(op)
    matrix = _identity(op, op.params.dim(axis), len(positions))[list(positions)]
    return view(_times(op.params, axis, matrix), op.result.static_shape)


@rule
def cumsum_by_matrix(op: tfl.Cumsum) -> Value:
    """cumsum(x)  ->  x · cumsum(identity)"""
    x, axis = op.inputs[0], op.axis.item % op.result.rank
    identity = _identity(op, x.dim(axis), x.dim(axis))
    return _times(x, axis, op.compute(identity, np.array(0)))


@rule
def resize_by_matrices(op: tfl.ResizeBilinear | tfl.ResizeNearestNeighbor) -> Value:
    """resize(x)  ->  x · resize(identity) along height, and then along width"""
    x = op.inputs[0]
    for axis, size in enumerate(op.size.ints, 1):
        if size != x.dim(axis):
            column = _identity(op, x.dim(axis), size)[None, :, None, :]
            x = _times(x, axis, op.compute(column, np.array([size, 1]))[0, :, 0])
    return x
