"""Values of generated code. Python's operators on them emit LLVM instructions."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorkiln.runtime.native.builder import Builder

FLOAT, DOUBLE, INT, INDEX = "float", "double", "i32", "i64"
_REALS = FLOAT, DOUBLE


class Register:
    """A vector of `lanes` numbers, or with no lanes a scalar. A Python number is a splat."""

    __slots__ = ("builder", "clamps", "kind", "lanes", "name")

    def __init__(self, builder: Builder, kind: str, lanes: int, name: str) -> None:
        self.builder, self.kind, self.lanes, self.name = builder, kind, lanes, name
        self.clamps: tuple[Register, int, int] | None = None  # If `saturated` made it, from what.

    @property
    def type(self) -> str:
        return vector_type(self.kind, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: Operand) -> Register:
        if isinstance(value, Register):
            return value
        return self.builder.splat(value, self.kind, self.lanes)

    def _emit(self, instruction: str, kind: str = "") -> Register:
        return self.builder.emit(instruction, kind or self.kind, self.lanes)

    def _binary(self, integer: str, real: str, other: Operand, kind: str = "") -> Register:
        operation = real if self.kind in _REALS else integer
        return self._emit(f"{operation} {self}, {self.like(other).name}", kind)

    # Integers wrap. `contract` lets a product and a sum become one instruction.

    def __add__(self, other: Operand) -> Register:
        return self if other == 0 else self._binary("add", "fadd contract", other)

    def __sub__(self, other: Operand) -> Register:
        return self if other == 0 else self._binary("sub", "fsub contract", other)

    def __mul__(self, other: Operand) -> Register:
        return self if other == 1 else self._binary("mul", "fmul contract", other)

    def __truediv__(self, other: Operand) -> Register:
        return self._binary("sdiv", "fdiv", other)

    # These two are for indices, which are never negative.

    def __floordiv__(self, other: Index) -> Register:
        return self if other == 1 else self._binary("udiv", "", other)

    def __mod__(self, other: Index) -> Register:
        return self._binary("urem", "", other)

    def __rfloordiv__(self, other: int) -> Register:
        return self.like(other) // self

    def __rmod__(self, other: int) -> Register:
        return self.like(other) % self

    def __lshift__(self, bits: int) -> Register:
        return self._binary("shl", "", bits)

    def __rshift__(self, bits: int) -> Register:
        return self._binary("ashr", "", bits)

    def __and__(self, bits: Index) -> Register:
        return self._binary("and", "", bits)

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        return self._emit(f"fneg {self}") if self.kind in _REALS else self.like(0) - self

    def __abs__(self) -> Register:
        return self.apply("fabs") if self.kind in _REALS else self.max(-self)

    def __lt__(self, other: Operand) -> Register:
        return self._binary("icmp slt", "fcmp olt", other, "i1")

    def __gt__(self, other: Operand) -> Register:
        return self._binary("icmp sgt", "fcmp ogt", other, "i1")

    def __le__(self, other: Operand) -> Register:
        return self._binary("icmp sle", "fcmp ole", other, "i1")

    def __ge__(self, other: Operand) -> Register:
        return self._binary("icmp sge", "fcmp oge", other, "i1")

    def equals(self, other: Operand) -> Register:
        return self._binary("icmp eq", "fcmp oeq", other, "i1")

    __radd__, __rmul__ = __add__, __mul__

    def select(self, chosen: Register, other: Operand) -> Register:
        """Returns `chosen` in the lanes where this comparison holds, and `other` elsewhere."""
        return chosen._emit(f"select {self}, {chosen}, {chosen.like(other)}")

    def any(self) -> Register:
        """Returns whether this comparison holds in any lane."""
        return self.builder.emit(f"icmp ne {self.bits_as(f'i{self.lanes}', 0)}, 0", "i1")

    def max(self, other: Operand) -> Register:
        """Returns the greater, or this one if either is NaN."""
        return (self.like(other) > self).select(self.like(other), self)

    def min(self, other: Operand) -> Register:
        return (self.like(other) < self).select(self.like(other), self)

    def clamp(self, low: float | None, high: float | None) -> Register:
        raised = self if low is None else self.max(low)
        return raised if high is None else raised.min(high)

    def saturated(self, low: int, high: int) -> Register:
        """Clamps int32 values that are far from overflowing."""
        result = self.clamp(low, high)
        result.clamps = self, low, high
        return result

    def apply(self, intrinsic: str) -> Register:
        name = f"{intrinsic}.v{self.lanes}f{32 if self.kind == FLOAT else 64}"
        return self.builder.call(name, self.kind, self.lanes, self)

    def rounded(self) -> Register:
        """Rounds to int32, halves to even.

        Never round a load directly: for SSE, LLVM fuses the two, and takes the load for aligned.
        """
        name = f"lrint.v{self.lanes}i32.v{self.lanes}f32"
        return self.builder.call(name, INT, self.lanes, self)

    def to(self, kind: str, *, unsigned: bool = False) -> Register:
        """Widens or narrows numbers, or converts them between integers and floats."""
        if kind == self.kind:
            return self
        if {kind, self.kind} == {FLOAT, DOUBLE}:
            cast = "fpext" if kind == DOUBLE else "fptrunc"
        elif kind == FLOAT:
            cast = "sitofp"
        elif self.kind == FLOAT:
            cast = "fptosi"
        elif int(kind[1:]) < int(self.kind[1:]):
            cast = "trunc"
        else:
            cast = "zext" if unsigned else "sext"
        return self._emit(f"{cast} {self} to {vector_type(kind, self.lanes)}", kind)

    def frozen(self) -> Register:
        """Returns some fixed number in the place of one that LLVM takes for undefined."""
        return self._emit(f"freeze {self}")

    def bits_as(self, kind: str, lanes: int | None = None) -> Register:
        lanes = self.lanes if lanes is None else lanes
        return self.builder.emit(f"bitcast {self} to {vector_type(kind, lanes)}", kind, lanes)

    def shuffle(self, lanes: Iterable[int], other: Operand = 0) -> Register:
        """Picks from this vector's lanes, followed by those of `other`."""
        picked = [f"i32 {lane}" for lane in lanes]
        mask = f"<{len(picked)} x i32> <{', '.join(picked)}>"
        instruction = f"shufflevector {self}, {self.like(other)}, {mask}"
        return self.builder.emit(instruction, self.kind, len(picked))

    def split(self, parts: int) -> list[Register]:
        lanes = self.lanes // parts
        return [self.shuffle(range(x, x + lanes)) for x in range(0, self.lanes, lanes)]

    def spread(self, lanes: int) -> Register:
        """Returns a scalar index in every lane, as int32."""
        return self.to(INT).bits_as(INT, 1).shuffle([0] * lanes)

    def first(self, count: int, lanes: int, rest: float = 0) -> Register:
        """Returns a vector of `lanes`: the first `count` of these, then `rest`."""
        if count == lanes == self.lanes:
            return self
        return self.shuffle((lane if lane < count else self.lanes for lane in range(lanes)), rest)


def joined(vectors: Sequence[Register]) -> Register:
    """Returns one vector of the lanes of 2ⁿ equally long ones."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = joined(vectors[: len(vectors) // 2]), joined(vectors[len(vectors) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def interleaved(vectors: Sequence[Register]) -> Register:
    """Returns the first lane of each of 2ⁿ vectors, then the second, and so on."""
    lanes = vectors[0].lanes
    return joined(vectors).shuffle(y * lanes + x for x in range(lanes) for y in range(len(vectors)))


def transposed(rows: Sequence[Register]) -> list[Register]:
    """Transposes n vectors of n lanes, by interleaving their halves log n times."""
    half = len(rows) // 2
    zips = [
        [x + side for x in range(first, first + half) for side in (0, 2 * half)]
        for first in (0, half)
    ]
    for _ in range(half.bit_length()):
        rows = [a.shuffle(lanes, b) for a, b in zip(rows[:half], rows[half:]) for lanes in zips]
    return list(rows)


Operand = Register | float
Index = Register | int  # Arithmetic on known indices is Python's own, and emits nothing.


def vector_type(kind: str, lanes: int) -> str:
    return f"<{lanes} x {kind}>" if lanes else kind


def literal(value: float, kind: str) -> str:
    """Formats a number. LLVM writes a float exactly as the bits of the equal double."""
    if kind not in _REALS:
        if math.isinf(value):  # The type's least or greatest.
            bound = 1 << int(kind[1:]) - 1
            value = -bound if value < 0 else bound - 1
        return str(int(value))
    if kind == FLOAT:
        (value,) = struct.unpack("f", struct.pack("f", value))
    return "0x" + struct.pack(">d", value).hex()
