"""Ops that make a tensor from a description of it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects.common.neutral import zero_of
from tensorkiln.dialects.common.shapes import with_axis
from tensorkiln.ir import (
    I32,
    Array,
    Dim,
    Element,
    MaybeDims,
    Op,
    ShapeReader,
    Value,
    described_dims,
    entries,
    has_entries,
)


class ShapeOf(ShapeReader):
    input: Value
    out_type: Element = I32

    def result_shape(self) -> MaybeDims:
        shape = self.input.tensor.shape
        return (None if shape is None else len(shape),)

    def result_element(self) -> Element:
        return self.out_type


class Rank(ShapeReader):
    input: Value

    def result_shape(self) -> MaybeDims:
        return ()

    def result_element(self) -> Element:
        return I32

    def from_shape(self, shape: Array) -> Any:
        return len(shape)


class ZerosLike(Op):
    input: Value

    def compute(self, input: Array) -> Any:
        return np.broadcast_to(np.array(zero_of(input.dtype), input.dtype), input.shape)


class Fill(Op):
    dims: Value
    value: Value

    def result_shape(self) -> MaybeDims:
        return described_dims(self.dims)

    def result_element(self) -> Element:
        return self.value.element

    def compute(self, dims: Array, value: Array) -> Any:
        return np.broadcast_to(value.reshape(()), dims.tolist())


class Range(Op):
    start: Value
    limit: Value
    delta: Value

    def result_shape(self) -> MaybeDims:
        if any(operand.constant is None for operand in self.inputs):
            counts = (
                (self.start.item, self.delta.item) == (0, 1) if self._has_fixed_stride else False
            )
            limit = entries(self.limit)[0] if counts and has_entries(self.limit) else None
            return (limit if isinstance(limit, Dim) and limit.is_nonnegative else None,)
        return (_steps(self.start.array, self.limit.array, self.delta.array),)

    @property
    def _has_fixed_stride(self) -> bool:
        return self.start.constant is not None and self.delta.constant is not None

    def compute(self, start: Array, limit: Array, delta: Array) -> Any:
        return start + delta * np.arange(_steps(start, limit, delta)).astype(start.dtype)


def _steps(start: Array, limit: Array, delta: Array) -> int:
    if delta == 0:
        raise ValueError("its step is 0")
    if start.dtype.kind in "iu":  # The span may not fit the type.
        return len(range(start.item(), limit.item(), delta.item()))
    return max(0, math.ceil(((limit - start) / delta).item()))


class OneHot(Op):
    indices: Value
    depth: Value
    on_value: Value
    off_value: Value
    axis: int = -1

    def result_shape(self) -> MaybeDims:
        return with_axis(self.indices.dims, self.axis, described_dims(self.depth)[0])

    def result_element(self) -> Element:
        return self.on_value.element

    def compute(self, indices: Array, depth: Array, on_value: Array, off_value: Array) -> Any:
        hot = indices[..., None] == np.arange(depth.item())
        return np.moveaxis(np.where(hot, on_value, off_value), -1, self.axis)
