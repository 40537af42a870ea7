"""Ops that order, rank or thin out elements by their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.ir import I32, Array, Element, Op, Tensor, Value, described_shape


class ReverseSequence(common.ReverseSequence, name="tf.ReverseSequence"):
    pass


class Bucketize(common.Bucketize, name="tf.Bucketize"):
    pass


class Unique(common.Unique, name="tf.Unique"):
    out_idx: Element = I32

    @property
    def index_element(self) -> Element:
        return self.out_idx


class UniqueWithCounts(Unique, name="tf.UniqueWithCounts"):
    def infer(self) -> list[Tensor]:
        return [*super().infer(), Tensor([None], self.out_idx)]

    def compute(self, input: Array) -> Any:
        values, places = super().compute(input)
        return values, places, np.bincount(places)


def _suppress(
    boxes: Array, scores: Array, limit: int, iou: float, floor: float = -np.inf, sigma: float = 0
) -> tuple[Array, Array]:
    iou = np.inf if sigma > 0 else iou  # Soft suppression only lowers scores.
    return common.suppress_non_maxima(boxes, scores, limit, iou, floor, sigma)


class Suppression(Op):
    """The indices of the boxes that greedy selection keeps, best first. Their number varies."""

    boxes: Value
    scores: Value
    max_output_size: Value

    def infer(self) -> list[Tensor]:
        return [Tensor([None], I32)]

    def select(self, boxes: Array, scores: Array, *scalars: Any) -> list[Any]:
        return list(_suppress(boxes, scores, *scalars))

    def compute(self, *operands: Any, **_: Any) -> Any:
        return self.select(*operands)[0]


class NonMaxSuppression(Suppression, name="tf.NonMaxSuppression"):
    iou_threshold: float = 0.5

    def compute(self, *operands: Any, **_: Any) -> Any:
        return super().compute(*operands, self.iou_threshold)


class NonMaxSuppressionV2(Suppression, name="tf.NonMaxSuppressionV2"):
    iou_threshold: Value


class NonMaxSuppressionV3(NonMaxSuppressionV2, name="tf.NonMaxSuppressionV3"):
    score_threshold: Value


class CountedSuppression(NonMaxSuppressionV3):
    """Its last result is their number. It may pad the others with zeros."""

    @property
    def is_padded(self) -> bool:
        return bool(self.attributes.get("pad_to_max_output_size"))

    def infer(self) -> list[Tensor]:
        shape = described_shape(self.max_output_size) if self.is_padded else [None]
        return [Tensor(shape, I32), Tensor((), I32)]

    def select(self, boxes: Array, scores: Array, *scalars: Any) -> list[Any]:
        found = super().select(boxes, scores, *scalars)
        count = len(found[0])
        spare = scalars[0] - count if self.is_padded else 0
        return [*(np.pad(each, (0, spare)) for each in found), count]


class NonMaxSuppressionV4(CountedSuppression, name="tf.NonMaxSuppressionV4"):
    pad_to_max_output_size: bool = False

    def compute(self, *operands: Any, **_: Any) -> Any:
        return self.select(*operands)[::2]


class NonMaxSuppressionV5(CountedSuppression, name="tf.NonMaxSuppressionV5"):
    """Also gives their scores, which overlaps lower if `soft_nms_sigma` is positive."""

    soft_nms_sigma: Value
    pad_to_max_output_size: bool = False

    def infer(self) -> list[Tensor]:
        indices, count = super().infer()
        return [indices, indices.with_element(self.scores.element), count]

    def compute(self, *operands: Any, **_: Any) -> Any:
        return self.select(*operands)
