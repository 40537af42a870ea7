"""Ops, mostly of older graphs, that each mean one other op with its operands in other places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects.common.neutral import zero_of
from tensorkiln.dialects.tf import arrays, layers, reductions
from tensorkiln.ir import F32, Element, Machine, Op, Type, Value, const


class Superseded(Op):
    def successor(self) -> Op:
        """Returns the op that it means, whose first results are this op's."""
        raise NotImplementedError

    def infer(self) -> Sequence[Type]:
        return [result.type for result in self.successor().results]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        successor, known = self.successor(), dict(zip(self.operands, operands))
        passed = [known.get(x, x.constant) for x in successor.inputs]
        return successor.execute(machine, passed)[: len(self.results)]


class Concat(Superseded, name="tf.Concat"):
    concat_dim: Value
    values: list[Value]

    def successor(self) -> Op:
        return arrays.ConcatV2(self.values, self.concat_dim)


class Gather(Superseded, name="tf.Gather"):
    params: Value
    indices: Value

    def successor(self) -> Op:
        return arrays.GatherV2(self.params, self.indices, const(0))


class TopK(Superseded, name="tf.TopK"):
    input: Value
    k: int

    def successor(self) -> Op:
        return reductions.TopKV2(self.input, const(self.k))


class SpaceToBatch(Superseded, name="tf.SpaceToBatch"):
    input: Value
    paddings: Value
    block_size: int

    def successor(self) -> Op:
        return arrays.SpaceToBatchND(self.input, const([self.block_size] * 2), self.paddings)


class BatchToSpace(Superseded, name="tf.BatchToSpace"):
    input: Value
    crops: Value
    block_size: int

    def successor(self) -> Op:
        return arrays.BatchToSpaceND(self.input, const([self.block_size] * 2), self.crops)


class Empty(Superseded, name="tf.Empty"):
    shape: Value
    dtype: Element

    def successor(self) -> Op:
        return arrays.Fill(self.shape, const(zero_of(self.dtype.dtype), self.dtype))


class SparseMatMul(Superseded, name="tf.SparseMatMul"):
    """A matmul of dense matrices: sparsity is only a hint."""

    a: Value
    b: Value
    transpose_a: bool = False
    transpose_b: bool = False

    def successor(self) -> Op:
        return layers.BatchMatMulV3(self.a, self.b, self.transpose_a, self.transpose_b, F32)


class BiasAddGrad(Superseded, name="tf.BiasAddGrad"):
    out_backprop: Value
    data_format: str = "NHWC"

    def successor(self) -> Op:
        axes = list(range(self.out_backprop.rank))
        del axes[1 if self.data_format == "NCHW" else -1]
        return reductions.Sum(self.out_backprop, const(axes))

    def infer(self) -> Sequence[Type]:
        return [self.out_backprop.tensor.with_shape([None])]


class BatchNormWithGlobalNormalization(Superseded, name="tf.BatchNormWithGlobalNormalization"):
    t: Value
    m: Value
    v: Value
    beta: Value
    gamma: Value
    variance_epsilon: float
    scale_after_normalization: bool

    def successor(self) -> Op:
        scale = self.gamma if self.scale_after_normalization else const(np.ones((), self.t.dtype))
        moments = self.m, self.v, self.variance_epsilon
        return layers.FusedBatchNorm(self.t, scale, self.beta, *moments, is_training=False)

    def infer(self) -> Sequence[Type]:
        return [self.t.type]
