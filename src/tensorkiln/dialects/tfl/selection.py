"""Ops that order, rank or thin out elements by their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import NUMBERS, Kernel
from tensorkiln.dialects.tfl.traits import SAME_SCALE
from tensorkiln.ir import F32, I32, Array, Element, Tensor, Value


class ReverseSequence(TflOp, common.ReverseSequence, name="tfl.reverse_sequence"):
    kernel = Kernel(["1.14"], types={"f32", "i16", "i32", "i64", "ui8"})


class Unique(TflOp, common.Unique, name="tfl.unique", quant=SAME_SCALE):
    idx_out_type: Element = I32
    kernel = Kernel(["1.14"], types=NUMBERS, ranks=(1, 1))

    @property
    def index_element(self) -> Element:
        return self.idx_out_type


class Bucketize(TflOp, common.Bucketize, name="tfl.bucketize"):
    kernel = Kernel(["2.8"], types={"f32", "f64", "i32", "i64"})


class BroadcastArgs(TflOp, common.BroadcastArgs, name="tfl.broadcast_args"):
    kernel = Kernel(["2.6"], types={"i32", "i64"})


class NonMaxSuppression(TflOp):
    """What is selected is padded with zeros to `max_output_size`. The last result is its count.

    Unlike TensorFlow's, this kernel also drops a box whose overlap equals `iou_threshold`.
    """

    boxes: Value
    scores: Value
    max_output_size: Value
    iou_threshold: Value
    score_threshold: Value
    kernel = Kernel(["2.1"], types={"f32"}, int32=["max_output_size"])

    def infer(self) -> list[Tensor]:
        limit = self.max_output_size
        return [Tensor([None if limit.constant is None else limit.item], I32), Tensor((), I32)]

    def select(self, boxes: Array, scores: Array, *scalars: Array) -> list[Any]:
        limit, *rest = (scalar.item() for scalar in scalars)
        found = common.suppress_non_maxima(boxes, scores, limit, *rest, drops=np.greater_equal)
        return [*(np.pad(each, (0, limit - len(each))) for each in found), len(found[0])]


class NonMaxSuppressionV4(NonMaxSuppression, name="tfl.non_max_suppression_v4"):
    def compute(self, *operands: Any, **_: Any) -> Any:
        return self.select(*operands)[::2]


class NonMaxSuppressionV5(NonMaxSuppression, name="tfl.non_max_suppression_v5"):
    """Also gives the scores, which overlaps lower if `soft_nms_sigma` is positive."""

    soft_nms_sigma: Value

    def infer(self) -> list[Tensor]:
        indices, count = super().infer()
        return [indices, indices.with_element(F32), count]

    def compute(self, *operands: Any, **_: Any) -> Any:
        return self.select(*operands)
