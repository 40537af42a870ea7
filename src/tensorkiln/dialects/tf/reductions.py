"""Ops that combine elements along axes."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.ir import I32, Element, Tensor


class Sum(common.Sum, name="tf.Sum"):
    pass


class Mean(common.Mean, name="tf.Mean"):
    pass


class Prod(common.Prod, name="tf.Prod"):
    pass


class Max(common.Max, name="tf.Max"):
    pass


class Min(common.Min, name="tf.Min"):
    pass


class Cumsum(common.Cumsum, name="tf.Cumsum"):
    pass


class ReduceAll(common.ReduceAll, name="tf.All"):
    pass


class ReduceAny(common.ReduceAny, name="tf.Any"):
    pass


class ArgMax(common.ArgReduction, name="tf.ArgMax"):
    function = np.argmax


class ArgMin(common.ArgReduction, name="tf.ArgMin"):
    function = np.argmin


class TopKV2(common.TopK, name="tf.TopKV2"):
    index_type: Element = I32

    def infer(self) -> list[Tensor]:
        values, indices = super().infer()
        return [values, indices.with_element(self.index_type)]
