"""Ops that combine elements along axes."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.ir import I32, Element, Tensor


# fmt: off
class Sum(common.Sum, name="tf.Sum"): ...
class Mean(common.Mean, name="tf.Mean"): ...
class Prod(common.Prod, name="tf.Prod"): ...
class Max(common.Max, name="tf.Max"): ...
class Min(common.Min, name="tf.Min"): ...
class Cumsum(common.Cumsum, name="tf.Cumsum"): ...
class ReduceAll(common.ReduceAll, name="tf.All"): ...
class ReduceAny(common.ReduceAny, name="tf.Any"): ...
# fmt: on


class ArgMax(common.ArgReduction, name="tf.ArgMax"):
    function = np.argmax


class ArgMin(common.ArgReduction, name="tf.ArgMin"):
    function = np.argmin


class TopKV2(common.TopK, name="tf.TopKV2"):
    index_type: Element = I32

    def infer(self) -> list[Tensor]:
        values, indices = super().infer()
        return [values, indices.with_element(self.index_type)]
