"""Ops that put elements at computed positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.common.joining import repeated
from tensorkiln.ir import Array, Element, Op, Value


class ScatterNd(common.ScatterNd, name="tf.ScatterNd"):
    pass


class SparseToDense(common.SparseToDense, name="tf.SparseToDense"):
    pass


class SegmentSum(common.SegmentSum, name="tf.SegmentSum"):
    pass


class UnsortedSegmentSum(common.UnsortedSegment, name="tf.UnsortedSegmentSum"):
    function = np.add


class UnsortedSegmentProd(common.UnsortedSegment, name="tf.UnsortedSegmentProd"):
    function = np.multiply


class UnsortedSegmentMax(common.UnsortedSegment, name="tf.UnsortedSegmentMax"):
    function = np.maximum


class UnsortedSegmentMin(common.UnsortedSegment, name="tf.UnsortedSegmentMin"):
    function = np.minimum


class XlaDynamicUpdateSlice(common.DynamicUpdateSlice, name="tf.XlaDynamicUpdateSlice"):
    pass


class DynamicPartition(Op, name="tf.DynamicPartition"):
    """Result i holds the slices of `data` whose entry of `partitions` is i."""

    data: Value
    partitions: Value
    num_partitions: int

    def result_shape(self) -> ir.Shape:
        return (None, *self.data.shape[self.partitions.rank :])

    def infer(self) -> list[Any]:
        return repeated(super().infer(), self.num_partitions)

    def compute(self, data: Array, partitions: Array) -> Any:
        return [data[partitions == part] for part in range(self.num_partitions)]


class DynamicStitch(Op, name="tf.DynamicStitch"):
    """`result[indices] = data` for each pair. All the indices come first, then all the data."""

    values: list[Value]

    @property
    def pairs(self) -> list[tuple[Value, Value]]:
        count = len(self.values) // 2
        return list(zip(self.values[:count], self.values[count:]))

    def result_shape(self) -> ir.Shape:
        known = [indices.constant for indices, _ in self.pairs]
        tops = [int(each.max(initial=-1)) for each in known if each is not None]
        indices, data = self.pairs[0]
        return (max(tops) + 1 if len(tops) == len(known) else None, *data.shape[indices.rank :])

    def result_element(self) -> Element:
        return self.values[-1].element

    def compute(self, values: list[Array]) -> Any:
        indices, data = values[: len(values) // 2], values[len(values) // 2 :]
        length = max(each.max(initial=-1) for each in indices) + 1
        result = np.zeros((length, *data[0].shape[indices[0].ndim :]), data[0].dtype)
        for places, rows in zip(indices, data):
            result[places] = rows
        return result


class ParallelDynamicStitch(DynamicStitch, name="tf.ParallelDynamicStitch"):
    pass


class MatrixDiag(common.MatrixDiag, name="tf.MatrixDiag"):
    pass


class MatrixSetDiag(common.MatrixSetDiag, name="tf.MatrixSetDiag"):
    pass


def band_places(rows: int, columns: int, k: Array, align: str) -> Array:
    """For each entry of a matrix, its flat place among the packed diagonals `k`, or -1.

    The highest diagonal comes first. `align` says which end a short one is packed toward: those
    above the main diagonal, then those below it.
    """
    low, high = int(k.min()), int(k.max())
    longest = min(rows + min(high, 0), columns - max(low, 0))
    row, column = np.indices((rows, columns))
    diagonal = column - row
    length = np.minimum(rows + np.minimum(diagonal, 0), columns - np.maximum(diagonal, 0))
    above, below = (side == "RIGHT" for side in align.split("_"))
    shift = np.where(diagonal >= 0, above, below) * (longest - length)
    places = (high - diagonal) * longest + np.minimum(row, column) + shift
    return np.where((low <= diagonal) & (diagonal <= high), places, -1)


def _spread(diagonals: Array, k: Array, places: Array, elsewhere: Array) -> Any:
    batch = diagonals.shape[: -1 if k.min() == k.max() else -2]
    return np.where(places < 0, elsewhere, diagonals.reshape(*batch, -1)[..., places])


class MatrixDiagV2(Op, name="tf.MatrixDiagV2"):
    """`k` is one diagonal or a range of them. A size of -1 is the least that fits."""

    diagonal: Value
    k: Value
    num_rows: Value
    num_cols: Value
    padding_value: Value
    align: str = "LEFT_LEFT"

    @staticmethod
    def matrix_shape(length: int, k: Array, rows: int, columns: int) -> tuple[int, int]:
        least_rows, least_columns = length - min(int(k.max()), 0), length + max(int(k.min()), 0)
        if rows < 0 and columns < 0:
            return (max(least_rows, least_columns),) * 2
        return least_rows if rows < 0 else rows, least_columns if columns < 0 else columns

    def result_shape(self) -> ir.Shape:
        k, sizes = self.k.array, (self.num_rows.item, self.num_cols.item)
        *batch, length = self.diagonal.shape
        matrix = (None, None) if length is None else self.matrix_shape(length, k, *sizes)
        return (*(batch if k.min() == k.max() else batch[:-1]), *matrix)

    def compute(self, diagonal: Array, k: Array, rows: Array, columns: Array, pad: Array) -> Any:
        shape = self.matrix_shape(diagonal.shape[-1], k, rows.item(), columns.item())
        return _spread(diagonal, k, band_places(*shape, k, self.align), pad)


class MatrixDiagV3(MatrixDiagV2, name="tf.MatrixDiagV3"):
    align: str = "RIGHT_LEFT"


class MatrixSetDiagV2(Op, name="tf.MatrixSetDiagV2"):
    input: Value
    diagonal: Value
    k: Value
    align: str = "LEFT_LEFT"

    def compute(self, input: Array, diagonal: Array, k: Array) -> Any:
        rows, columns = input.shape[-2:]
        return _spread(diagonal, k, band_places(rows, columns, k, self.align), input)


class MatrixSetDiagV3(MatrixSetDiagV2, name="tf.MatrixSetDiagV3"):
    align: str = "RIGHT_LEFT"
