"""Families: one list through all its writes, loops and branches, which is lowered as a whole."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

from tensorkiln.dialects import common, tf
from tensorkiln.ir import Module, Op, Shape, Tensor, Value, merge_shapes
from tensorkiln.transforms.control_flow.counting import is_iteration_counter, source_of


class Family:
    def __init__(self, values: Iterable[Value]) -> None:
        self.values = list(values)
        self.touching: list[Op] = [*dict.fromkeys(op for x in self.values for op in _touching(x))]
        self.ops = [op for op in self.touching if isinstance(op, tf.ListOp)]

    @property
    def item(self) -> Tensor | None:
        """Returns the type of its items, if it can be lowered."""
        held = [type for value in self.values for type in common.held_types(value)]
        if not held or not all(isinstance(op, tf.ListOp) or _passes_on(op) for op in self.touching):
            return None
        try:
            shape = reduce(merge_shapes, (type.shape for type in held))
        except ValueError:
            return None
        is_lost = shape is None or (self.is_ragged(shape) and not self._is_only_appended_to())
        return None if is_lost else held[0].with_shape(shape)

    def is_ragged(self, item_shape: Shape) -> bool:
        """Returns whether its items are concatenated, and may differ in their first dimension."""
        has = {type(op) for op in self.ops}
        is_concatenated = has & {tf.TensorListConcat, tf.TensorListConcatV2}
        is_written = has & {tf.TensorListSetItem, tf.TensorListPushBack}
        return bool(is_concatenated) and bool(is_written) and item_shape[:1] == (None,)

    def _is_only_appended_to(self) -> bool:
        """Returns whether items are only appended, and so can be concatenated as they come."""
        sets = [op for op in self.ops if isinstance(op, tf.TensorListSetItem)]
        makers = (tf.TensorListReserve,) if sets else (tf.EmptyTensorList, tf.TensorListPushBack)
        return len(sets) <= 1 and all(
            isinstance(op, makers)
            or (isinstance(op, tf.TensorListSetItem) and _fills_in_order(op))
            or (isinstance(op, tf.TensorListConcat) and not op.results[1].users)
            for op in self.ops
        )


def _fills_in_order(write: tf.TensorListSetItem) -> bool:
    loop, place = write.parent, write.input_handle.index
    return (
        isinstance(loop, common.Loop)
        and write.input_handle.argument_of is loop.body.block
        and write.input_handle.used_once
        and loop.body.yielded[place] is write.result
        and isinstance(loop.initial[place].op, tf.TensorListReserve)
        and is_iteration_counter(loop, write.index)
    )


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
    if source := source_of(value):
        yield source


def _passes_on(op: Op) -> bool:
    return isinstance(op.parent if op.is_terminator else op, common.Loop | common.Branch)
