"""Tensor lists, in which loops take and collect time steps. Each op gives a new list.

A list's type holds the type of its items. We take all items of one list to have one shape, since
only then can it become a tensor. An `element_shape` operand is a shape vector, or -1 for unknown.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.common.neutral import zero_of
from tensorkiln.ir import Array, Element, Handle, NotKnown, Op, Tensor, Type, Value


class Items:
    """A list at run time. An item that was never written is None, and reads as zeros."""

    __slots__ = ("items", "shape")

    def __init__(self, items: Iterable[Array | None], shape: ir.Shape | None) -> None:
        self.items, self.shape = list(items), shape

    def __add__(self, other: Items) -> Items:
        pairs = zip(self.items, other.items, strict=True)
        sums = (y if x is None else x if y is None else x + y for x, y in pairs)
        return Items(sums, ir.merge_shapes(self.shape, other.shape))

    def zeros(self) -> Items:
        return Items((None if x is None else np.zeros_like(x) for x in self.items), self.shape)

    def written(
        self, indices: Iterable[int], items: Iterable[Array], may_grow: bool = True
    ) -> Items:
        copy = Items(self.items, self.shape)
        for index, item in zip(indices, items, strict=True):
            if index < 0 or not (may_grow or index < len(copy.items)):
                raise IndexError(f"index {index} is outside a list of {len(copy.items)}")
            copy.items += [None] * (index + 1 - len(copy.items))
            copy.items[index] = item
        return copy

    def stacked(self, indices: Iterable[int], element_shape: Array, dtype: np.dtype[Any]) -> Array:
        shape = ir.merge_shapes(self.shape, _shape_in(element_shape))
        picked = []
        for index in indices:
            if not 0 <= index < len(self.items):
                raise IndexError(f"index {index} is outside a list of {len(self.items)}")
            picked.append(self.items[index])
        sample = next((item for item in (*picked, *self.items) if item is not None), None)
        if sample is None and (shape is None or None in shape):
            raise ValueError("it reads a list that has no items and no full element shape")
        sizes: Any = shape if sample is None else sample.shape
        zeros = np.full(sizes, zero_of(dtype), dtype)
        items = [zeros if item is None else item for item in picked]
        return np.stack(items) if items else zeros[None][:0]


def _rows_of(tensor: Array) -> list[Array]:
    """Returns the rows as arrays. Iterating over a vector would give scalars."""
    return [tensor[row, ...] for row in range(len(tensor))]


def _shape_in(vector: Array) -> ir.Shape | None:
    return tuple(n if n >= 0 else None for n in vector.tolist()) if vector.ndim else None


def list_type(item: Tensor) -> Tensor:
    return Tensor((), Handle("variant", [item]))


def is_list(value: Value) -> bool:
    match value.type:
        case Tensor(_, Handle(kind="variant")):
            return True
    return False


class ListOp(Op):
    """MLIR text has no `element_dtype` attribute, and states it in the result's type."""

    def item_type(self, *, like: Tensor | None = None, described: Value | None = None) -> Tensor:
        """Returns the items' type, as the list, an item and a shape operand determine it."""
        known = [*common.held_types(self.inputs[0]), *([like] if like else [])]
        stated = [held for x in self.results for held in common.held_types(x)]
        clues = [*known, *stated, *(x.tensor for x in self.results[-1:])]
        element = self.attributes.get("element_dtype") or (clues[0].element if clues else None)
        if element is None:
            raise ValueError("it lacks the attribute 'element_dtype'")
        shape = _described(described)
        for each in known:
            if isinstance(element, ir.Scalar) and each.element is not element:
                raise ValueError(f"its list has items of two types, {element} and {each.element}")
            if not ir.shapes_agree(shape, each.shape):
                shapes = f"{ir.format_shape(shape)} and {ir.format_shape(each.shape)}"
                raise ValueError(f"its list has items of two shapes, {shapes}. Pad them to one.")
            shape = ir.merge_shapes(shape, each.shape)
        return Tensor(shape, element)


def _described(element_shape: Value | None) -> ir.Shape | None:
    try:
        return ir.described_shape(element_shape) if element_shape and element_shape.rank else None
    except NotKnown:
        return None


def _row_type(tensor: Value) -> Tensor:
    shape = tensor.tensor.shape
    return tensor.tensor.with_shape(shape and shape[1:])


def _stacked_type(count: int | None, item: Tensor) -> Tensor:
    return item.with_shape(None if item.shape is None else (count, *item.shape))


class TensorListReserve(ListOp, name="tf.TensorListReserve"):
    element_shape: Value
    num_elements: Value
    element_dtype: Element | None = None

    def infer(self) -> Type:
        return list_type(self.item_type(described=self.element_shape))

    def compute(self, element_shape: Array, num_elements: Array) -> Any:
        return Items([None] * num_elements.item(), _shape_in(element_shape))


class EmptyTensorList(ListOp, name="tf.EmptyTensorList"):
    element_shape: Value
    max_num_elements: Value
    element_dtype: Element | None = None

    def infer(self) -> Type:
        return list_type(self.item_type(described=self.element_shape))

    def compute(self, element_shape: Array, max_num_elements: Array) -> Any:
        return Items((), _shape_in(element_shape))


class TensorListFromTensor(ListOp, name="tf.TensorListFromTensor"):
    tensor: Value
    element_shape: Value

    def infer(self) -> Type:
        return list_type(self.item_type(like=_row_type(self.tensor), described=self.element_shape))

    def compute(self, tensor: Array, element_shape: Array) -> Any:
        return Items(_rows_of(tensor), tensor.shape[1:])


class TensorListScatterV2(ListOp, name="tf.TensorListScatterV2"):
    tensor: Value
    indices: Value
    element_shape: Value
    num_elements: Value

    def infer(self) -> Type:
        return list_type(self.item_type(like=_row_type(self.tensor), described=self.element_shape))

    def compute(self, tensor: Array, indices: Array, element_shape: Array, count: Array) -> Any:
        unwritten = Items([None] * count.item(), tensor.shape[1:])
        return unwritten.written(indices.tolist(), _rows_of(tensor))


class TensorListSetItem(ListOp, name="tf.TensorListSetItem"):
    input_handle: Value
    index: Value
    item: Value
    resize_if_index_out_of_bounds: bool = False

    def infer(self) -> Type:
        return list_type(self.item_type(like=self.item.tensor))

    def compute(self, items: Items, index: Array, item: Array) -> Any:
        return items.written([index.item()], [item], self.resize_if_index_out_of_bounds)


class TensorListPushBack(ListOp, name="tf.TensorListPushBack"):
    input_handle: Value
    item: Value

    def infer(self) -> Type:
        return list_type(self.item_type(like=self.item.tensor))

    def compute(self, items: Items, item: Array) -> Any:
        return items.written([len(items.items)], [item])


class TensorListScatterIntoExistingList(ListOp, name="tf.TensorListScatterIntoExistingList"):
    input_handle: Value
    tensor: Value
    indices: Value

    def infer(self) -> Type:
        return list_type(self.item_type(like=_row_type(self.tensor)))

    def compute(self, items: Items, tensor: Array, indices: Array) -> Any:
        return items.written(indices.tolist(), _rows_of(tensor))


class TensorListResize(ListOp, name="tf.TensorListResize"):
    input_handle: Value
    size: Value

    def infer(self) -> Type:
        return self.input_handle.type

    def compute(self, items: Items, size: Array) -> Any:
        return Items([*items.items, *[None] * size.item()][: size.item()], items.shape)


class ListReader(ListOp):
    """Its last operand is an element shape."""

    input_handle: Value

    @property
    def item(self) -> Tensor:
        return self.item_type(described=self.inputs[-1])


class TensorListGetItem(ListReader, name="tf.TensorListGetItem"):
    index: Value
    element_shape: Value
    element_dtype: Element | None = None

    def infer(self) -> Type:
        return self.item

    def compute(self, items: Items, index: Array, element_shape: Array) -> Any:
        return items.stacked([index.item()], element_shape, self.result.dtype)[0]


class TensorListPopBack(ListReader, name="tf.TensorListPopBack"):
    element_shape: Value
    element_dtype: Element | None = None

    def infer(self) -> Sequence[Type]:
        return list_type(self.item), self.item

    def compute(self, items: Items, element_shape: Array) -> Any:
        last = items.stacked([len(items.items) - 1], element_shape, self.results[1].dtype)[0]
        return Items(items.items[:-1], items.shape), last


class TensorListStack(ListReader, name="tf.TensorListStack"):
    element_shape: Value
    element_dtype: Element | None = None
    num_elements: int = -1

    def infer(self) -> Type:
        return _stacked_type(None if self.num_elements < 0 else self.num_elements, self.item)

    def compute(self, items: Items, element_shape: Array) -> Any:
        if self.num_elements not in (-1, len(items.items)):
            raise ValueError(f"it wants {self.num_elements} items, not {len(items.items)}")
        return items.stacked(range(len(items.items)), element_shape, self.result.dtype)


class TensorListGather(ListReader, name="tf.TensorListGather"):
    indices: Value
    element_shape: Value
    element_dtype: Element | None = None

    def infer(self) -> Type:
        return _stacked_type(self.indices.tensor.size, self.item)

    def compute(self, items: Items, indices: Array, element_shape: Array) -> Any:
        return items.stacked(indices.tolist(), element_shape, self.result.dtype)


class TensorListConcat(ListOp, name="tf.TensorListConcat"):
    """The items concatenated along their first axis, and the size of each one's."""

    input_handle: Value
    hints: list[Value]  # In V2, for items that were never written: their shape and first sizes.
    element_dtype: Element | None = None

    def infer(self) -> Sequence[Type]:
        item = self.item_type()
        return item.with_shape(item.shape and (None, *item.shape[1:])), Tensor([None], ir.I64)

    def compute(self, items: Items, hints: list[Array]) -> Any:
        unknown, dtype = np.array(-1), self.results[0].dtype
        pieces = [items.stacked([index], unknown, dtype)[0] for index in range(len(items.items))]
        nothing = np.zeros([0, *(size or 0 for size in (items.shape or ())[1:])], dtype)
        return np.concatenate(pieces or [nothing]), [len(piece) for piece in pieces]


class TensorListConcatV2(TensorListConcat, name="tf.TensorListConcatV2"): ...


class TensorListLength(ListOp, name="tf.TensorListLength"):
    input_handle: Value

    def infer(self) -> Type:
        return Tensor((), ir.I32)

    def compute(self, items: Items) -> Any:
        return len(items.items)


class TensorListElementShape(ListOp, name="tf.TensorListElementShape"):
    input_handle: Value
    shape_type: Element = ir.I32

    def infer(self) -> Type:
        return Tensor(None, self.shape_type)

    def compute(self, items: Items) -> Any:
        shape = items.shape
        return np.array(-1 if shape is None else [-1 if n is None else n for n in shape])
