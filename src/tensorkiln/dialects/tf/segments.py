"""Ops that combine the rows which have one id, or count them."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common.indexing import check_range, check_sorted
from tensorkiln.ir import Array, Element, Op, Value, described_shape


class SegmentSum(common.SegmentSum, name="tf.SegmentSum"): ...


class UnsortedSegmentSum(common.UnsortedSegment, name="tf.UnsortedSegmentSum"):
    function = np.add


class UnsortedSegmentProd(common.UnsortedSegment, name="tf.UnsortedSegmentProd"):
    function = np.multiply


class UnsortedSegmentMax(common.UnsortedSegment, name="tf.UnsortedSegmentMax"):
    function = np.maximum


class UnsortedSegmentMin(common.UnsortedSegment, name="tf.UnsortedSegmentMin"):
    function = np.minimum


def _by_segment(reduce: Any, data: Array, ids: Array, count: int, empty: int = 0) -> Array:
    check_sorted(ids)
    check_range(ids, count)
    result = np.full((count, *data.shape[1:]), empty, data.dtype)
    present, starts = np.unique(ids, return_index=True)
    for segment, rows in zip(present, np.split(data, starts[1:])):
        result[segment] = reduce(rows, 0)
    return result


def _segmented_shape(data: Value, num_segments: Value | None) -> list[int | None]:
    return [described_shape(num_segments)[0] if num_segments else None, *data.shape[1:]]


class SortedSegment(Op):
    data: Value
    segment_ids: Value
    function: ClassVar[Any]
    empty: ClassVar[int] = 0

    def result_shape(self) -> list[int | None]:
        return _segmented_shape(self.data, None)

    def compute(self, data: Array, ids: Array) -> Any:
        return _by_segment(type(self).function, data, ids, ids.max(initial=-1) + 1, self.empty)


class SegmentMean(SortedSegment, name="tf.SegmentMean"):
    function = np.mean


class SegmentMax(SortedSegment, name="tf.SegmentMax"):
    function = np.max


class SegmentMin(SortedSegment, name="tf.SegmentMin"):
    function = np.min


class SegmentProd(SortedSegment, name="tf.SegmentProd"):
    function = np.prod
    empty = 1


class SparseSegmentSum(Op, name="tf.SparseSegmentSum"):
    """Sums the rows of `data` that `indices` picks, by segment."""

    data: Value
    indices: Value
    segment_ids: Value
    num_segments: Value | None = None
    power: ClassVar[float] = 0  # Each sum is divided by its number of rows to this power.

    def result_shape(self) -> list[int | None]:
        return _segmented_shape(self.data, self.num_segments)

    def compute(self, data: Array, indices: Array, ids: Array, count: Array | None) -> Any:
        check_range(indices, len(data))
        return _by_segment(
            lambda rows, axis: rows.sum(axis) / len(rows) ** self.power,
            data[indices],
            ids,
            ids.max(initial=-1) + 1 if count is None else count.item(),
        )


class SparseSegmentMean(SparseSegmentSum, name="tf.SparseSegmentMean"):
    power = 1


class SparseSegmentSqrtN(SparseSegmentSum, name="tf.SparseSegmentSqrtN"):
    power = 0.5


class SparseSegmentSumWithNumSegments(SparseSegmentSum, name="tf.SparseSegmentSumWithNumSegments"):
    pass


class SparseSegmentMeanWithNumSegments(
    SparseSegmentMean, name="tf.SparseSegmentMeanWithNumSegments"
):
    pass


class SparseSegmentSqrtNWithNumSegments(
    SparseSegmentSqrtN, name="tf.SparseSegmentSqrtNWithNumSegments"
):
    pass


class Bincount(Op, name="tf.Bincount"):
    """Values from `size` up are dropped. Empty `weights` count as ones."""

    input: Value
    size: Value
    weights: Value

    def result_shape(self) -> list[int | None]:
        return [*described_shape(self.size)]

    def result_element(self) -> Element:
        return self.weights.element

    def compute(self, input: Array, size: Array, weights: Array) -> Any:
        kept = input < size
        return np.bincount(input[kept], weights[kept] if weights.size else None, size.item())


class DenseBincount(Bincount, name="tf.DenseBincount"):
    """Counts each row of a matrix apart."""

    binary_output: bool = False

    def result_shape(self) -> list[int | None]:
        return [*self.input.shape[:-1], *described_shape(self.size)]

    def compute(self, input: Array, size: Array, weights: Array) -> Any:
        counts = np.zeros((*input.shape[:-1], size.item()))
        for row in np.ndindex(input.shape[:-1]):
            counts[row] = super().compute(
                input[row], size, weights[row] if weights.size else weights
            )
        return counts > 0 if self.binary_output else counts
