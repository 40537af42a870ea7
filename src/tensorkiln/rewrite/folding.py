"""Replaces ops by constants, where their values are known and small enough to store."""

from __future__ import annotations

import numpy as np

from tensorkiln.ir import (
    MALFORMED,
    MAX_CLAIMED,
    Array,
    Dim,
    NotKnown,
    Op,
    Scalar,
    Tensor,
    Value,
    const,
    entries,
    has_entries,
)

# A fold may make this many elements more than it consumes. Past that the op stays in the graph,
# so a few bytes of Fill or Tile cannot claim gigabytes of memory or of file.
MAX_GROWTH = 1 << 18


def fold(op: Op) -> list[Value] | None:
    """Returns constants for all of `op`'s results, or None."""
    if not (op.foldable and op.pure and op.results) or op.regions:
        return None
    for operand in op.operands:
        if operand and operand.constant is None:
            is_shape = op.symbolic and all(map(has_entries, op.results))
            arrays = _known_entries(op) if is_shape else None
            break
    else:
        arrays = _compute(op)
    if arrays is None:
        return None
    return [const(array, result.element) for array, result in zip(arrays, op.results)]


def _compute(op: Op) -> list[Array] | None:
    for value in (*op.inputs, *op.results):
        # Quantized values are left alone: their scales are part of the model's design.
        if not (isinstance(value.type, Tensor) and isinstance(value.element, Scalar)):
            return None
    made = sum(result.tensor.size or 0 for result in op.results)
    sizes = [operand.array.size for operand in op.inputs]
    # The second bound ends a chain of folds that each double a constant.
    if made > min(sum(sizes) + MAX_GROWTH, max([MAX_CLAIMED, *sizes])):
        return None
    try:
        with np.errstate(all="ignore"):
            return op.execute(None, [x and x.array for x in op.operands])
    except (NotImplementedError, NotKnown):
        return None
    except MALFORMED as error:
        if op.parent is not None and not op.parent.is_isolated:
            return None  # In a branch or loop that may never run.
        raise op.error(str(error)) from error


def _known_entries(op: Op) -> list[Array] | None:
    arrays = []
    for result in op.results:
        found = entries(result)
        if any(isinstance(entry, Dim) for entry in found):
            return None
        arrays.append(np.array(found, result.dtype).reshape(result.static_shape))
    return arrays
