"""A padded function while it is built, op by op, beside the dynamic one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects.func import Func
from tensorkiln.ir import I32, Dim, Element, Op, Tensor, Value, const, entries
from tensorkiln.rewrite import require
from tensorkiln.runtime.native.image import Extents, Slot
from tensorkiln.runtime.padding.sizes import Parts, Shapes, Size, Sizes, is_static, size_of

Layout = list[Parts]  # Of each axis.


class Padder:
    """The padded function takes the dynamic sizes, the inputs, and sizes that ops compute with."""

    def __init__(self, source: Func, example: Shapes, capacities: Shapes) -> None:
        self.sizes = Sizes(source.arguments, example, capacities)
        self.function = Func.empty(source.sym_name, [Tensor([1], I32)])
        self.block = self.function.body.block  # Where ops are added.
        self.slots: dict[Size, int] = {}  # The entries of its first argument.
        self.size_inputs: dict[Value, list[Size]] = {}
        self.size_values: set[Value] = set()  # Of the source: those that follow from shapes alone.
        self.extents: Extents = {}
        self._padded: dict[Value, Value] = {}
        self._layouts: dict[Value, Layout] = {}
        for argument in source.arguments:
            # Even where a name says that two axes are equal, each has the size that a call brings.
            axes = enumerate(argument.shape)
            layout = [self.part(Dim.of(argument, axis) if n is None else n) for axis, n in axes]
            self.define(argument, self.block.add_argument(argument.type), layout)

    def part(self, size: Size) -> Parts:
        return (self.sizes.bounded(size),)

    def shape(self, layout: Layout) -> list[int]:
        return [self.sizes.capacity(size_of(parts)) for parts in layout]

    def layout(self, value: Value) -> Layout:
        """Returns the layout of a source value, or of a padded one."""
        return list(self._layouts.get(value) or [(size,) for size in value.static_shape])

    def padded(self, value: Value) -> Value:
        if value in self.size_values and value not in self._padded:
            self._padded[value] = self.size_input(entries(value), value.static_shape, value.element)
        return self._padded[value]

    def size_input(self, sizes: Sequence[Size], shape: Sequence[int], element: Element) -> Value:
        """Returns a tensor of sizes as they are in each call."""
        if is_static(tuple(sizes)):
            return self.add(const(np.array(sizes).reshape(shape), element).op, None)
        for size in sizes:
            self.sizes.in_example(size)  # It declines one that no call could work out.
        argument = self.function.body.block.add_argument(Tensor(shape, element))
        self.size_inputs[argument] = list(sizes)
        return argument

    def add(self, op: Op | None, layout: Layout | None) -> Value:
        """Adds a new op that has one result, which has this layout or a static one."""
        assert op is not None
        self.block.append(op)
        if layout is not None:
            self._shape(op.result, layout)
        return op.result

    def copy(self, op: Op, *layouts: Layout) -> None:
        """Adds a source op on the padded operands, with these results."""
        copy = op.clone({x: self.padded(x) for x in op.inputs})
        self.block.append(copy)
        for result, padded, layout in zip(op.results, copy.results, layouts, strict=True):
            self.define(result, padded, layout)

    def define(self, value: Value, padded: Value, layout: Layout) -> None:
        require(len(layout) == value.rank, "a rank is not as stated")
        for axis, parts in enumerate(layout):
            self.sizes.state(value, axis, size_of(parts))
        self._padded[value], self._layouts[value] = padded, layout
        self._shape(padded, layout)

    def _shape(self, padded: Value, layout: Layout) -> None:
        padded.type, self._layouts[padded] = padded.tensor.with_shape(self.shape(layout)), layout
        if not all(map(is_static, layout)):
            self.extents[padded] = [[*map(self._slot, parts)] for parts in layout]

    def _slot(self, size: Size) -> int | Slot:
        if isinstance(size, int):
            return size
        return Slot(self.slots.setdefault(size, len(self.slots)), self.sizes.capacity(size))

    # Relations between axes.

    def whole(self, parts: Parts) -> Size:
        """Returns the size of an axis that has no padding in its middle."""
        require(len(parts) == 1, "it reads along an axis that a reshape has merged")
        return parts[0]

    def equate(self, a: Layout, b: Layout) -> Layout:
        require([*map(len, a)] == [*map(len, b)], "two layouts differ")
        for x, y in zip(sum(a, ()), sum(b, ())):
            self.sizes.equate(x, y)
        return a

    def broadcast(self, *layouts: Layout) -> Layout:
        rank, result = max(map(len, layouts)), []
        for axes in zip(*([(1,)] * (rank - len(x)) + x for x in layouts)):
            first, *others = [parts for parts in axes if parts != (1,)] or [(1,)]
            for other in others:
                self.equate([first], [other])
            result.append(first)
        return result
