"""Tensors in memory. NumPy works out every stride, and so keeps each view inside its buffer."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects.common.windows import Pads, Window
from tensorkiln.ir import Array
from tensorkiln.ir.weights import PackedArray
from tensorkiln.runtime.native.vectors import FLOAT

_INTEGERS = {1: "i8", 2: "i16", 4: "i32", 8: "i64"}  # By their bytes. A boolean takes one.


class Buffer:
    """A constant, or a part of the arena, for which `array` is a stand-in that is never touched."""

    __slots__ = ("array", "is_constant", "is_table")

    def __init__(self, array: Array, *, is_constant: bool) -> None:
        self.array, self.is_constant = array, is_constant
        self.is_table = False  # A large constant of which a call reads a few rows.


class Length(NamedTuple):
    """A size known only at run time, ⌈cell · factor⌉, of an axis with room for `capacity`."""

    cell: View
    capacity: int
    factor: Fraction = Fraction(1)


Size = int | Length


def capacity_of(size: Size) -> int:
    return size.capacity if isinstance(size, Length) else size


def scaled(size: Size, factor: Fraction | int) -> Size:
    """Returns ⌈size · factor⌉."""
    capacity = math.ceil(capacity_of(size) * factor)
    if isinstance(size, Length) and capacity > 1:
        return Length(size.cell, capacity, size.factor * factor)
    return capacity


def parts_in(size: Size, part: int) -> Size:
    return scaled(size, Fraction(1, part))


class Margin(NamedTuple):
    """Rows and columns around an image that hold `fill`, so that windows need no border code."""

    pads: Pads
    fill: float  # In units of the scale.

    def covers(self, other: Margin) -> bool:
        return self.fill == other.fill and bool(np.greater_equal(self.pads, other.pads).all())


class View:
    """Elements of a buffer. Each is a real value over its scale (1 for floats), plus `zero`."""

    def __init__(self, buffer: Buffer, array: Array, zero: int = 0) -> None:
        self.buffer, self.array, self.zero = buffer, array, zero
        self.margin: Margin | None = None
        self.lengths: dict[int, Length] = {}  # Of its dynamic axes, by their strides.
        self.shape: tuple[int, ...] = array.shape
        self.kind = kind_of(array.dtype)
        self.offset = (address_of(array) - address_of(buffer.array)) // array.itemsize
        axes = zip(array.shape, array.strides)
        self.strides = tuple(step // array.itemsize if size > 1 else 0 for size, step in axes)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides)]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        last = self.offset + sum(reach for reach in reaches if reach > 0)
        if not 0 <= first <= last < buffer.array.size:
            raise ValueError("a view leaves its buffer")

    @staticmethod
    def empty(shape: Sequence[int], dtype: Any, zero: int = 0) -> View:
        if math.prod(shape) >= 2**31:  # Tables of offsets have 32 bits.
            raise MemoryError
        array = np.empty(shape, dtype)
        return View(Buffer(array, is_constant=False), array, zero)

    @staticmethod
    def constant(values: Any, dtype: Any = None, zero: int = 0) -> View:
        array = np.asarray(values, dtype, order="C")
        return View(Buffer(array, is_constant=True), array, zero)

    def through(self, rearrange: Callable[[Array], Array]) -> View:
        """Returns the elements that a NumPy function, which must not copy, picks."""
        view = View(self.buffer, rearrange(self.array), self.zero)
        view.lengths = self.lengths
        return view

    def with_sizes(self, sizes: Sequence[Size]) -> View:
        """Returns these elements, of which only those within `sizes` matter."""
        view, axes = View(self.buffer, self.array, self.zero), zip(self.strides, sizes)
        view.lengths = {step: size for step, size in axes if step > 0 and isinstance(size, Length)}
        view.margin = self.margin
        return view

    @property
    def sizes(self) -> list[Size]:
        """Returns bounds on what matters. Kernels may skip the rest, which holds anything."""
        sizes: list[Size] = list(self.shape)
        for step, length in self.lengths.items():
            for axis, (size, stride) in enumerate(zip(self.shape, self.strides)):
                if size * stride == length.capacity * step and step % stride == 0:
                    sizes[axis] = scaled(length, step // stride)
        return sizes

    def parted(self, start: int, stop: int) -> list[int]:
        """Returns the sizes of some axes, split wherever padding lies in the middle of one."""
        sizes = []
        for size, stride in zip(self.shape[start:stop], self.strides[start:stop]):
            spans = (step * x.capacity for step, x in self.lengths.items() if step >= stride > 0)
            for inner in sorted((span // stride for span in spans), reverse=True):
                if inner < size and size % inner == 0:
                    sizes.append(size // inner)
                    size = inner
            sizes.append(size)
        return sizes

    def like(self, dtype: Any = None, zero: int = 0) -> View:
        """Returns new memory for the same sizes."""
        parts = self.reshape(*self.parted(0, len(self.shape))) if self.lengths else self
        memory = View.empty(parts.shape, dtype or self.array.dtype, zero)
        return memory.with_sizes(parts.sizes).reshape(*self.shape)

    def __getitem__(self, index: Any) -> View:
        return self.through(lambda array: array[index])

    def reshape(self, *shape: int) -> View:
        return self.through(lambda array: array.reshape(shape))

    def broadcast_to(self, shape: Sequence[int]) -> View:
        return self.through(lambda array: np.broadcast_to(array, shape))

    def moveaxis(self, source: Any, destination: Any) -> View:
        return self.through(lambda array: np.moveaxis(array, source, destination))

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        whole, size = self.buffer.array, self.array.itemsize
        start, steps = (self.offset + shift) * size, [stride * size for stride in strides]
        return View(self.buffer, np.ndarray(shape, whole.dtype, whole, start, steps), self.zero)

    @property
    def place(self) -> tuple[Buffer, int]:
        """Returns its buffer, and how many bytes into that it begins."""
        return self.buffer, self.offset * self.array.itemsize

    @property
    def is_plain_integer(self) -> bool:
        """Returns whether it holds indices or the like, which are never computed as floats."""
        return self.kind in ("i32", "i64")

    @property
    def is_unsigned(self) -> bool:
        return self.array.dtype.kind == "u"

    @property
    def is_dense(self) -> bool:
        return self.array.flags.c_contiguous

    @property
    def has_dense_rows(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def grown(self, pads: Pads) -> View:
        """Returns this image with that much of its margin."""
        (top, bottom), (left, right) = pads
        batch, height, width, channels = self.shape
        whole = self.buffer.array
        strides = [step // whole.itemsize for step in whole.strides]
        shape = batch, top + height + bottom, left + width + right, channels
        return self.restrided(shape, strides, -top * strides[1] - left * strides[2])

    def windows(self, window: Window) -> View:
        """Returns [batch, rows, columns, window rows, window columns, channels] of an image."""
        slide = np.lib.stride_tricks.sliding_window_view
        strides, dilations = (
            [slice(None, None, step) for step in steps]
            for steps in (window.strides, window.dilations)
        )
        slid = self.through(lambda array: slide(array, tuple(window.spans), (1, 2)))
        return slid[:, *strides, :, *dilations].moveaxis(3, -1).with_sizes(())


def kind_of(dtype: np.dtype[Any]) -> str:
    return FLOAT if dtype == np.float32 else _INTEGERS[dtype.itemsize]


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def identity_of(array: Array) -> Hashable:
    """Returns what two constants have in common if they are views of the same bytes of a file."""
    stored = array.packed if isinstance(array, PackedArray) else array
    return address_of(stored), stored.strides, array.shape, array.dtype.str


def merged_axes(views: Sequence[View], start: int, stop: int) -> list[int]:
    """Returns the sizes of axes `start` to `stop`, merged wherever all views are contiguous."""
    sizes: list[int] = []
    outer, padded = None, [x.sizes for x in views if x.lengths]
    for axis in range(start, stop):
        size = views[0].shape[axis]
        if size == 1:
            continue
        if any(isinstance(each[axis], Length) for each in padded):
            outer = None  # Only the outermost part of an axis can be cut short.
        if outer is not None and all(x.strides[outer] == x.strides[axis] * size for x in views):
            sizes[-1] *= size
        else:
            sizes.append(size)
        outer = axis
    return sizes or [1]
