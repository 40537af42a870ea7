"""Ops that combine or order elements with a scalar body."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tensorkiln.dialects.common.shapes import without_axes
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.stablehlo.base import Combining, check_axes, or_ones, others, pairs_of
from tensorkiln.dialects.stablehlo.layout import padded, padded_size
from tensorkiln.ir import Array, Machine, MaybeDim, MaybeDims, NotKnown, Tensor, Type, Value


class Reducing(Combining):
    """`values` are the tensors to reduce together, then an initial value for each."""

    values: list[Value]

    @property
    def reduced(self) -> list[Value]:
        return self.values[: len(self.values) // 2]

    @property
    def initial(self) -> list[Value]:
        return self.values[len(self.values) // 2 :]

    def result_dims(self, index: int) -> Iterable[MaybeDim] | None:
        return self.result_shape()

    def infer(self) -> list[Type]:
        try:
            shape = self.result_shape()
        except NotKnown:
            shape = None
        return [Tensor(shape, value.element) for value in self.body.yielded]


class Reduce(Reducing, name="stablehlo.reduce"):
    dimensions: tuple[int, ...]

    def result_shape(self) -> MaybeDims:
        check_axes(self.values[0].rank, self.dimensions)
        return without_axes(self.values[0].dims, self.dimensions)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        """Combines neighbours in pairs, which keeps both their order and a sum's precision."""
        count, shape = len(operands) // 2, operands[0].shape
        kept = others(len(shape), self.dimensions)
        sizes = [shape[axis] for axis in kept]
        length = int(np.prod([shape[axis] for axis in self.dimensions]))
        rows = []
        for x, initial in zip(operands, operands[count:]):
            ordered = x.transpose(*self.dimensions, *kept) if shape else x
            first = np.broadcast_to(initial, (1, *sizes))
            rows.append(np.concatenate([first, ordered.reshape(length, *sizes)]))
        while (length := len(rows[0])) > 1:
            halves = [x[start : length - length % 2 : 2] for start in (0, 1) for x in rows]
            combined = self.apply(machine, *halves)
            rows = [np.concatenate([y, x[length - length % 2 :]]) for x, y in zip(rows, combined)]
        return [np.asarray(x[0], result.dtype) for x, result in zip(rows, self.results)]


class ReduceWindow(Reducing, name="stablehlo.reduce_window"):
    """Padding, and the gaps that `base_dilations` open, hold the initial value."""

    window_dimensions: tuple[int, ...]
    window_strides: tuple[int, ...] | None = None
    base_dilations: tuple[int, ...] | None = None
    window_dilations: tuple[int, ...] | None = None
    padding: Array | None = None

    @property
    def window(self) -> Window:
        """Returns the window over all the axes of the padded input."""
        rank = len(self.window_dimensions)
        strides, dilations = (
            or_ones(x, rank) for x in (self.window_strides, self.window_dilations)
        )
        return Window(self.window_dimensions, strides, Padding.VALID, dilations)

    @property
    def edges(self) -> list[tuple[int, int]]:
        return pairs_of(self.padding, len(self.window_dimensions))

    @property
    def gaps(self) -> list[int]:
        return [step - 1 for step in or_ones(self.base_dilations, len(self.window_dimensions))]

    def result_shape(self) -> MaybeDims:
        axes = zip(self.values[0].dims, self.edges, self.gaps, strict=True)
        return self.window.output_sizes(tuple(padded_size(n, *ends, gap) for n, ends, gap in axes))

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        totals = operands[len(operands) // 2 :]
        taps = [
            self.window.taps(padded(x, initial, self.edges, self.gaps)[None, ..., None])
            for x, initial in zip(operands, totals)
        ]
        for views in zip(*taps):
            totals = self.apply(machine, *totals, *(view[0, ..., 0] for _, view in views))
        return totals


class DynamicReduceWindow(Reducing, name="stablehlo.dynamic_reduce_window"):
    """Files hold it as a custom call of this name."""

    window_dimensions: Value
    window_strides: Value
    base_dilations: Value
    window_dilations: Value
    padding: Value

    def result_shape(self) -> MaybeDims:
        return (None,) * self.values[0].rank

    def settled(self, values: list[Value], *geometry: Any) -> ReduceWindow:
        """Returns the static form, given an array for each of the last five operands."""
        *vectors, padding = geometry
        sizes, strides, steps, dilations = (tuple(vector.tolist()) for vector in vectors)
        return ReduceWindow(self.body.clone(), values, sizes, strides, steps, dilations, padding)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        count = len(self.values)
        return self.settled(self.values, *operands[count:]).execute(machine, operands[:count])


class Sort(Combining, name="stablehlo.sort"):
    """Sorts `values` together. The body takes two elements of each, and is "comes before"."""

    values: list[Value]
    dimension: int = -1
    is_stable: bool = False

    def infer(self) -> list[Type]:
        return [value.type for value in self.values]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        rows = [np.moveaxis(x, self.dimension, -1) for x in operands]
        order = np.broadcast_to(np.arange(rows[0].shape[-1]), rows[0].shape).copy()

        def precedes(*sides: Array) -> Array:
            pairs = (np.take_along_axis(x, side, -1) for x in rows for side in sides)
            return self.apply(machine, *pairs)[0]

        for low, high in _sorting_network(order.shape[-1]):
            a, b = order[..., low], order[..., high]
            swap = precedes(b, a) | (~precedes(a, b) & (b < a))
            order[..., low], order[..., high] = np.where(swap, b, a), np.where(swap, a, b)
        return [np.moveaxis(np.take_along_axis(x, order, -1), -1, self.dimension) for x in rows]


def _sorting_network(length: int) -> Iterator[tuple[Array, Array]]:
    """Yields bitonic sort's rounds: disjoint pairs of positions, each to be put in order."""
    places = np.arange(length)
    for level in range(1, (length - 1).bit_length() + 1):
        for mask in (2**level - 1, *(2**bit for bit in reversed(range(level - 1)))):
            partners = places ^ mask
            is_low = (places < partners) & (partners < length)
            yield places[is_low], partners[is_low]
