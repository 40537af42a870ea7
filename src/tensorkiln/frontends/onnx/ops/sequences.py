"""Sequences and optionals. They exist only during conversion, as lists and as None."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.frontends.onnx.node import (
    Item,
    Maybe,
    Node,
    Subgraph,
    sizes_of,
    translates,
)
from tensorkiln.frontends.onnx.ops.layout import split_by
from tensorkiln.ir import (
    I64,
    Declined,
)

MAX_LENGTH = 10_000


def _position(items: list[Expr], position: Expr, spare: int = 0) -> int:
    index: int = position.value.item
    if not -len(items) <= index < len(items) + spare:
        raise ValueError(f"position {index} is outside a sequence of {len(items)}")
    return index + len(items) * (index < 0)


translates("SequenceEmpty")(lambda *, dtype=1: [])
translates("SequenceConstruct")(lambda *items: list(items))
translates("SequenceLength")(lambda items: b.tensor(len(items), I64))
translates("SequenceAt")(lambda items, position: items[_position(items, position)])
translates("Optional", "OptionalGetElement")(lambda item: item)
translates("OptionalHasElement")(lambda item=None: b.tensor(item is not None))


@translates("SequenceInsert")
def insert(items: list[Expr], x: Expr, position: Maybe = None) -> list[Expr]:
    if len(items) >= MAX_LENGTH:
        raise Declined(f"a sequence may have at most {MAX_LENGTH:,} items")
    index = len(items) if position is None else _position(items, position, spare=1)
    return [*items[:index], x, *items[index:]]


@translates("SequenceErase")
def erase(items: list[Expr], position: Maybe = None) -> list[Expr]:
    index = len(items) - 1 if position is None else _position(items, position)
    return items[:index] + items[index + 1 :]


@translates("SplitToSequence")
def split_to_sequence(
    x: Expr, split: Maybe = None, *, axis: int = 0, keepdims: int = 1
) -> list[Expr]:
    axis = positive_axis(axis, x.rank)
    if split is not None and split.rank:
        return split_by(x, sizes_of(split), axis)
    size, each = x.value.dim(axis), 1 if split is None else split.value.item
    if size // each > MAX_LENGTH:
        raise Declined(f"a sequence may have at most {MAX_LENGTH:,} items")
    if split is None and not keepdims:
        return b.unstack(x, axis)
    return split_by(x, [min(each, size - start) for start in range(0, size, each)], axis)


@translates("ConcatFromSequence")
def concat_from_sequence(items: list[Expr], *, axis: int, new_axis: int = 0) -> Expr:
    return b.stack(items, axis) if new_axis else b.concat(items, axis)


@translates("SequenceMap")
def sequence_map(
    items: list[Expr], *others: Item, body: Subgraph, node: Node
) -> tuple[list[Expr], ...]:
    columns = [x if isinstance(x, list) else [x] * len(items) for x in (items, *others)]
    results = [body(node.block, arguments) for arguments in zip(*columns, strict=True)]
    return tuple([each[n] for each in results] for n in range(len(node.used)))
