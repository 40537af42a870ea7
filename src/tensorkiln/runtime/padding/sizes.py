"""Symbolic sizes at their capacity and in one call, and what must hold for a call to fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from tensorkiln.ir import Declined, Dim, Value
from tensorkiln.ir.dims import Axis, evaluated
from tensorkiln.rewrite import require

Size = int | Dim
Shapes = Sequence[tuple[int, ...]]

# The sizes that were merged into an axis, outermost first. Padding follows each dynamic one, so
# [2, t] reshaped to [2·t] has two parts, and padding in its middle. [t, 2] gives the one part 2·t.
Parts = tuple[Size, ...]


def size_of(parts: Parts) -> Size:
    return math.prod(parts)


def is_static(parts: Parts) -> bool:
    return all(isinstance(part, int) for part in parts)


class Sizes:
    """Two sizes count as equal if they are for `example`. A guard then checks each later call."""

    def __init__(self, arguments: Sequence[Value], example: Shapes, capacities: Shapes) -> None:
        self._arguments, self._example = arguments, example
        self._definitions: dict[Axis, Size] = {}  # Of the symbols that are no input's.
        self._equal: set[tuple[Size, Size]] = set()
        self._bounded: dict[Dim, int] = {}
        self._positive: set[Size] = set()
        self.capacities = capacities

    def value(self, size: Size, shapes: Shapes) -> int:
        def symbol(axis: Axis) -> int:
            if axis.value in self._arguments:
                return int(shapes[axis.value.index][axis.axis])
            require(axis in self._definitions, "a size depends on a tensor's values")
            return self.value(self._definitions[axis], shapes)

        try:
            return evaluated(size, symbol)
        except (ValueError, ZeroDivisionError) as error:
            raise Declined(str(error)) from None

    def capacity(self, size: Size) -> int:
        return self.value(size, self.capacities)

    def seems_fixed(self, size: Size) -> bool:
        """Returns whether it is the same at the capacities, at half of them and in the example."""
        halves = [tuple(-(-n // 2) for n in shape) for shape in self.capacities]
        return self.capacity(size) == self.in_example(size) == self.value(size, halves)

    def in_example(self, size: Size) -> int:
        return self.value(size, self._example)

    def bounded(self, size: Size) -> Size:
        """Returns a size for an axis, which each call must keep between 1 and its capacity."""
        if isinstance(size, int):
            return size
        capacity = self._bounded[size] = self.capacity(size)
        require(1 <= self.in_example(size) <= capacity, "a size does not grow with the inputs'")
        return 1 if capacity == 1 else size

    def require_positive(self, size: Size) -> None:
        require(self.in_example(size) > 0, "a position is out of range")
        self._positive.add(size)

    def equate(self, a: Size, b: Size) -> None:
        if a != b:
            is_equal = self.capacity(a) == self.capacity(b) and self.in_example(
                a
            ) == self.in_example(b)
            require(is_equal, "two sizes differ")
            self._equal.add((a, b))

    def state(self, value: Value, axis: int, size: Size) -> None:
        """Holds what inference says of an axis to `size`, or defines it if that knew nothing."""
        stated = value.dims[axis]
        if stated == Dim.of(value, axis) and value not in self._arguments:
            self._definitions[Axis(value, axis)] = size
        else:
            self.equate(stated, size)

    def admit(self, shapes: Shapes) -> bool:
        value = partial(self.value, shapes=shapes)
        try:
            fits = all(1 <= value(size) <= most for size, most in self._bounded.items())
            fits = fits and all(value(size) > 0 for size in self._positive)
            return fits and all(value(a) == value(b) for a, b in self._equal)
        except Declined:
            return False
