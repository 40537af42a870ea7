"""Ops that put elements at computed positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp, exceeds_rank
from tensorkiln.dialects.tfl.kernel import NUMBERS, Kernel
from tensorkiln.dialects.tfl.traits import SAME_SCALE
from tensorkiln.ir import Array, Shape, Value


class ScatterNd(TflOp, common.ScatterNd, name="tfl.scatter_nd"):
    kernel = Kernel(
        ["2.1"],
        types={"f32", "i8", "i32", "i64", "ui8", "bool"},
        operand=1,
        int32=["indices", "shape"],
    )


class SparseToDense(TflOp, common.SparseToDense, name="tfl.sparse_to_dense"):
    kernel = Kernel(["1.9", "1.14", "1.15"], types={"f32", "i8", "i32", "i64", "ui8"}, operand=2)
    versions = {"i64": 2, "i8": 3, "ui8": 3}

    def refusal(self) -> str | None:
        if exceeds_rank(4, self.result):
            return "it makes rank 4 at most"
        return super().refusal()


class SegmentSum(TflOp, common.SegmentSum, name="tfl.segment_sum"):
    kernel = Kernel(["2.2"], types={"f32", "i32"}, int32=["segment_ids"])

    def refusal(self) -> str | None:
        ids = self.segment_ids.constant
        if ids is not None and not np.isin(np.diff(ids, prepend=-1), (0, 1)).all():
            return "its segment ids must rise from 0 without gaps"
        return super().refusal()


class UnsortedSegment(TflOp, common.UnsortedSegment):
    kernel = Kernel(["2.10"], types={"f32", "i32"}, int32=["segment_ids", "num_segments"])


class UnsortedSegmentSum(UnsortedSegment, name="tfl.unsorted_segment_sum"):
    function = np.add


class UnsortedSegmentProd(UnsortedSegment, name="tfl.unsorted_segment_prod"):
    function = np.multiply


class UnsortedSegmentMax(UnsortedSegment, name="tfl.unsorted_segment_max"):
    function = np.maximum


class UnsortedSegmentMin(UnsortedSegment, name="tfl.unsorted_segment_min"):
    function = np.minimum
    kernel = Kernel(["2.11"], types={"f32", "i32"}, int32=["segment_ids", "num_segments"])


class MatrixDiag(TflOp, common.MatrixDiag, name="tfl.matrix_diag"):
    kernel = Kernel(["1.14"], types={"ui32", *NUMBERS})


class MatrixSetDiag(TflOp, common.MatrixSetDiag, name="tfl.matrix_set_diag", quant=SAME_SCALE):
    kernel = Kernel(["1.14"], types={"ui32", *NUMBERS})


class Dilate(TflOp, name="tfl.dilate", quant=SAME_SCALE):
    """Spreads the elements `dilations` apart, with `padding_value` between them."""

    input: Value
    dilations: Value
    padding_value: Value
    kernel = Kernel(["2.15"], never={"string"}, ranks=(1, None), int32=["dilations"])

    def result_shape(self) -> Shape:
        if self.dilations.constant is None:
            return (None,) * self.input.rank
        return _dilated(self.input.shape, self.dilations.ints)

    def compute(self, input: Array, dilations: Array, value: Array) -> Any:
        shape: Any = _dilated(input.shape, dilations.tolist())
        result = np.full(shape, value.reshape(()))
        result[tuple(slice(None, None, stride) for stride in dilations)] = input
        return result


def _dilated(shape: Shape, strides: Any) -> Shape:
    return tuple(
        size and (size - 1) * stride + 1 for size, stride in zip(shape, strides, strict=True)
    )
