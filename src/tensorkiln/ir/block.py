"""Blocks hold ops in order; regions hold blocks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from tensorkiln.ir.types import Type
from tensorkiln.ir.value import Value

if TYPE_CHECKING:
    from tensorkiln.ir.op import Op

SomeOp = TypeVar("SomeOp", bound="Op")

MAX_NESTING = 64  # Of regions and calls. Code may recurse over nesting, never over graph depth.


class Block:
    """A doubly linked list, so that inserting and erasing take constant time."""

    __slots__ = ("_ops", "arguments", "first", "last", "region")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments: list[Value] = []
        self.first: Op | None = None
        self.last: Op | None = None
        self.region: Region | None = None
        self._ops: list[Op] | None = None  # In order, until the next edit.
        for type in argument_types:
            self.add_argument(type)

    def add_argument(self, type: Type) -> Value:
        argument = Value(type, None, len(self.arguments))
        argument.argument_of = self
        self.arguments.append(argument)
        return argument

    def erase_argument(self, index: int) -> None:
        assert not self.arguments[index].users
        del self.arguments[index]
        for position, argument in enumerate(self.arguments):
            argument.index = position

    @property
    def owner(self) -> Op | None:
        return None if self.region is None else self.region.owner

    @property
    def terminator(self) -> Op:
        if self.last is None:
            raise ValueError("a block is empty")
        return self.last

    def __iter__(self) -> Iterator[Op]:
        """Yields from a snapshot, so the loop may edit the block. It skips ops that have left."""
        return (op for op in self._snapshot() if op.block is self)

    def _snapshot(self) -> list[Op]:
        if self._ops is None:
            self._ops, op = [], self.first
            while op is not None:
                self._ops.append(op)
                op = op.next
        return self._ops

    def append(self, op: SomeOp) -> SomeOp:
        self.insert([op], before=None)
        return op

    def insert(self, ops: Iterable[Op], before: Op | None, loc: str = "") -> list[Op]:
        """Links `ops`, each after those of its producers that are in no block yet.

        So a whole new expression goes in with one call. Ops without a location take their
        user's, or `loc`. Returns all that was linked, in order.
        """
        linked: list[Op] = []
        stack = [(op, loc, False) for op in ops][::-1]
        while stack:
            op, inherited, ready = stack.pop()
            if op.block is not None:
                continue
            if ready:
                self._link(op, before)
                linked.append(op)
                continue
            op.loc = op.loc or inherited
            stack.append((op, "", True))
            for operand in reversed(op.operands):
                if operand is not None and operand.op is not None and operand.op.block is None:
                    stack.append((operand.op, op.loc, False))
        return linked

    def _link(self, op: Op, before: Op | None) -> None:
        after = self.last if before is None else before.previous
        op.block, op.previous, op.next, self._ops = self, after, before, None
        if after is None:
            self.first = op
        else:
            after.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        op.count_uses(+1)

    def unlink(self, op: Op) -> None:
        """Detaches `op` and its regions, so that it can be inserted elsewhere."""
        if op.previous is None:
            self.first = op.next
        else:
            op.previous.next = op.next
        if op.next is None:
            self.last = op.previous
        else:
            op.next.previous = op.previous
        op.count_uses(-1)
        op.block = op.previous = op.next = self._ops = None


class Region:
    """The body of an op. Ours have one block; others exist so that any MLIR text can be held."""

    __slots__ = ("blocks", "owner")

    def __init__(self, *blocks: Block) -> None:
        self.blocks: list[Block] = []
        self.owner: Op | None = None
        for block in blocks:
            self.add(block)

    def add(self, block: Block) -> Block:
        block.region = self
        self.blocks.append(block)
        return block

    @property
    def block(self) -> Block:
        return self.blocks[0]

    @property
    def arguments(self) -> list[Value]:
        return self.block.arguments

    @property
    def yielded(self) -> list[Value]:
        return self.block.terminator.inputs

    def walk(self) -> Iterator[Op]:
        for block in self.blocks:
            for op in block._snapshot():
                if op.block is block:
                    yield op
                    if op.regions:
                        for region in op.regions:
                            yield from region.walk()

    def captures(self) -> list[Value]:
        """Returns the outer values that its ops use, in order of first use."""
        ops = list(self.walk())
        inside = {*self.blocks, *(b for op in ops for r in op.regions for b in r.blocks)}
        return list(dict.fromkeys(x for op in ops for x in op.inputs if x.block not in inside))

    def clone(self, mapping: dict[Value, Value] | None = None) -> Region:
        """Returns a copy. `mapping` substitutes outer values, and gains every copied value."""
        mapping = {} if mapping is None else mapping
        copies = [Block(argument.type for argument in block.arguments) for block in self.blocks]
        for block, copy in zip(self.blocks, copies):
            for old, new in zip(block.arguments, copy.arguments):
                new.name, new.details, mapping[old] = old.name, old.details, new
                new.dim_names = old.dim_names
            for op in block:
                copy._link(op.clone(mapping), None)
        return Region(*copies)
