"""Ops that put elements at computed positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp, exceeds_rank
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.dialects.tfl.traits import SAME_SCALE
from tensorkiln.ir import Array, Shape, Value


class ScatterNd(TflOp, common.ScatterNd, name="tfl.scatter_nd", builtin="SCATTER_ND"):
    kernel = Kernel("2.1", "f32 i8 i32 i64 ui8 bool", operand=1, int32="indices shape")


class SparseToDense(
    TflOp, common.SparseToDense, name="tfl.sparse_to_dense", builtin="SPARSE_TO_DENSE"
):
    kernel = Kernel("1.9 1.14:i64 1.15:i8,ui8", "f32 i8 i32 i64 ui8", operand=2)

    def refusal(self) -> str | None:
        if exceeds_rank(4, self.result):
            return "it makes rank 4 at most"
        return super().refusal()


class SegmentSum(TflOp, common.SegmentSum, name="tfl.segment_sum", builtin="SEGMENT_SUM"):
    kernel = Kernel("2.2", "f32 i32", int32="segment_ids")

    def refusal(self) -> str | None:
        ids = self.segment_ids.constant
        if ids is not None and not np.isin(np.diff(ids, prepend=-1), (0, 1)).all():
            return "its segment ids must rise from 0 without gaps"
        return super().refusal()


class UnsortedSegment(TflOp, common.UnsortedSegment):
    pass


class UnsortedSegmentSum(
    UnsortedSegment, name="tfl.unsorted_segment_sum", builtin="UNSORTED_SEGMENT_SUM"
):
    function = np.add
    kernel = Kernel("2.10", "f32 i32", int32="segment_ids num_segments")


class UnsortedSegmentProd(
    UnsortedSegment, name="tfl.unsorted_segment_prod", builtin="UNSORTED_SEGMENT_PROD"
):
    function = np.multiply
    kernel = Kernel("2.10", "f32 i32", int32="segment_ids num_segments")


class UnsortedSegmentMax(
    UnsortedSegment, name="tfl.unsorted_segment_max", builtin="UNSORTED_SEGMENT_MAX"
):
    function = np.maximum
    kernel = Kernel("2.10", "f32 i32", int32="segment_ids num_segments")


class UnsortedSegmentMin(
    UnsortedSegment, name="tfl.unsorted_segment_min", builtin="UNSORTED_SEGMENT_MIN"
):
    function = np.minimum
    kernel = Kernel("2.11", "f32 i32", int32="segment_ids num_segments")


class MatrixDiag(TflOp, common.MatrixDiag, name="tfl.matrix_diag", builtin="MATRIX_DIAG"):
    kernel = Kernel("1.14", "f32 i8 i16 i32 i64 ui8 ui32")


class MatrixSetDiag(
    TflOp,
    common.MatrixSetDiag,
    name="tfl.matrix_set_diag",
    builtin="MATRIX_SET_DIAG",
    quant=SAME_SCALE,
):
    kernel = Kernel("1.14", "f32 i8 i16 i32 i64 ui8 ui32")


class Dilate(TflOp, name="tfl.dilate", builtin="DILATE", quant=SAME_SCALE):
    """Spreads the elements `dilations` apart, with `padding_value` between them."""

    input: Value
    dilations: Value
    padding_value: Value
    kernel = Kernel("2.15", "* -string", ranks=(1, None), int32="dilations")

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
