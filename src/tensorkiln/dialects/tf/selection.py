"""Ops that order, rank or thin out elements by their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.common.shapes import with_size
from tensorkiln.ir import I32, Array, Element, Op, Tensor, Value, described_shape, has_entries


class ReverseSequence(common.ReverseSequence, name="tf.ReverseSequence"): ...


class Bucketize(common.Bucketize, name="tf.Bucketize"): ...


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


class ListDiff(Op, name="tf.ListDiff"):
    """The elements of `x` that are not in `y`, and their places."""

    x: Value
    y: Value
    out_idx: Element = I32

    def infer(self) -> list[Tensor]:
        return [Tensor([None], self.x.element), Tensor([None], self.out_idx)]

    def compute(self, x: Array, y: Array) -> Any:
        places = np.flatnonzero(~np.isin(x, y))
        return x[places], places


class ApproxTopK(Op, name="tf.ApproxTopK"):
    """The exact answer, which meets any recall target."""

    input: Value
    k: int
    reduction_dimension: int = -1
    is_max_k: bool = True
    aggregate_to_topk: bool = True

    def result_shape(self) -> ir.Shape:
        if not self.aggregate_to_topk:
            raise ValueError("without aggregate_to_topk, its result's length is up to the device")
        return with_size(self.input.shape, self.reduction_dimension, self.k)

    def infer(self) -> list[Any]:
        values: Any = super().infer()
        return [values, values.with_element(I32)]

    def compute(self, input: Array) -> Any:
        axis = self.reduction_dimension
        order = np.argsort(-input if self.is_max_k else input, axis, stable=True)
        order = order.take(range(self.k), axis)
        return np.take_along_axis(input, order, axis), order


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
        limit = self.max_output_size
        is_fixed = self.is_padded and has_entries(limit)
        return [Tensor(described_shape(limit) if is_fixed else [None], I32), Tensor((), I32)]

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
