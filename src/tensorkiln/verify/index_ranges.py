"""Finds the tables that an input indexes, so that seeded indices can reach every row."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.func import CallLike, Func
from tensorkiln.ir import MALFORMED, Module, NotKnown, Op, Scalar, Symbol, Tensor, Value

# Ops go by name, so that verifying one dialect does not import the others.
_CASTS = "tf.Cast", "tfl.cast", "stablehlo.convert"
_READS_SHAPE = "Shape", "ShapeN", "Size", "Rank", "shape", "rank", "get_dimension_size"


def indexed_sizes(module: Module, input: Value) -> list[int]:
    """Returns the sizes of the axes that `input`'s elements index, largest first.

    It follows integers through any op, and floats until they are cast: Keras feeds token ids as
    float32. The sizes are guesses, which the caller tries on the source.
    """
    if not _may_hold_indices(input):
        return []
    symbols, sizes = module.symbols(), set()
    pending, seen = [input], {input}
    while pending:
        value = pending.pop()
        for op in value.users:
            with suppress(NotKnown, *MALFORMED):
                if size := _indexed_size(op, value):
                    sizes.add(size)
                    continue
            reached = set(filter(_may_hold_indices, _successors(op, value, symbols))) - seen
            seen |= reached
            pending += reached
    held = np.iinfo(input.dtype).max + 1 if input.element.is_integer else 2**24
    return sorted({min(size, held) for size in sizes}, reverse=True)


def _may_hold_indices(value: Value) -> bool:
    match value.type:
        case Tensor(_, Scalar() as element):
            return element.is_integer or element.is_float
    return False


def _indexed_size(op: Any, value: Value) -> int | None:
    """Returns the size of the axis that `op` indexes with `value`, if it does."""
    names = "indices", "ids", "start_indices"
    if not any(getattr(op, name, None) is value for name in names):
        return None
    shape: list[int | None]
    match op.name:
        case "tf.GatherV2":
            shape = [op.params.shape[op.axis.item]]
        case "tf.Gather" | "tfl.gather":
            shape = [op.params.shape[getattr(op, "axis", 0)]]
        case "tf.ResourceGather":
            shape = [op.held.shape[op.batch_dims]]
        case "tfl.embedding_lookup":
            shape = [op.table.shape[0]]
        case "tf.GatherNd" | "tfl.gather_nd":
            shape = op.params.shape[: value.dim(-1)]
        case "tf.ResourceGatherNd":
            shape = op.held.shape[: value.dim(-1)]
        case "stablehlo.gather" | "stablehlo.dynamic_gather":
            shape = [op.operand.shape[axis] for axis in op.dimension_numbers.start_index_map]
        case "tf.OneHot" | "tfl.one_hot":
            shape = [op.depth.item]
        case _:
            return None
    return min((size for size in shape if size and size > 0), default=None)


def _successors(op: Op, value: Value, symbols: dict[str, Op]) -> Iterator[Value]:
    """Yields the values that may carry `value`'s elements on from its user `op`."""
    places = [place for place, operand in enumerate(op.operands) if operand is value]
    if isinstance(op, CallLike | common.Loop):
        callees = (symbols.get(x) for x in op.attributes.values() if isinstance(x, Symbol))
        for region in [*op.regions, *(x.body for x in callees if isinstance(x, Func))]:
            arguments = region.arguments if region.blocks else []
            yield from (arguments[place] for place in places if place < len(arguments))
        yield from (result for result in op.results if result.element.is_integer)
    elif op.name in _CASTS:
        yield from (x for x in op.results if x.element.is_integer or value.element.is_float)
    elif op.name.rpartition(".")[2] not in _READS_SHAPE:
        is_copy = op.symbolic and not isinstance(op, common.Elementwise)
        if value.element.is_integer or is_copy:
            yield from (x for x in op.results if x.tensor.element is value.element)
