"""SSA values, and what is known of them before the model runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkiln.ir.dims import Axis, Dim
from tensorkiln.ir.types import Array, Dims, Element, MaybeDim, Shape, Tensor, Type, format_shape

if TYPE_CHECKING:
    from tensorkiln.ir.block import Block
    from tensorkiln.ir.op import Op


class Declined(Exception):
    """A rule does not apply. The message, a clause, tells users why an op stays unconverted."""


class NotKnown(Declined):
    """A rank, size or constant was asked for that is known only at run time.

    Inference then gives an unranked type and a rule does not fire, so neither checks first.
    """


class Value:
    """An op's result or a block's argument. `case Value(Add(x, y))` matches its producer."""

    __slots__ = (
        "argument_of",
        "derived",
        "details",
        "dim_names",
        "index",
        "name",
        "op",
        "type",
        "users",
    )
    __match_args__ = ("op",)

    def __init__(self, type: Type, op: Op | None = None, index: int = 0) -> None:
        self.type, self.op, self.index = type, op, index
        self.argument_of: Block | None = None
        self.users: dict[Op, int] = {}  # How often each uses it. An op outside a block is no user.
        self.name = ""  # The tensor's name in the source, if it had one.
        self.details: Any = None  # What its file said of it that the IR does not model.
        self.dim_names: tuple[str | None, ...] = ()  # Of an input: one name means one size.
        self.derived: tuple[Type, Dims] | None = None  # `dims`, and the type that they are for.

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
        """Inserts `op`, which reads this value, right after it. Its users read `op` instead."""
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
        return self.type.element if isinstance(self.type, Tensor) else self.tensor.element

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.element.dtype

    @property
    def shape(self) -> Shape:
        shape = self.type.shape if isinstance(self.type, Tensor) else self.tensor.shape
        if shape is None:
            raise NotKnown("the rank of an operand is not known")
        return shape

    @property
    def dims(self) -> Dims:
        """Returns the shape, with a symbolic dimension for each dynamic one."""
        if self.derived is not None and self.derived[0] is self.type and self.derived[1]:
            return self.derived[1]
        if None not in (shape := self.shape):
            return shape  # type: ignore[return-value]
        self._derive_with_ancestors()
        assert self.derived is not None
        return self.derived[1]

    @property
    def is_origin(self) -> bool:
        """Returns whether one of its symbolic dimensions first appears here."""
        for size in self.derived[1] if self.derived else ():
            if isinstance(size, Dim) and size.origin and size.origin.value is self:
                return True
        return False

    def dims_or_unknown(self, rank: int) -> tuple[MaybeDim, ...]:
        """Returns `dims`, or for an unranked value that many unknown sizes."""
        return (None,) * rank if self.tensor.shape is None else self.dims

    @property
    def _is_derived(self) -> bool:
        return self.derived is not None and self.derived[0] is self.type

    def _derive_with_ancestors(self) -> None:
        """Derives producers first, so that deriving one value never recurses far."""
        pending = [self]
        while pending:
            value = pending[-1]
            inputs = value.op.inputs if value.op else ()
            if needed := [x for x in inputs if not x._is_derived and _may_have_symbols(x)]:
                pending += needed
            elif not pending.pop()._is_derived:
                value.derive_dims()

    def derive_dims(self, found: tuple[MaybeDim, ...] | None = None) -> bool:
        """Recomputes `dims` from what inference `found`. Returns whether they changed."""
        shape = self.type.shape or () if isinstance(self.type, Tensor) else ()
        if found is None:
            found = self._inferred_dims() if None in shape else ()
        dims: list[int | Dim] = []
        for axis, fixed in enumerate(shape):
            size = fixed if fixed is not None or len(found) != len(shape) else found[axis]
            if size is None or (isinstance(size, Dim) and not size.is_size):
                size = Dim.of(self, axis)
            elif isinstance(size, Dim) and size.origin is None:
                size.origin = Axis(self, axis)
            dims.append(size)
        before, self.derived = self.derived, (self.type, tuple(dims))
        return before is not None and before[1] != self.derived[1]

    def _inferred_dims(self) -> tuple[MaybeDim, ...]:
        if self.op is not None:
            return self.op.inferred_dims(self.index)
        arguments = self.argument_of.arguments if self.argument_of and self.dim_names else []
        first: dict[str | None, MaybeDim] = {None: None}
        for argument in arguments[: self.index + 1]:
            for axis, name in enumerate(argument.dim_names):
                if argument.shape[axis] is None:
                    first.setdefault(name, Dim.of(argument, axis))
        return tuple(map(first.get, self.dim_names))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        shape = self.shape
        if None in shape:
            raise NotKnown(f"it needs a static shape, not {format_shape(shape)}")
        return shape  # type: ignore[return-value]

    def dim(self, axis: int) -> int:
        size = self.shape[axis]
        if size is None:
            raise NotKnown(f"it needs a fixed size on axis {axis} of {format_shape(self.shape)}")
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


def _may_have_symbols(value: Value) -> bool:
    """Returns whether its shape is dynamic, or its elements may be sizes."""
    type = value.type
    if not isinstance(type, Tensor) or value.constant is not None:
        return False
    return type.element.is_integer or not type.is_static
