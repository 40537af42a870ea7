"""Ops that concatenate or split tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorkiln.dialects.common.shapes import (
    divided,
    merged,
    total,
    with_axis,
    with_size,
    without_axes,
)
from tensorkiln.ir import (
    Array,
    Element,
    MaybeDims,
    Op,
    Tensor,
    Value,
    described_dims,
)

MAX_PARTS = 1 << 16  # Results of one op. An attribute alone decides how many there are.


def repeated(item: Any, parts: int) -> list[Any]:
    if parts > MAX_PARTS:
        raise ValueError(f"it has {parts:,} results, and the most is {MAX_PARTS:,}")
    return [item] * parts


def concatenated_shape(values: Sequence[Value], axis: int) -> MaybeDims | None:
    shapes = [value.dims for value in values if value.tensor.shape is not None]
    if not shapes:
        return None
    rest = reduce(merged, (with_size(shape, axis, None) for shape in shapes))
    is_whole = len(shapes) == len(values)
    return with_size(rest, axis, total(shape[axis] for shape in shapes) if is_whole else None)


class Pack(Op):
    values: list[Value]
    axis: int = 0
    symbolic = True

    def result_shape(self) -> MaybeDims | None:
        shapes: list[MaybeDims] = [x.dims for x in self.values if x.tensor.shape is not None]
        return with_axis(reduce(merged, shapes), self.axis, len(self.values)) if shapes else None

    def compute(self, values: list[Array]) -> Any:
        if len(values) == 1:  # A view, so that tied weights stay one array.
            return np.expand_dims(values[0], self.axis)
        return np.stack(values, self.axis)


class Unpack(Op):
    input: Value
    num: int
    axis: int = 0
    symbolic = True

    def result_shape(self) -> MaybeDims:
        return without_axes(self.input.dims, [self.axis])

    def result_dims(self, index: int) -> MaybeDims:
        return self.result_shape()

    def infer(self) -> list[Any]:
        return repeated(super().infer(), self.num)

    def compute(self, input: Array) -> Any:
        return list(np.moveaxis(input, self.axis, 0))


class Splitting(Op):
    @property
    def parts(self) -> int:
        """Returns the number of results. The dialects name this attribute differently."""
        raise NotImplementedError


class Split(Splitting):
    axis: Value
    input: Value
    symbolic = True

    def result_shape(self) -> MaybeDims:
        shape, axis = self.input.dims, self.axis.item
        return with_size(shape, axis, divided(shape[axis], self.parts))

    def result_dims(self, index: int) -> MaybeDims:
        return self.result_shape()

    def result_element(self) -> Element:
        return self.input.element

    def infer(self) -> list[Any]:
        return repeated(super().infer(), self.parts)

    def compute(self, axis: Array, input: Array) -> Any:
        return np.split(input, self.parts, axis.item())


class SplitV(Splitting):
    """Splits into parts of the given sizes, one of which may be -1 for the rest."""

    input: Value
    sizes: Value
    axis: Value

    def infer(self) -> list[Tensor]:
        type = self.input.tensor
        if type.shape is None or self.axis.constant is None:
            return repeated(type.with_shape(None), self.parts)
        axis = self.axis.item
        sizes: Sequence[int | None] = repeated(None, self.parts)
        if self.sizes.constant is not None:
            sizes = _completed(self.sizes.ints, type.shape[axis])
        return [type.with_shape(with_size(type.shape, axis, size)) for size in sizes]

    def result_dims(self, index: int) -> MaybeDims:
        return with_size(self.input.dims, self.axis.item, described_dims(self.sizes)[index])

    def compute(self, input: Array, sizes: Array, axis: Array) -> Any:
        completed = _completed(sizes.tolist(), input.shape[axis.item()])
        return np.split(input, np.cumsum(np.array(completed))[:-1], axis.item())


def _completed(sizes: Sequence[int], whole: int | None) -> list[int | None]:
    rest = None if whole is None else whole - sum(size for size in sizes if size >= 0)
    if rest and (rest < 0 or -1 not in sizes):
        raise ValueError(f"the sizes {list(sizes)} do not add up to {whole}")
    return [size if size >= 0 else rest for size in sizes]
