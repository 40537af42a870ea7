"""Ops that put elements at computed positions of a new tensor."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorkiln.dialects.common.indexing import check_range
from tensorkiln.dialects.common.neutral import finite_bounds_of, zero_of
from tensorkiln.ir import Array, Element, Op, Shape, Value, described_shape


class ScatterNd(Op):
    """Zeros, with each update added at the position that the last axis of `indices` holds."""

    indices: Value
    updates: Value
    shape: Value

    def result_shape(self) -> Shape:
        return described_shape(self.shape)

    def result_element(self) -> Element:
        return self.updates.element

    def compute(self, indices: Array, updates: Array, shape: Array) -> Any:
        check_range(indices, shape[: indices.shape[-1]])
        result = np.full(shape.tolist(), zero_of(updates.dtype), updates.dtype)
        np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
        return result


class SparseToDense(Op):
    """`values` at `indices`, one position a row, and `default_value` elsewhere."""

    indices: Value
    output_shape: Value
    values: Value
    default_value: Value

    def result_shape(self) -> Shape:
        return described_shape(self.output_shape)

    def result_element(self) -> Element:
        return self.values.element

    def compute(self, indices: Array, shape: Array, values: Array, default: Array) -> Any:
        positions = indices.reshape(-1, shape.size)
        check_range(positions, shape)
        result = np.full(shape.tolist(), default.reshape(()))
        result[tuple(positions.T)] = values
        return result


def combine_segments(function: Any, data: Array, ids: Array, count: int) -> Array:
    """Reduces rows by id, dropping negative ids. An empty segment gets the identity."""
    identity = function.identity
    if identity is None:
        least, greatest = finite_bounds_of(data.dtype)
        identity = least if function is np.maximum else greatest
    result = np.full((count, *data.shape[ids.ndim :]), identity, data.dtype)
    function.at(result, ids[ids >= 0], data[ids >= 0])
    return result


class SegmentSum(Op):
    """Row i of the result sums the rows whose id is i. The ids are sorted."""

    data: Value
    segment_ids: Value

    def result_shape(self) -> Shape:
        ids = self.segment_ids.constant
        return (None if ids is None else int(ids.max(initial=-1)) + 1, *self.data.shape[1:])

    def compute(self, data: Array, ids: Array) -> Any:
        return combine_segments(np.add, data, ids, ids.max(initial=-1) + 1)


class UnsortedSegment(Op):
    """Row i of the result combines, by `function`, the rows whose id is i."""

    data: Value
    segment_ids: Value
    num_segments: Value
    function: ClassVar[Any]

    def result_shape(self) -> Shape:
        return (described_shape(self.num_segments)[0], *self.data.shape[self.segment_ids.rank :])

    def compute(self, data: Array, ids: Array, count: Array) -> Any:
        return combine_segments(type(self).function, data, ids, count.item())


def _with_diagonal(matrices: Array, diagonal: Array) -> Array:
    places = np.arange(diagonal.shape[-1])
    matrices[..., places, places] = diagonal
    return matrices


class MatrixDiag(Op):
    diagonal: Value

    def result_shape(self) -> Shape:
        return (*self.diagonal.shape, self.diagonal.shape[-1])

    def compute(self, diagonal: Array) -> Any:
        zeros = np.zeros(diagonal.shape + diagonal.shape[-1:], diagonal.dtype)
        return _with_diagonal(zeros, diagonal)


class MatrixSetDiag(Op):
    input: Value
    diagonal: Value

    def compute(self, input: Array, diagonal: Array) -> Any:
        return _with_diagonal(input.copy(), diagonal)
