"""SSA values, and what is known of them before the model runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkiln.ir.types import Array, Element, Shape, Tensor, Type, spell_shape

if TYPE_CHECKING:
    from tensorkiln.ir.block import Block
    from tensorkiln.ir.op import Op


class Declined(Exception):
    """A rule does not apply. The message, a clause, tells users why an op stays unconverted."""


class NotKnown(Declined):
    """A rank, size or constant was asked for that only the running model has.

    Inference then gives an unranked type and a rule does not fire, so neither checks first.
    """


class Value:
    """An op's result or a block's argument. `case Value(Add(x, y))` matches its producer."""

    __slots__ = ("argument_of", "details", "index", "name", "op", "type", "users")
    __match_args__ = ("op",)

    def __init__(self, type: Type, op: Op | None = None, index: int = 0) -> None:
        self.type, self.op, self.index = type, op, index
        self.argument_of: Block | None = None
        self.users: dict[Op, int] = {}  # How often each uses it. An op outside a block is no user.
        self.name = ""  # The tensor's name in the source, if it had one.
        self.details: Any = None  # What its file said of it that the IR does not model.

    @property
    def block(self) -> Block | None:
        return self.argument_of if self.op is None else self.op.block

    @property
    def used_once(self) -> bool:
        return len(self.users) == 1 and next(iter(self.users.values())) == 1

    def replace_uses(self, replacement: Value) -> None:
        for user in list(self.users):
            user.replace_operand(self, replacement)

    def pass_through(self, op: Op) -> None:
        """Insert `op`, which reads this value, right after it. Its users read `op` instead."""
        block, users = self.block, list(self.users)
        assert block is not None
        block.insert([op], block.first if self.op is None else self.op.next)
        for user in users:
            user.replace_operand(self, op.results[0])

    @property
    def tensor(self) -> Tensor:
        if not isinstance(self.type, Tensor):
            raise NotKnown(f"{self.type} is not a tensor")
        return self.type

    @property
    def element(self) -> Element:
        return self.tensor.element

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.element.dtype

    @property
    def shape(self) -> Shape:
        shape = self.tensor.shape
        if shape is None:
            raise NotKnown("the rank of an operand is not known")
        return shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        shape = self.shape
        if None in shape:
            raise NotKnown(f"it needs a static shape, not {spell_shape(shape)}")
        return shape  # type: ignore[return-value]

    def dim(self, axis: int) -> int:
        size = self.shape[axis]
        if size is None:
            raise NotKnown(f"it needs a fixed size on axis {axis} of {spell_shape(self.shape)}")
        return size

    @property
    def constant(self) -> Array | None:
        return None if self.op is None else self.op.constant

    @property
    def array(self) -> Array:
        array = self.constant
        if array is None:
            raise NotKnown("it needs a constant where the model computes a value")
        return array

    @property
    def ints(self) -> tuple[int, ...]:
        if self.array.size and self.array.dtype.kind not in "iub":
            raise NotKnown("its axes or sizes are not integers")
        return tuple(self.array.ravel().tolist())

    @property
    def item(self) -> Any:
        return self.array.item()

    def __repr__(self) -> str:
        origin = f"argument {self.index}" if self.op is None else self.op.name
        return f"<{origin}: {self.type}>"
