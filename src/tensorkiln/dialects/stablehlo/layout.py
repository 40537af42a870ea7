"""Ops that move or make elements. A dynamic form takes as operands what its static form states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.stablehlo.base import Stated, check_axes
from tensorkiln.ir import (
    I32,
    Array,
    MaybeDim,
    MaybeDims,
    Op,
    ShapeReader,
    Tensor,
    Value,
    described_dims,
    described_shape,
)


class GetDimensionSize(ShapeReader, name="stablehlo.get_dimension_size"):
    input: Value
    dimension: int

    def infer(self) -> Tensor:
        return Tensor((), I32)

    def from_shape(self, shape: Array) -> Any:
        return shape[self.dimension]


class Reshape(Stated, name="stablehlo.reshape"):
    input: Value
    symbolic = True

    def result_shape(self) -> MaybeDims | None:
        sizes = self.input.tensor.size, self.result.tensor.size
        if None not in sizes and sizes[0] != sizes[1]:
            raise ValueError(f"{self.input.type} does not reshape to {self.result.type}")
        return super().result_shape()

    def compute(self, input: Array) -> Any:
        if self.input.rank == self.result.rank == 0:
            return input  # In a scalar body, which runs on whole arrays.
        return input.reshape(self.result.static_shape)


class DynamicReshape(common.Reshape, name="stablehlo.dynamic_reshape"): ...


class Broadcasting(Op):
    """Axis i of the input becomes axis `broadcast_dimensions[i]` of the result."""

    input: Value
    broadcast_dimensions: tuple[int, ...]

    def spread(self, input: Array, shape: Sequence[int]) -> Array:
        if not shape:
            return input  # In a scalar body, which runs on whole arrays.
        axes = self.broadcast_dimensions
        ordered = input.transpose(sorted(range(input.ndim), key=axes.__getitem__))
        subscripts = [slice(None) if axis in axes else None for axis in range(len(shape))]
        return np.broadcast_to(ordered[*subscripts], shape)


class BroadcastInDim(Broadcasting, Stated, name="stablehlo.broadcast_in_dim"):
    symbolic = True

    def result_shape(self) -> MaybeDims:
        shape = self.result.shape
        check_axes(len(shape), self.broadcast_dimensions)
        for size, axis in zip(self.input.shape, self.broadcast_dimensions, strict=True):
            if size not in (1, None, shape[axis]):
                raise ValueError(f"{self.input.type} does not broadcast to {self.result.type}")
        return shape

    def compute(self, input: Array) -> Any:
        return self.spread(input, self.result.static_shape)


class Broadcast(Op, name="stablehlo.broadcast"):
    """The older form, which adds leading axes."""

    input: Value
    broadcast_sizes: tuple[int, ...]

    def result_shape(self) -> MaybeDims:
        return (*self.broadcast_sizes, *self.input.shape)

    def compute(self, input: Array) -> Any:
        return np.broadcast_to(input, (*self.broadcast_sizes, *input.shape))


class DynamicBroadcastInDim(Broadcasting, name="stablehlo.dynamic_broadcast_in_dim"):
    output_dimensions: Value
    known_nonexpanding_dimensions: tuple[int, ...] = ()  # Of the input.

    def result_shape(self) -> MaybeDims:
        shape = described_dims(self.output_dimensions)
        check_axes(len(shape), self.broadcast_dimensions)
        return shape

    def compute(self, input: Array, sizes: Array) -> Any:
        return self.spread(input, sizes.tolist())


def _counting(shape: Sequence[int], axis: int, dtype: np.dtype[Any]) -> Array:
    counts = np.arange(shape[axis]).astype(dtype)
    return np.broadcast_to(counts.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)


class Iota(Stated, name="stablehlo.iota"):
    """Each element is its own index along `iota_dimension`."""

    iota_dimension: int

    def result_shape(self) -> MaybeDims:
        check_axes(self.result.rank, [self.iota_dimension])
        return self.result.shape

    def compute(self) -> Any:
        return _counting(self.result.static_shape, self.iota_dimension, self.result.dtype)


class DynamicIota(Stated, name="stablehlo.dynamic_iota"):
    output_shape: Value
    iota_dimension: int

    def result_shape(self) -> MaybeDims:
        return described_dims(self.output_shape)

    def compute(self, sizes: Array) -> Any:
        return _counting(sizes.tolist(), self.iota_dimension, self.result.dtype)


class Transpose(Op, name="stablehlo.transpose"):
    input: Value
    permutation: tuple[int, ...]

    def result_shape(self) -> MaybeDims:
        shape = self.input.dims
        if sorted(self.permutation) != list(range(len(shape))):
            raise ValueError(f"{list(self.permutation)} does not permute {self.input.type}")
        return tuple(shape[axis] for axis in self.permutation)

    def compute(self, input: Array) -> Any:
        return input.transpose(self.permutation)


class Reverse(Op, name="stablehlo.reverse"):
    input: Value
    dimensions: tuple[int, ...]

    def compute(self, input: Array) -> Any:
        return np.flip(input, tuple(self.dimensions))


class Concatenate(Op, name="stablehlo.concatenate"):
    values: list[Value]
    dimension: int
    symbolic = True

    def result_shape(self) -> MaybeDims | None:
        return common.concatenated_shape(self.values, self.dimension)

    def compute(self, values: list[Array]) -> Any:
        return np.concatenate(values, self.dimension)


def _sliced(x: Array, *bounds: Any) -> Any:
    subscripts: Any = (*map(slice, *bounds), ...)
    return x[subscripts]


class Slice(Op, name="stablehlo.slice"):
    input: Value
    start_indices: tuple[int, ...]
    limit_indices: tuple[int, ...]
    strides: tuple[int, ...]
    symbolic = True

    def result_shape(self) -> MaybeDims:
        ranges = list(map(range, self.start_indices, self.limit_indices, self.strides))
        for size, taken in zip(self.input.shape, ranges, strict=True):
            if not 0 <= taken.start <= taken.stop <= (taken.stop if size is None else size):
                raise ValueError(f"[{taken.start}:{taken.stop}] leaves an axis of size {size}")
        return tuple(map(len, ranges))

    def compute(self, input: Array) -> Any:
        return _sliced(input, self.start_indices, self.limit_indices, self.strides)


class RealDynamicSlice(Op, name="stablehlo.real_dynamic_slice"):
    input: Value
    start_indices: Value
    limit_indices: Value
    strides: Value

    def result_shape(self) -> MaybeDims:
        axes = zip(*map(described_shape, self.inputs[1:]), strict=True)
        return tuple(
            None if start is None or limit is None or not step else len(range(start, limit, step))
            for start, limit, step in axes
        )

    def compute(self, input: Array, starts: Array, limits: Array, strides: Array) -> Any:
        return _sliced(input, starts, limits, strides)


def padded_size(size: MaybeDim, low: int, high: int, interior: int) -> MaybeDim:
    if isinstance(size, int):
        return low + size + max(size - 1, 0) * interior + high
    return None if size is None or interior else size + (low + high)


def padded(x: Array, value: Any, edges: Sequence[Sequence[int]], interior: Sequence[int]) -> Array:
    """Pads each axis by `edges[axis]`, before and after. A negative amount crops."""
    if not any(interior) and not any(map(any, edges)):
        return x
    sizes, filled, kept = [], [], []
    for size, (low, high), gap in zip(x.shape, edges, interior, strict=True):
        start = max(low, 0)
        end = start + size + max(size - 1, 0) * gap
        sizes.append(end + max(high, 0))
        filled.append(slice(start, end, gap + 1))
        kept.append(slice(start - low, max(end + high, 0)))
    result = np.full(sizes, value, x.dtype)
    result[*filled] = x
    return result[*kept]


class Pad(Op, name="stablehlo.pad"):
    input: Value
    padding_value: Value
    edge_padding_low: tuple[int, ...]
    edge_padding_high: tuple[int, ...]
    interior_padding: tuple[int, ...]

    def result_shape(self) -> MaybeDims:
        amounts = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        return tuple(padded_size(*axis) for axis in zip(self.input.dims, *amounts, strict=True))

    def compute(self, input: Array, value: Array) -> Any:
        edges = list(zip(self.edge_padding_low, self.edge_padding_high))
        return padded(input, value, edges, self.interior_padding)


class DynamicPad(Op, name="stablehlo.dynamic_pad"):
    input: Value
    padding_value: Value
    edge_padding_low: Value
    edge_padding_high: Value
    interior_padding: Value

    def result_shape(self) -> MaybeDims:
        return (None,) * self.input.rank

    def compute(self, input: Array, value: Array, low: Array, high: Array, gaps: Array) -> Any:
        return padded(input, value, list(zip(low.tolist(), high.tolist())), gaps.tolist())
