"""Ops that put elements at computed positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.dialects.tfl.traits import SAME_SCALE
from tensorkiln.ir import Array, Shape, Value


class ScatterNd(TflOp, common.ScatterNd, name="tfl.scatter_nd", builtin="SCATTER_ND"):
    kernel = Kernel("2.1", operand=1)


class SparseToDense(
    TflOp, common.SparseToDense, name="tfl.sparse_to_dense", builtin="SPARSE_TO_DENSE"
):
    kernel = Kernel("1.9 1.14:i64 1.15:i8,ui8", operand=2)


class SegmentSum(TflOp, common.SegmentSum, name="tfl.segment_sum", builtin="SEGMENT_SUM"):
    kernel = Kernel("2.2")


class UnsortedSegment(TflOp, common.UnsortedSegment):
    pass


class UnsortedSegmentSum(
    UnsortedSegment, name="tfl.unsorted_segment_sum", builtin="UNSORTED_SEGMENT_SUM"
):
    function = np.add
    kernel = Kernel("2.10")


class UnsortedSegmentProd(
    UnsortedSegment, name="tfl.unsorted_segment_prod", builtin="UNSORTED_SEGMENT_PROD"
):
    function = np.multiply
    kernel = Kernel("2.10")


class UnsortedSegmentMax(
    UnsortedSegment, name="tfl.unsorted_segment_max", builtin="UNSORTED_SEGMENT_MAX"
):
    function = np.maximum
    kernel = Kernel("2.10")


class UnsortedSegmentMin(
    UnsortedSegment, name="tfl.unsorted_segment_min", builtin="UNSORTED_SEGMENT_MIN"
):
    function = np.minimum
    kernel = Kernel("2.11")


class MatrixDiag(TflOp, common.MatrixDiag, name="tfl.matrix_diag", builtin="MATRIX_DIAG"):
    kernel = Kernel("1.14")


class MatrixSetDiag(
    TflOp,
    common.MatrixSetDiag,
    name="tfl.matrix_set_diag",
    builtin="MATRIX_SET_DIAG",
    quant=SAME_SCALE,
):
    kernel = Kernel("1.14")


class Dilate(TflOp, name="tfl.dilate", builtin="DILATE", quant=SAME_SCALE):
    """Spreads the elements `dilations` apart, with `padding_value` between them."""

    input: Value
    dilations: Value
    padding_value: Value
    kernel = Kernel("2.15")

    def result_shape(self) -> Shape:
        if self.dilations.constant is None:
            return (None,) * self.input.rank
        return _dilated(self.input.shape, self.dilations.ints)

    def compute(self, input: Array, dilations: Array, value: Array) -> Any:
        shape: Any = _dilated(input.shape, dilations.tolist())
        result = np.full(shape, value.reshape(()))
        result[tuple(slice(None, None, step) for step in dilations)] = input
        return result


def _dilated(shape: Shape, steps: Any) -> Shape:
    return tuple(size and (size - 1) * step + 1 for size, step in zip(shape, steps, strict=True))
