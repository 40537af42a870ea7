"""Loops and branches. Their regions may use values from outside."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from tensorkiln.ir import (
    MALFORMED,
    Array,
    Dim,
    Handle,
    Machine,
    NotKnown,
    Op,
    Region,
    Scalar,
    Tensor,
    Type,
    Value,
    entries,
    has_entries,
    join_shapes,
    merge_shapes,
)

Body = TypeVar("Body")

SELECTOR_DEPTH, SELECTOR_SIZE = 6, 16  # Of the ops that `known_selector` runs, and their results.


def either_type(a: Tensor, b: Tensor) -> Tensor:
    """Returns the type of a value that has either type. A list's items all have one shape."""
    element = a.element
    if isinstance(element, Scalar) and element is not b.element:
        raise ValueError(f"a value is {a} on one path and {b} on another")
    if isinstance(element, Handle) and isinstance(b.element, Handle):
        combine = merge_shapes if element.kind == "variant" else join_shapes
        held = [
            x.with_shape(combine(x.shape, y.shape)) for x, y in zip(element.held, b.element.held)
        ]
        element = Handle(element.kind, held or element.held or b.element.held)
    return Tensor(join_shapes(a.shape, b.shape), element)


def without_shape(type: Tensor) -> Tensor:
    """Drops a carried value's shape, which may change. `tf-shape-inference` finds what stays."""
    element = type.element
    if isinstance(element, Handle) and element.kind == "variant":
        element = Handle(element.kind, map(without_shape, element.held))
    return Tensor(None, element)


def is_true(array: Array) -> bool:
    """Tests a condition as TensorFlow's functional ops do: a non-scalar is true unless empty."""
    return bool(array.size if np.ndim(array) else array.item())


def known_selector(value: Value) -> Any:
    """Returns the number that picks a branch, if a few ops on constants and known sizes give it."""
    try:
        return _computed(value, SELECTOR_DEPTH).item()
    except (NotKnown, NotImplementedError, *MALFORMED):
        return None


def _computed(value: Value, depth: int) -> Array:
    if value.constant is not None:
        return value.constant
    if has_entries(value) and not any(isinstance(entry, Dim) for entry in entries(value)):
        return np.array(entries(value), value.dtype).reshape(value.static_shape)
    op = value.op
    if op is None or not (depth and op.pure and op.foldable) or op.regions or len(op.inputs) > 2:
        raise NotKnown
    if not 0 < (value.tensor.size or 0) <= SELECTOR_SIZE:
        raise NotKnown
    return np.asarray(op.execute(None, [_computed(x, depth - 1) for x in op.inputs])[value.index])


class Loop(Op):
    """`while cond(*carried): carried = body(*carried)`. Both regions take the carried values."""

    initial: list[Value]
    cond: Region
    body: Region

    def infer(self) -> list[Type]:
        return [argument.type for argument in self.body.arguments]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        while np.asarray(machine.run(self.cond, operands)[0]).item():
            operands = machine.run(self.body, operands)
        return operands


class Branch(Op):
    """Runs one of its regions, which take no arguments."""

    def chosen(self, selector: Any) -> Region:
        raise NotImplementedError

    @property
    def taken(self) -> Region | None:
        """Returns the region that always runs, if that is known."""
        selector = known_selector(self.inputs[0])
        return None if selector is None else self.chosen(selector)

    def infer(self) -> list[Type]:
        columns = zip(*(region.yielded for region in self.regions), strict=True)
        return [reduce(either_type, (value.tensor for value in values)) for values in columns]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        return machine.run(self.chosen(operands[0].item()), ())


class If(Branch):
    condition: Value
    then_region: Region
    else_region: Region

    def chosen(self, selector: Any) -> Region:
        return self.then_region if selector else self.else_region


class Case(Branch):
    index: Value
    branches: list[Region]

    def chosen(self, selector: Any) -> Region:
        return picked(self.branches, selector)


def picked(branches: Sequence[Body], index: int) -> Body:
    """Returns the branch at `index`, or the last if that is out of range."""
    return branches[index if 0 <= index < len(branches) else -1]
