"""Ops that only pick elements, written as something dearer.

repeat(x) along height or width   ->  resize_nearest_neighbor(x)
fc(one_hot(i), w, b)              ->  row i of wᵀ + b
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I32, Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import ints, private, require_float, reshaped, scalar
from tensorkiln.transforms.optimize.weights import own_weights


@rule
def upscale_by_tiling(op: tfl.Reshape) -> Op | None:
    """reshape(tile(x: [n, h, 1, w, 1, c]))  ->  resize_nearest_neighbor(x)"""
    copies = private(op.input)
    if not isinstance(copies, tfl.Tile | tfl.BroadcastTo) or op.result.rank != 4:
        return None
    require_float(op)
    height, width, channels = map(op.result.dim, (1, 2, 3))
    before, after = copies.input.dims, op.input.dims
    require(len(before) == len(after), "it adds axes")
    rows, columns = height, width
    for axis in (axis for axis in range(len(after)) if before[axis] != after[axis]):
        count = op.input.dim(axis)
        require(before[axis] == 1 and count > 0, "it repeats whole axes")
        copied = math.prod(map(op.input.dim, range(axis + 1, len(after))))
        if copied == channels and width % count == 0:
            columns //= count
        else:
            require(copied == width * channels and height % count == 0, "it repeats other axes")
            rows //= count
    image = reshaped(copies.input, (op.result.shape[0], rows, columns, channels))
    return _upscaled(image, height, width)


@rule
def upscale_by_gathering(op: tfl.Gather) -> Op | None:
    """gather(x, [0, 0, 1, 1, …]) along height or width  ->  resize_nearest_neighbor(x)"""
    if op.params.rank != 4 or op.axis % 4 not in (1, 2) or op.indices.rank != 1:
        return None
    require_float(op)
    indices, size = op.indices.array, op.params.dim(op.axis)
    if 0 < size < len(indices) and np.array_equal(
        indices, np.arange(size).repeat(len(indices) // size)
    ):
        return _upscaled(op.params, op.result.dim(1), op.result.dim(2))
    return None


@rule
def merge_upscalings(op: tfl.ResizeNearestNeighbor) -> Op | None:
    """Two upscalings by whole factors  ->  one"""
    inner = private(op.input)
    if isinstance(inner, tfl.ResizeNearestNeighbor) and _only_repeats(inner) and _only_repeats(op):
        return op.replace(input=inner.input)
    return None


@rule
def look_up_rows(op: tfl.FullyConnected) -> Op | None:
    """fc(one_hot(i), w, b)  ->  row i of wᵀ + b"""
    match private(op.input):
        case tfl.OneHot(ids, depth, on, off, axis) if (scalar(on), scalar(off)) == (1, 0):
            require(axis in (-1, ids.rank) and depth.item == op.filter.dim(1), "rows are cut")
            require(op.result.rank == ids.rank + 1, "it flattens the ids")
            # An id out of range is all zeros to one_hot but an error to a lookup: such ids are
            # clamped onto a row of zeros at either end.
            table = np.pad(own_weights(op).T, [(1, 1), (0, 0)])
            if op.bias is not None:
                table += op.bias.array
            rows = const(op.fused_activation_function(table), F32)
            capped = tfl.Minimum(ids, const(depth.item, ids.element)).result
            places = tfl.Add(capped, const(1, ids.element), tfl.Activation.RELU).result
            is_vector = ids.rank == 1 and ids.element is I32
            return tfl.EmbeddingLookup(places, rows) if is_vector else tfl.Gather(rows, places)
    return None


def _upscaled(image: Value, height: int, width: int) -> Op:
    """Upscales with half-pixel centres, so that rounding cannot pick a neighbouring pixel."""
    return tfl.ResizeNearestNeighbor(image, ints([height, width]), half_pixel_centers=True)


def _only_repeats(op: tfl.ResizeNearestNeighbor) -> bool:
    is_whole = all(op.result.dim(axis) % op.input.dim(axis) == 0 for axis in (1, 2))
    return is_whole and op.half_pixel_centers and not op.align_corners
