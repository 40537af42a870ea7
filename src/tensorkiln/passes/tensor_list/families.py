"""A family is one list through all its writes, loops and branches. It is lowered as a whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from tensorkiln.dialects import common, tf
from tensorkiln.ir import Module, Op, Tensor, Value, merge_shapes


class Family:
    def __init__(self, values: Iterable[Value]) -> None:
        self.values = list(values)
        self.touching: list[Op] = [*dict.fromkeys(op for x in self.values for op in _touching(x))]
        self.ops = [op for op in self.touching if isinstance(op, tf.ListOp)]

    @property
    def item(self) -> Tensor | None:
        """The type of its items, if it can be lowered."""
        held = [type for value in self.values for type in common.held_types(value)]
        if not held or not all(isinstance(op, tf.ListOp) or _passes_on(op) for op in self.touching):
            return None
        try:
            shape = reduce(merge_shapes, (type.shape for type in held))
        except ValueError:
            return None
        return None if shape is None or self._may_be_ragged(shape) else held[0].with_shape(shape)

    def _may_be_ragged(self, shape: Sequence[int | None]) -> bool:
        """Items are joined end to end just when their first sizes may differ."""
        is_joined = any(isinstance(op, tf.TensorListConcat) for op in self.ops)
        is_written = any(
            isinstance(op, tf.TensorListSetItem | tf.TensorListPushBack) for op in self.ops
        )
        return is_joined and (not shape or (shape[0] is None and is_written))


def families_in(module: Module) -> list[Family]:
    neighbours: dict[Value, list[Value]] = {}
    for op in module.walk():
        for first, *others in filter(lambda same: same and tf.is_list(same[0]), _same_lists(op)):
            neighbours.setdefault(first, []).extend(others)
            for other in others:
                neighbours.setdefault(other, []).append(first)
    families = []
    while neighbours:
        members, stack = [], [next(reversed(neighbours))]
        while stack:
            if (value := stack.pop()) in neighbours:
                members.append(value)
                stack += neighbours.pop(value)
        families.append(Family(members))
    return families


def _same_lists(op: Op) -> Iterator[Sequence[Value]]:
    if isinstance(op, tf.ListOp):
        yield [value for value in (*op.inputs[:1], *op.results[:1]) if tf.is_list(value)]
    elif isinstance(op, common.Loop):
        yield from zip(
            op.initial, op.cond.arguments, op.body.arguments, op.body.yielded, op.results
        )
    elif isinstance(op, common.Branch):
        yield from zip(op.results, *(region.yielded for region in op.regions))


def _touching(value: Value) -> Iterator[Op]:
    yield from value.users
    if source := value.op or (value.argument_of and value.argument_of.owner):
        yield source


def _passes_on(op: Op) -> bool:
    return isinstance(op.parent if op.is_terminator else op, common.Loop | common.Branch)
