"""Ops that read or write at computed positions. Out of bounds, reads clamp and writes drop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects.common.shapes import check_equal
from tensorkiln.dialects.stablehlo.base import Combining, check_axes, others
from tensorkiln.ir import Array, Machine, Op, Type, Value, described_shape
from tensorkiln.ir.dimension_numbers import GatherDimensions, ScatterDimensions


def _window(shape: Sequence[int], starts: list[Array], sizes: Sequence[int]) -> tuple[Any, ...]:
    clamped = [min(max(int(at), 0), n - size) for at, n, size in zip(starts, shape, sizes)]
    return (*(slice(start, start + size) for start, size in zip(clamped, sizes)), ...)


class DynamicSlice(Op, name="stablehlo.dynamic_slice"):
    input: Value
    start_indices: list[Value]
    slice_sizes: tuple[int, ...]

    def result_shape(self) -> ir.Shape:
        check_equal(len(self.start_indices), self.input.rank, "the numbers of starts and of axes")
        return tuple(self.slice_sizes)

    def compute(self, input: Array, starts: list[Array]) -> Any:
        return input[_window(input.shape, starts, self.slice_sizes)]


class DynamicUpdateSlice(Op, name="stablehlo.dynamic_update_slice"):
    input: Value
    update: Value
    start_indices: list[Value]

    def compute(self, input: Array, update: Array, starts: list[Array]) -> Any:
        result = input.copy()
        result[_window(input.shape, starts, update.shape)] = update
        return result


def _check_numbers(numbers: GatherDimensions, operand: Value, indices: Value) -> None:
    if operand.tensor.shape is None or indices.tensor.shape is None:
        return
    check_axes(operand.rank, numbers.start_index_map, numbers.operand_batching_dims)
    check_axes(operand.rank, numbers.collapsed_slice_dims, numbers.operand_batching_dims)
    check_axes(indices.rank + 1, [numbers.index_vector_dim], numbers.start_indices_batching_dims)
    length = (*indices.shape, 1)[numbers.index_vector_dim]
    check_equal(length, len(numbers.start_index_map), "the lengths of an index and of its map")


def _starts(indices: Array, numbers: GatherDimensions, rank: int) -> list[Array]:
    """Returns where each window starts, for each axis of the operand."""
    vector_axis = numbers.index_vector_dim
    vectors = indices[None] if vector_axis == indices.ndim else np.moveaxis(indices, vector_axis, 0)
    starts = [np.zeros((1,) * (vectors.ndim - 1), np.int64)] * rank
    for axis, column in zip(numbers.start_index_map, vectors, strict=True):
        starts[axis] = np.asarray(column, np.int64)
    counters = np.indices(vectors.shape[1:], sparse=True)
    for axis, paired in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims):
        starts[axis] = counters[paired - (paired > vector_axis)]
    return starts


def window_axes(numbers: GatherDimensions, rank: int) -> list[int]:
    """Returns the axes of the operand that `offset_dims` stand for."""
    return others(rank, numbers.collapsed_slice_dims, numbers.operand_batching_dims)


def _positions(starts: list[Array], numbers: GatherDimensions, sizes: Sequence[int]) -> list[Array]:
    """Returns the position of each element of each window, for each axis of the operand."""
    positions = [np.expand_dims(start, numbers.offset_dims) for start in starts]
    for axis, place in zip(window_axes(numbers, len(starts)), numbers.offset_dims, strict=True):
        after = positions[axis].ndim - place - 1
        positions[axis] = positions[axis] + np.arange(sizes[axis]).reshape(-1, *[1] * after)
    return positions


class Gathering(Op):
    """Takes a window of `operand` for each index vector."""

    operand: Value
    start_indices: Value
    dimension_numbers: GatherDimensions

    @property
    def window(self) -> ir.Shape:
        raise NotImplementedError

    def result_shape(self) -> Any:
        _check_numbers(self.dimension_numbers, self.operand, self.start_indices)
        return self._arranged(self.start_indices.shape, self.window)

    def _arranged(self, indices: ir.Shape, window: ir.Shape) -> Any:
        numbers = self.dimension_numbers
        shape = [size for axis, size in enumerate(indices) if axis != numbers.index_vector_dim]
        for axis, place in zip(window_axes(numbers, len(window)), numbers.offset_dims, strict=True):
            shape.insert(place, window[axis])
        return tuple(shape)

    def gather(self, operand: Array, indices: Array, sizes: tuple[int, ...]) -> Array:
        starts = _starts(indices, self.dimension_numbers, operand.ndim)
        starts = [np.clip(at, 0, n - size) for at, n, size in zip(starts, operand.shape, sizes)]
        picked = operand[*_positions(starts, self.dimension_numbers, sizes)]
        return np.broadcast_to(picked, self._arranged(indices.shape, sizes))


class Gather(Gathering, name="stablehlo.gather"):
    slice_sizes: tuple[int, ...]

    @property
    def window(self) -> ir.Shape:
        return tuple(self.slice_sizes)

    def compute(self, operand: Array, indices: Array) -> Any:
        return self.gather(operand, indices, tuple(self.slice_sizes))


class DynamicGather(Gathering, name="stablehlo.dynamic_gather"):
    slice_sizes: Value

    @property
    def window(self) -> ir.Shape:
        return described_shape(self.slice_sizes)

    def compute(self, operand: Array, indices: Array, sizes: Array) -> Any:
        return self.gather(operand, indices, tuple(sizes.tolist()))


class Scatter(Combining, name="stablehlo.scatter"):
    """`values` are the targets, the indices, then an update for each target.

    Each place becomes `body(old, update)`. A window that does not fit is dropped whole.
    """

    values: list[Value]
    scatter_dimension_numbers: ScatterDimensions

    @property
    def as_gather(self) -> GatherDimensions:
        """Returns the dimension numbers of the gather that reads what this writes."""
        numbers = self.scatter_dimension_numbers
        return GatherDimensions(
            offset_dims=numbers.update_window_dims,
            collapsed_slice_dims=numbers.inserted_window_dims,
            operand_batching_dims=numbers.input_batching_dims,
            start_indices_batching_dims=numbers.scatter_indices_batching_dims,
            start_index_map=numbers.scatter_dims_to_operand_dims,
            index_vector_dim=numbers.index_vector_dim,
        )

    def window(self, update_sizes: Sequence[Any]) -> list[Any]:
        """Returns the window's size along each axis of a target."""
        numbers, rank = self.as_gather, self.values[0].rank
        places = dict(zip(window_axes(numbers, rank), numbers.offset_dims, strict=True))
        return [update_sizes[places[axis]] if axis in places else 1 for axis in range(rank)]

    def infer(self) -> list[Type]:
        *targets, indices = self.values[: len(self.values) // 2 + 1]
        _check_numbers(self.as_gather, targets[0], indices)
        return [target.type for target in targets]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        count = len(operands) // 2
        targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
        shape, numbers, sizes = targets[0].shape, self.as_gather, self.window(updates[0].shape)
        starts = _starts(indices, numbers, len(shape))
        fits = np.ones(np.delete(updates[0].shape, numbers.offset_dims).astype(int), bool)
        for start, extent, size in zip(starts, shape, sizes):
            fits &= (start >= 0) & (start <= extent - size)
        kept = np.broadcast_to(np.expand_dims(fits, numbers.offset_dims), updates[0].shape)
        places = np.ravel_multi_index(_positions(starts, numbers, sizes), shape, mode="clip")
        places, updates = np.broadcast_to(places, kept.shape)[kept], [x[kept] for x in updates]
        results = [target.flatten() for target in targets]
        for group in _conflict_free_groups(places):
            olds, news = [x[places[group]] for x in results], [x[group] for x in updates]
            for result, combined in zip(results, self.apply(machine, *olds, *news)):
                result[places[group]] = combined
        return [result.reshape(shape) for result in results]


def _conflict_free_groups(places: Array) -> list[Array]:
    """Groups indices into `places` so that no group repeats a place. Writes stay in order."""
    order = np.argsort(places, stable=True)
    earlier = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    return np.split(order[np.argsort(earlier, stable=True)], np.bincount(earlier).cumsum()[:-1])
