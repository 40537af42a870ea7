"""Writes one kernel as LLVM text. Only numbers go in, so no text of a model can reach it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from tensorkiln.runtime.native.targets import Dot, Target
from tensorkiln.runtime.native.vectors import (
    FLOAT,
    INDEX,
    INT,
    Index,
    Register,
    literal,
    vector_type,
)
from tensorkiln.runtime.native.views import Buffer, Length, Size, View, capacity_of

T = TypeVar("T")

# A kernel does the tasks first ≤ t < stop. `places` holds the offset of each of its views, so
# layers of one shape share their code.
PARAMETERS = "ptr %arena, ptr %constants, ptr %places, i64 %first, i64 %stop"


class Builder:
    """A Python loop over `range`, `cases` or `chunks` runs once for each body that is emitted."""

    def __init__(self, target: Target, grid: Sequence[Size]) -> None:
        self.target, self._grid = target, grid
        self.places: dict[tuple[Buffer, int], Register] = {}  # By the bytes into a buffer.
        self._scratch: dict[Buffer, Register] = {}
        self.declarations: set[str] = set()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._block, self._names = "entry", 0

    def text(self) -> str:
        return "\n".join(["entry:", *self._entry, *self._lines, "ret void"])

    def _fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def emit(self, instruction: str, kind: str, lanes: int = 0) -> Register:
        name = f"%{self._fresh()}"
        self.do(instruction if kind == "void" else f"{name} = {instruction}")
        return Register(self, kind, lanes, name)

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def splat(self, value: float, kind: str, lanes: int = 0) -> Register:
        number = literal(value, kind)
        return Register(self, kind, lanes, f"splat ({kind} {number})" if lanes else number)

    def index(self, value: Index) -> Register:
        return value if isinstance(value, Register) else self.splat(value, INDEX)

    def iota(self, lanes: int) -> Register:
        return Register(self, INT, lanes, f"<{', '.join(f'{INT} {n}' for n in range(lanes))}>")

    def size(self, size: Size) -> Index:
        """Returns a size's value in this call. Whatever its cell holds, that fits the capacity."""
        if not isinstance(size, Length):
            return size
        times, over = size.factor.as_integer_ratio()
        value = (self.at(size.cell).read().to(INDEX) * times + (over - 1)) // over
        return value.clamp(1, size.capacity)

    def call(self, intrinsic: str, kind: str, lanes: int, *arguments: Register) -> Register:
        head = f"{vector_type(kind, lanes)} @llvm.{intrinsic}"
        self.declarations.add(f"declare {head}({', '.join(x.type for x in arguments)})")
        return self.emit(f"call {head}({', '.join(map(str, arguments))})", kind, lanes)

    def dot(self, dot: Dot, total: Register, x: Register, weights: Register) -> Register:
        """Adds to each lane of `total` the products of its group of `x` and of `weights`."""
        if not dot.intrinsics:
            return total + x.to(INT) * weights.to(INT)
        name, operands = dot.intrinsics[total.lanes], (x, weights.to(x.kind))
        if dot.accumulates:
            return self.call(name, INT, total.lanes, total, *operands)
        return total + self.call(name, INT, total.lanes, *operands)

    # Control flow.

    def _enter(self, block: str, branch: str = "") -> None:
        self._lines += [branch or f"br label %{block}", f"{block}:"]
        self._block = block

    def _loop(self, start: Index, stop: Index, carried: list[Register]) -> Iterator[Index]:
        """Emits a loop that runs at least once. The body updates `carried` in place."""
        if isinstance(start, int) and isinstance(stop, int) and stop == start + 1:
            yield start
            return
        before, body, after = self._block, self._fresh(), self._fresh()
        self._enter(body)
        initial, top = [self.index(start), *carried], len(self._lines)
        counter, *carried[:] = phis = [self.emit("phi", x.kind, x.lanes) for x in initial]
        # `freeze` hides the counter from strength reduction, which would treble the compile time.
        yield counter.frozen()
        following = counter + 1
        for line, (phi, old, new) in enumerate(zip(phis, initial, [following, *carried]), top):
            sources = f"[{old.name}, %{before}], [{new.name}, %{self._block}]"
            self._lines[line] = f"{phi.name} = phi {phi.type} {sources}"
        self._enter(after, f"br {following < stop}, label %{body}, label %{after}")

    def range(self, start: Index, stop: Index) -> Iterator[Index]:
        return self._loop(start, stop, [])

    def tasks(self) -> Iterator[list[Index]]:
        """Yields each task's position in the grid. A dynamic grid is shared out evenly too."""
        first, stop = (Register(self, INDEX, 0, name) for name in ("%first", "%stop"))
        sizes, most = [*map(self.size, self._grid)], math.prod(map(capacity_of, self._grid))
        if isinstance(count := math.prod(sizes), Register):
            first, stop = first * count // most, stop * count // most
        for _ in self.when(isinstance(count, int) or first < stop):
            for task in self.range(first, stop):
                yield unravel(task, sizes)

    def fold(
        self,
        sizes: Sequence[Index],
        initial: list[Register],
        step: Callable[[list[Index], list[Register]], list[Register]],
    ) -> list[Register]:
        """Emits `step(indices, values)` for every index into `sizes`, in nested loops."""
        if 0 in sizes:
            return initial
        if not sizes:
            return step([], initial)
        carried = list(initial)
        for index in self._loop(0, sizes[0], carried):

            def inner(
                rest: list[Index], values: list[Register], i: Index = index
            ) -> list[Register]:
                return step([i, *rest], values)

            carried[:] = self.fold(sizes[1:], carried, inner)
        return carried

    def when(self, condition: Register | bool) -> Iterator[None]:
        if isinstance(condition, Register):
            then, after = self._fresh(), self._fresh()
            self._enter(then, f"br {condition}, label %{then}, label %{after}")
            yield
            self._enter(after)
        elif condition:
            yield

    def cases(self, index: Index, bound: int, count: int, below: T, others: T) -> Iterator[T]:
        """Yields `below` if index < bound, else `others`, for an index less than `count`."""
        if bound >= count or below == others:
            yield below
        elif bound <= 0:
            yield others
        else:
            for _ in self.when(index < bound):
                yield below
            for _ in self.when(index >= bound):
                yield others

    def chunks(self, size: int, lanes: int) -> Iterator[tuple[Index, int]]:
        """Yields the start and length of each whole vector in `size` elements, then the rest's."""
        whole, rest = divmod(size, lanes)
        if whole:
            for chunk in self.range(0, whole):
                yield chunk * lanes, lanes
        if rest:
            yield whole * lanes, rest

    # Memory.

    def scratch(self, *shape: int) -> View:
        """Returns floats on the stack, so that each thread has its own."""
        view, name = View.empty(shape, np.float32), f"%{self._fresh()}"
        self._entry.append(f"{name} = alloca [{math.prod(shape)} x float], align 64")
        self._scratch[view.buffer] = Register(self, "ptr", 0, name)
        return view

    def at(self, view: View, *indices: Index) -> Cursor:
        """Returns a cursor at the element of `view` that has these leading indices."""
        buffer, start = view.buffer, offset(indices, view.strides)
        if buffer in self._scratch:
            return Cursor(view, self._scratch[buffer]) + (start + view.offset)
        if (place := view.place) not in self.places:
            name, slot = f"%view{len(self.places)}", len(self.places)
            base = "%constants" if buffer.is_constant else "%arena"
            if buffer.is_table:  # The first constant is how far the tables have moved.
                base = f"{name}.base"
                self._entry += [
                    f"{name}.shift = load i64, ptr %constants",
                    f"{base} = getelementptr i8, ptr %constants, i64 {name}.shift",
                ]
            self._entry += [
                f"{name}.place = getelementptr i64, ptr %places, i64 {slot}",
                f"{name}.offset = load i64, ptr {name}.place",
                f"{name} = getelementptr i8, ptr {base}, i64 {name}.offset",
            ]
            self.places[place] = Register(self, "ptr", 0, name)
        return Cursor(view, self.places[place]) + start


class Cursor:
    """An address in a view. Vectors lie along the view's last axis; `+` counts elements."""

    __slots__ = ("pointer", "view")

    def __init__(self, view: View, pointer: Register) -> None:
        self.view, self.pointer = view, pointer

    def __add__(self, elements: Index) -> Cursor:
        if elements == 0:
            return self
        b = self.pointer.builder
        address = f"getelementptr {self.view.kind}, {self.pointer}, {b.index(elements)}"
        return Cursor(self.view, b.emit(address, "ptr"))

    def along(self, elements: Index) -> Cursor:
        return self + offset([elements], self.view.strides[-1:])

    def read(self, count: int = 0, kind: str = "") -> Register:
        """Loads `count` adjacent values as they are stored, or one scalar."""
        b, kind = self.pointer.builder, kind or self.view.kind
        return b.emit(f"load {vector_type(kind, count)}, {self.pointer}, align 1", kind, count)

    def write(self, value: Register) -> None:
        value.builder.do(f"store {value}, {self.pointer}, align 1")

    def prefetch(self) -> None:
        b = self.pointer.builder
        for_reading, into_level_2, as_data = (b.splat(flag, INT) for flag in (0, 2, 1))
        b.call("prefetch.p0", "void", 0, self.pointer, for_reading, into_level_2, as_data)

    def gather(self, lanes: int, count: int) -> Register:
        """Loads `count` values as they are stored, into `lanes`, and touches no others."""
        stride = self.view.strides[-1]
        if stride == 0:
            return self.read(1).shuffle([0] * lanes)
        if stride == 1:
            return self.read(count).first(count, lanes)
        b, kind = self.pointer.builder, self.view.kind
        vector = b.splat(0, kind, lanes)
        for lane in range(count):
            inserted = f"insertelement {vector}, {self.along(lane).read()}, i32 {lane}"
            vector = b.emit(inserted, kind, lanes)
        return vector

    def scatter(self, vector: Register, count: int) -> None:
        if self.view.strides[-1] == 1:
            self.write(vector.first(count, count))
        else:
            for lane in range(count):
                self.along(lane).write(vector.shuffle([lane]))

    def load(self, lanes: int, count: int) -> Register:
        """Loads values in units of their scale. Narrow ones are int32 offsets from their zero."""
        held, view = self.gather(lanes, count), self.view
        if held.kind == FLOAT or view.is_plain_integer:
            return held
        return held.to(INT, unsigned=view.is_unsigned) - view.zero

    def store(self, scaled: Register, count: int) -> None:
        """Stores values in units of their scale. Those for an integer type must be rounded."""
        kind, zero = self.view.kind, self.view.zero
        if kind == "i8" and scaled.clamps:  # Clamping last lets the narrowing do it.
            value, low, high = scaled.clamps
            target = value.builder.target
            if target.packs and self.view.is_unsigned and value.lanes // target.lanes in (2, 4):
                held = _packed(value, zero, low + zero, high + zero)
            else:
                held = (value + zero).clamp(low + zero, high + zero)
        else:
            held = (scaled if kind in (FLOAT, INDEX) else scaled.to(INT)) + zero
        if kind == "i16":
            held = held.clamp(-(2**15), 2**15 - 1)  # Changes nothing, but narrows in one pack.
        self.scatter(held.to(kind), count)


def _packed(value: Register, zero: int, low: int, high: int) -> Register:
    """Returns the bytes of two or four registers, by packs that work within each 128 bits."""
    b, lanes = value.builder, value.builder.target.lanes
    to_words, to_bytes = b.target.packs
    parts = value.split(value.lanes // lanes)
    words = [b.call(to_words, "i16", 2 * lanes, *pair) for pair in zip(parts[::2], parts[1::2])]
    if zero:
        shift = words[0].like(zero)
        words = [b.call(f"sadd.sat.v{2 * lanes}i16", "i16", 2 * lanes, x, shift) for x in words]
    packed = b.call(to_bytes, "i8", 4 * lanes, words[0], words[-1])
    for name, limit, is_loose in ("umax", low, low == 0), ("umin", high, high == 255):
        if not is_loose:
            packed = b.call(f"{name}.v{4 * lanes}i8", "i8", 4 * lanes, packed, packed.like(limit))
    order = (4 * group + part for part in range(len(parts)) for group in range(lanes // 4))
    return packed.bits_as(INT, lanes).shuffle(order).bits_as("i8", value.lanes)


def offset(indices: Sequence[Index], strides: Sequence[int]) -> Index:
    total: Index = 0
    for index, stride in zip(indices, strides):
        if stride:
            total = total + index * stride
    return total


def unravel(index: Index, sizes: Sequence[Index]) -> list[Index]:
    """Returns the indices into `sizes` of the element that is `index`-th in row-major order."""
    indices: list[Index] = []
    for axis, size in reversed([*enumerate(sizes)]):
        if size == 1:
            indices.append(0)
        elif all(outer == 1 for outer in sizes[:axis]):
            indices.append(index)
        else:
            indices.append(index % size)
            index //= size
    return indices[::-1]
