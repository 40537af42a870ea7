"""Copies of a tensor with a slice or some rows changed, and arithmetic on positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common.indexing import check_range
from tensorkiln.dialects.tf import arrays
from tensorkiln.ir import I32, Array, Element, Op, Value, described_shape


class TensorStridedSliceUpdate(Op, name="tf.TensorStridedSliceUpdate"):
    input: Value
    begin: Value
    end: Value
    strides: Value
    value: Value
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    def compute(self, input: Array, begin: Array, end: Array, strides: Array, value: Array) -> Any:
        result, slicing = input.copy(), arrays.StridedSlice.build(self.inputs[:4], self.attributes)
        slicing.compute(result, begin, end, strides)[...] = value
        return result


class InplaceUpdate(Op, name="tf.InplaceUpdate"):
    x: Value
    i: Value
    v: Value

    def compute(self, x: Array, i: Array, v: Array) -> Any:
        check_range(i, len(x))
        result = x.copy()
        result[i] = v
        return result


class UnravelIndex(Op, name="tf.UnravelIndex"):
    indices: Value
    dims: Value

    def result_shape(self) -> list[int | None]:
        return [*self.dims.shape, *self.indices.shape]

    def compute(self, indices: Array, dims: Array) -> Any:
        return np.array(np.unravel_index(indices, dims.tolist()))


class HistogramFixedWidth(Op, name="tf.HistogramFixedWidth"):
    """Values outside the range count in its first or last bin."""

    values: Value
    value_range: Value
    nbins: Value
    dtype: Element = I32

    def result_shape(self) -> list[int | None]:
        return [*described_shape(self.nbins)]

    def result_element(self) -> Element:
        return self.dtype

    def compute(self, values: Array, value_range: Array, nbins: Array) -> Any:
        low, high = value_range.tolist()
        return np.histogram(values.clip(low, high).astype(float), nbins.item(), (low, high))[0]
