"""Each list op, as ops on a tensor that has one row for each item."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.neutral import zero_of
from tensorkiln.ir import I32, I64, Dim, NotKnown, Op, Tensor, Value, entries
from tensorkiln.transforms.control_flow.counting import known_scalar
from tensorkiln.transforms.tensor_list.families import Family

_CREATORS = tf.TensorListReserve | tf.EmptyTensorList


class Rows:
    """The lowering of one family.

    A list may be made before the sizes of its items are known, as with a dynamic batch. It then
    starts with size 1 on those axes, and each write broadcasts it to the sizes of its item.
    """

    concatenated_axes: ClassVar[int] = (
        0  # How many leading axes of an item lie along the tensor's first.
    )

    def __init__(self, family: Family, item: Tensor) -> None:
        self._shape, self._element = item.shape or (), item.element
        self.type = item.with_shape((None, *self._shape[self.concatenated_axes :]))
        made = [self._first_sizes(op.inputs[0]) for op in family.ops if isinstance(op, _CREATORS)]
        self._starts_narrow = any(size is None for sizes in made for size in sizes)
        self._has_one_row = all(map(_keeps_one_row, family.ops))
        self._keeps_spare_row = _may_have_no_rows(family.ops)
        self._count: Size | None = None  # Of its items, if the tensor may have a spare row.

    def lower(self, op: Op) -> list[Value]:
        """Lowers one list op, whose list operand is already a tensor."""
        try:
            return [b.tensor(x).value for x in self._results(op, *map(Expr, op.inputs))]
        except NotKnown as reason:
            raise op.error(f"{reason}. Give the model's input shapes with --input.") from None

    def _results(self, op: Op, first: Expr, *others: Expr) -> list[b.Operand]:
        match op, others:
            case tf.TensorListReserve(), [count] if self._keeps_spare_row:
                self._count = _size(count)
                return [self._zeros(b.maximum(self._count, 1), first.value)]
            case tf.TensorListStack(), _ if self._count is not None:
                return [first[: self._count]]
            case tf.TensorListReserve(), [count]:
                return [self._zeros(_size(count), first.value)]
            case tf.EmptyTensorList(), _:
                return [self._zeros(0, first.value)]
            case tf.TensorListFromTensor() | tf.TensorListStack(), _:
                return [first]
            case tf.TensorListGetItem() | tf.TensorListGather(), [indices, _]:
                return [b.gather(first, indices)]
            case tf.TensorListSetItem(), [_, item] if self._has_one_row:
                return [self._as_row(item)]
            case tf.TensorListSetItem(resize_if_index_out_of_bounds=may_grow), [index, item]:
                row = self._as_row(item)
                rows = self._fitted(_grown(first, index + 1) if may_grow else first, row)
                start = b.vector([_size(index), *[0] * len(self._shape)])
                return [b.op(tf.XlaDynamicUpdateSlice, rows, row, start)]
            case tf.TensorListPushBack(), [item]:
                row = self._as_row(item)
                return [b.concat([self._fitted(first, row), row], 0)]
            case tf.TensorListPopBack(), _:
                return [first[:-1], first[-1]]
            case tf.TensorListResize(), [count]:
                return [_grown(first, count)[: _size(count)]]
            case tf.TensorListScatterIntoExistingList(), [new, indices]:
                return [_scattered(self._fitted(first, new), new, indices)]
            case tf.TensorListScatterV2(), [indices, _, count]:
                empty = self._blank([_size(b.maximum(count, 0)), *first.sizes[1:]])
                return [_scattered(empty, first, indices)]
            case tf.TensorListConcat(), _:
                items, size, *rest = first.sizes
                return [b.reshape(first, [items * size, *rest]), b.fill([items], b.cast(size, I64))]
            case tf.TensorListLength(), _:
                return [first.size(0)]
        assert isinstance(op, tf.TensorListElementShape)
        return [b.tensor([-1 if n is None else n for n in self._shape], op.result.element)]

    def _first_sizes(self, element_shape: Value) -> list[Size | None]:
        """Returns an item's sizes, as far as they are known when the list is made."""
        try:
            given = entries(element_shape) if element_shape.rank else []
        except NotKnown:
            given = []
        sizes: list[Size | None] = list(self._shape)
        for axis, entry in enumerate(given):
            if sizes[axis] is None and isinstance(entry, Dim):
                sizes[axis] = b.cast(Expr(element_shape)[axis], I32)
        return sizes[self.concatenated_axes :]

    def _zeros(self, count: Size, element_shape: Value) -> Expr:
        return self._blank(
            [count, *(1 if n is None else n for n in self._first_sizes(element_shape))]
        )

    def _blank(self, sizes: list[Size]) -> Expr:
        return b.fill(sizes, zero_of(self._element.dtype), self._element)

    def _as_row(self, item: Expr) -> Expr:
        """Makes an item a row. A reshape checks any sizes that only the list knows."""
        if item.value.tensor.shape == self._shape:
            return b.expand_dims(item, 0)
        measured = b.op(tf.Shape, item)
        sizes = [measured[axis] if n is None else n for axis, n in enumerate(self._shape)]
        return b.reshape(item, [1, *sizes])

    def _fitted(self, rows: Expr, like: Expr) -> Expr:
        if not self._starts_narrow:
            return rows
        return b.broadcast_to(rows, [rows.size(0), *like.sizes[1:]])


class Pieces(Rows):
    """The lowering for items of different lengths: the tensor is their concatenation so far."""

    concatenated_axes = 1

    def _results(self, op: Op, first: Expr, *others: Expr) -> list[b.Operand]:
        if isinstance(op, _CREATORS):
            return [self._zeros(0, first.value)]
        if isinstance(op, tf.TensorListConcat):
            return [first, np.zeros(0, np.int64)]  # Nothing uses the lengths.
        return [b.concat([self._fitted(first, others[-1]), others[-1]], 0)]


def _may_have_no_rows(ops: list[tf.ListOp]) -> bool:
    """Returns whether it may be empty: LiteRT checks a write even in a loop that never runs."""
    reserves = [op for op in ops if isinstance(op, tf.TensorListReserve)]
    writes = [op for op in ops if isinstance(op, tf.TensorListSetItem)]
    reads = [op for op in ops if isinstance(op, tf.TensorListStack | tf.TensorListGetItem)]
    return (
        len(reserves) == 1 == len(ops) - len(writes) - len(reads)
        and known_scalar(reserves[0].num_elements) is None
        and not any(op.resize_if_index_out_of_bounds for op in writes)
    )


def _keeps_one_row(op: Op) -> bool:
    if isinstance(op, tf.TensorListReserve):
        return known_scalar(op.num_elements) == 1
    if isinstance(op, tf.TensorListSetItem):
        return known_scalar(op.index) == 0
    return isinstance(op, tf.TensorListStack | tf.TensorListGetItem)


def _size(count: Expr) -> Size:
    fixed = known_scalar(count.value)
    if fixed is not None:
        return fixed
    return count if count.value.tensor.shape == () else b.reshape(count, [])


def _grown(rows: Expr, count: Expr) -> Expr:
    missing = _size(b.maximum(count - rows.size(0), 0))
    return b.pad(rows, [[0, missing], *[[0, 0]] * (rows.rank - 1)])


def _scattered(rows: Expr, new: Expr, indices: Expr) -> Expr:
    if not _counts_from_zero(indices.value):
        rows = _grown(rows, b.reduce_max(indices, 0) + 1)
        return b.op(tf.TensorScatterUpdate, rows, b.expand_dims(indices, 1), new)
    if new.shape[0] is not None and new.shape[0] == rows.shape[0]:
        return new
    return b.concat([new, rows[new.size(0) :]], 0)


def _counts_from_zero(indices: Value) -> bool:
    if isinstance(op := indices.op, tf.Range):
        return (known_scalar(op.start), known_scalar(op.delta)) == (0, 1)
    return indices.constant is not None and indices.ints == tuple(range(indices.array.size))
