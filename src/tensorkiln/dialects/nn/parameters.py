"""Weights that are too large to hold as float32 all at once, and the layers that read them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import check_equal
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.ir import F32, Array, Element, MaybeDims, Tensor, Value


def widen(stored: Array) -> Array:
    """Returns floats as float32. uint16 stands for bfloat16, the upper half of a float32."""
    if stored.dtype == np.uint16:
        return np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
    return np.asarray(stored, np.float32)


class Parameter(NnOp, name="nn.parameter"):
    """A named float32 tensor, which stays in its checkpoint's type and memory until it is read.

    It is no constant to the passes, so none of them folds, copies or widens it.
    """

    key: str
    stored: Array

    foldable = False

    def infer(self) -> Tensor:
        return Tensor(self.stored.shape, F32)

    def compute(self) -> Any:
        return widen(self.stored)

    def decompose(self) -> Expr:
        return b.tensor(self.compute())


class Linear(NnOp, name="nn.linear"):
    """`x @ weightᵀ + bias`."""

    x: Value
    weight: Value
    bias: Value | None = None

    def result_shape(self) -> MaybeDims:
        check_equal(self.x.dims[-1], self.weight.dims[1], "the depths of input and weight")
        return (*self.x.dims[:-1], self.weight.dims[0])

    def decompose(self, x: Expr, weight: Expr, bias: Expr | None) -> Expr:
        product = b.op(tf.BatchMatMulV2, x, weight, adj_y=True)
        return product if bias is None else product + bias


class Embedding(NnOp, name="nn.embedding"):
    """The rows `ids` of `table`."""

    ids: Value
    table: Value

    def result_shape(self) -> MaybeDims:
        return (*self.ids.dims, self.table.dims[1])

    def result_element(self) -> Element:
        return self.table.element

    def decompose(self, ids: Expr, table: Expr) -> Expr:
        return b.gather(table, ids)
