"""Norms, scans, ranks and losses."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common.functions import log_softmax
from tensorkiln.dialects.common.indexing import check_range, check_sorted
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import BOOL, I32, Array, Element, Op, Tensor, Value


class L2Loss(Op, name="tf.L2Loss"):
    t: Value

    def infer(self) -> Tensor:
        return Tensor((), self.t.element)

    def compute(self, t: Array) -> Any:
        return np.square(t).sum(dtype=np.float64) / 2


class EuclideanNorm(common.Reduction, name="tf.EuclideanNorm"):
    def reduce(self, input: Array, **where: Any) -> Any:
        return np.sqrt(np.sum(input * input.conj(), **where))


class Cumprod(common.Scan, name="tf.Cumprod"):
    function = np.multiply


class CumulativeLogsumexp(common.Scan, name="tf.CumulativeLogsumexp"):
    function = np.logaddexp


class LowerBound(Op, name="tf.LowerBound"):
    """Where each value would go in its row of `sorted_inputs`."""

    sorted_inputs: Value
    values: Value
    out_type: Element = I32
    side: ClassVar[Literal["left", "right"]] = "left"

    def infer(self) -> Tensor:
        return self.values.tensor.with_element(self.out_type)

    def compute(self, sorted_inputs: Array, values: Array) -> Any:
        check_sorted(sorted_inputs)
        rows = [np.searchsorted(*pair, self.side) for pair in zip(sorted_inputs, values)]
        return np.reshape(rows, values.shape)


class UpperBound(LowerBound, name="tf.UpperBound"):
    side = "right"


class InTopKV2(Op, name="tf.InTopKV2"):
    """Ties count as in. A row that is not all finite, or a target outside it, does not."""

    predictions: Value
    targets: Value
    k: Value

    def infer(self) -> Tensor:
        return self.targets.tensor.with_element(BOOL)

    def compute(self, predictions: Array, targets: Array, k: Array) -> Any:
        return np.array(
            [
                0 <= target < len(row) and np.isfinite(row).all() and (row > row[target]).sum() < k
                for row, target in zip(predictions, targets)
            ]
        )


class NthElement(Op, name="tf.NthElement"):
    input: Value
    n: Value
    reverse: bool = False

    def result_shape(self) -> list[int | None]:
        return [*self.input.shape[:-1]]

    def compute(self, input: Array, n: Array) -> Any:
        return np.sort(input)[..., ~n.item() if self.reverse else n.item()]


class SoftmaxCrossEntropyWithLogits(Op, name="tf.SoftmaxCrossEntropyWithLogits"):
    """Gives each row's loss, and its gradient."""

    features: Value
    labels: Value

    def infer(self) -> list[Tensor]:
        shapes = (x.tensor.shape or (None, None) for x in self.inputs if x.element.is_float)
        shape = broadcast(*shapes)
        return [self.features.tensor.with_shape(each) for each in (shape[:1], shape)]

    def compute(self, features: Array, labels: Array) -> Any:
        logs = log_softmax(np.broadcast_arrays(features, labels)[0])
        return -(labels * logs).sum(-1), np.exp(logs) - labels


class SparseSoftmaxCrossEntropyWithLogits(
    SoftmaxCrossEntropyWithLogits, name="tf.SparseSoftmaxCrossEntropyWithLogits"
):
    def compute(self, features: Array, labels: Array) -> Any:
        check_range(labels, features.shape[1])
        logs, is_label = log_softmax(features), labels[:, None] == np.arange(features.shape[1])
        return -logs[is_label], np.exp(logs) - is_label
