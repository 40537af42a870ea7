"""Matmuls, biases, normalizations, and trading space for depth."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import functions
from tensorkiln.dialects.common.shapes import check_equal
from tensorkiln.dialects.tf.windows import Formatted
from tensorkiln.ir import Array, Element, MaybeDims, Op, Tensor, Value


class MatMul(Op, name="tf.MatMul"):
    a: Value
    b: Value
    transpose_a: bool = False
    transpose_b: bool = False

    def result_shape(self) -> MaybeDims:
        rows, a_depth = (self.a.tensor.shape or (None, None))[:: -1 if self.transpose_a else 1]
        b_depth, columns = (self.b.tensor.shape or (None, None))[:: -1 if self.transpose_b else 1]
        check_equal(a_depth, b_depth, "the contracted sizes")
        return rows, columns

    def compute(self, a: Array, b: Array) -> Any:
        return (a.T if self.transpose_a else a) @ (b.T if self.transpose_b else b)


class BatchMatMulV2(common.BatchMatMul, name="tf.BatchMatMulV2"): ...


class BatchMatMul(BatchMatMulV2, name="tf.BatchMatMul"): ...


class BatchMatMulV3(BatchMatMulV2, name="tf.BatchMatMulV3"):
    """The operands are first cast to the result's type."""

    Tout: Element | None = None

    def result_element(self) -> Element:
        return self.Tout or (self.result if self.results else self.x).element

    def compute(self, x: Array, y: Array) -> Any:
        if self.result.element.is_integer:
            x, y = x.astype(self.result.dtype), y.astype(self.result.dtype)
        return super().compute(x, y)


class BiasAdd(Formatted, name="tf.BiasAdd"):
    value: Value
    bias: Value
    data_format: str | None = None

    def compute(self, value: Array, bias: Array) -> Any:
        return self.to_own_order(self.to_channels_last(value) + bias)


class BiasAddV1(BiasAdd, name="tf.BiasAddV1"): ...


class FusedBatchNorm(Formatted, name="tf.FusedBatchNorm"):
    """`(x − mean) / √(variance + ε) · scale + offset`; in training, with x's own moments.

    The next two results are the running moments. The rest are scratch space for the gradient.
    """

    x: Value
    scale: Value
    offset: Value
    mean: Value
    variance: Value
    epsilon: float = 1e-4
    exponential_avg_factor: float = 1.0
    data_format: str | None = None
    is_training: bool = True
    scratch_results = 2

    def infer(self) -> list[Tensor]:
        moment = self.offset.tensor
        return [self.x.tensor, moment, moment, *[moment.with_shape(None)] * self.scratch_results]

    def compute(self, x: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Any:
        x, running = self.to_channels_last(x), [mean, variance]
        if self.is_training:
            rows = x.reshape(-1, x.shape[-1])
            mean, variance = rows.mean(0, np.float64), rows.var(0, np.float64)
            seen = [mean, variance * len(rows) / max(len(rows) - 1, 1)]
            rate = self.exponential_avg_factor
            running = seen if rate == 1 else [a + rate * (b - a) for a, b in zip(running, seen)]
        y = (x - mean) * (scale / np.sqrt(variance + self.epsilon)) + offset
        return [self.to_own_order(y), *running, *[mean] * self.scratch_results]


class FusedBatchNormV2(FusedBatchNorm, name="tf.FusedBatchNormV2"): ...


class FusedBatchNormV3(FusedBatchNorm, name="tf.FusedBatchNormV3"):
    scratch_results = 3


class Softmax(Op, name="tf.Softmax"):
    input: Value

    def compute(self, input: Array) -> Any:
        return functions.softmax(input)


class LogSoftmax(Op, name="tf.LogSoftmax"):
    input: Value

    def compute(self, input: Array) -> Any:
        return functions.log_softmax(input)


class SpaceToDepth(Formatted, common.SpaceToDepth, name="tf.SpaceToDepth"):
    data_format: str | None = None

    def result_shape(self) -> MaybeDims:
        return self.own_order(self.moved_shape(self.channels_last(self.input.shape)))

    def compute(self, input: Array) -> Any:
        return self.to_own_order(super().compute(self.to_channels_last(input)))


class DepthToSpace(Formatted, common.DepthToSpace, name="tf.DepthToSpace"):
    data_format: str | None = None

    def result_shape(self) -> MaybeDims:
        return self.own_order(self.moved_shape(self.channels_last(self.input.shape)))

    def compute(self, input: Array) -> Any:
        return self.to_own_order(super().compute(self.to_channels_last(input)))


class LRN(Op, name="tf.LRN"):
    input: Value
    depth_radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def compute(self, input: Array) -> Any:
        return common.normalize_response(input, self.depth_radius, self.bias, self.alpha, self.beta)
