"""Ops that put elements at computed positions."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.common import check_range, repeated
from tensorkiln.dialects.common.neutral import zero_of
from tensorkiln.ir import Array, Element, Op, Value


class ScatterNd(common.ScatterNd, name="tf.ScatterNd"): ...


class SparseToDense(common.SparseToDense, name="tf.SparseToDense"): ...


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
        dtype = data[0].dtype
        result = np.full((length, *data[0].shape[indices[0].ndim :]), zero_of(dtype), dtype)
        for places, rows in zip(indices, data):
            result[places] = rows
        return result


class ParallelDynamicStitch(DynamicStitch, name="tf.ParallelDynamicStitch"): ...


class TensorScatter(Op):
    """`tensor`, combined with each update at the position that the last axis of `indices` holds."""

    tensor: Value
    indices: Value
    updates: Value
    function: ClassVar[Any]

    def compute(self, tensor: Array, indices: Array, updates: Array) -> Any:
        check_range(indices, tensor.shape[: indices.shape[-1]])
        result = tensor.copy()
        type(self).function(result, tuple(np.moveaxis(indices, -1, 0)), updates)
        return result


class TensorScatterUpdate(TensorScatter, name="tf.TensorScatterUpdate"):
    function = np.ndarray.__setitem__


class TensorScatterAdd(TensorScatter, name="tf.TensorScatterAdd"):
    function = np.add.at


class TensorScatterSub(TensorScatter, name="tf.TensorScatterSub"):
    function = np.subtract.at


class TensorScatterMax(TensorScatter, name="tf.TensorScatterMax"):
    function = np.maximum.at


class TensorScatterMin(TensorScatter, name="tf.TensorScatterMin"):
    function = np.minimum.at


class InvertPermutation(Op, name="tf.InvertPermutation"):
    x: Value

    def compute(self, x: Array) -> Any:
        if not np.array_equal(np.sort(x), np.arange(len(x))):
            raise ValueError("its input is not a permutation")
        return np.argsort(x)
