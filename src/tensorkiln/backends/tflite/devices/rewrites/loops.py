"""Loops of a fixed length become straight code.

The counter is then a constant in each iteration. So what one read with a gather is a slice, and
what they wrote with dynamic updates is one concatenation.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.backends.tflite.devices.rewrites.building import concat, cut_axis
from tensorkiln.dialects import tfl
from tensorkiln.dialects.quant import RANGE_GROUP
from tensorkiln.ir import Region, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.rewrite.folding import fold

MAX_UNROLLED_OPS = 20_000


@rule
def unroll_loops(op: tfl.While) -> list[Value]:
    """while cond(x): x = body(x)  ->  body(body(… x)), if constants decide `cond` each time"""
    inside = [inner for region in op.regions for inner in region.walk()]
    require(op.is_pure and not any(inner.regions for inner in inside), "it has effects or branches")
    name = f"{op.loc}#{list(op.block or ()).index(op)}"
    carried, iterations = op.initial, 0
    while _copy(op.cond, carried, name)[0].item:
        iterations += 1
        require(iterations * len(inside) <= MAX_UNROLLED_OPS, "it runs too often")
        carried = _copy(op.body, carried, name)
    return carried


def _copy(region: Region, arguments: Sequence[Value], name: str) -> list[Value]:
    """Clones the region's ops, folds those with constant operands, and returns what it yields."""
    mapping = dict(zip(region.arguments, arguments))
    for place, op in enumerate(list(region.block)[:-1]):
        copy = op.clone(mapping)
        if copy.inputs:
            # A few samples show one iteration only part of its range, so all share theirs.
            copy.attributes.setdefault(RANGE_GROUP, f"{name}#{place}")
        copy.refine()
        for result in copy.results:
            result.name = ""
        mapping.update(zip(op.results, fold(copy) or ()))
    return [mapping.get(value, value) for value in region.yielded]


@rule
def join_updates(op: tfl.DynamicUpdateSlice) -> Value:
    """update(update(x, a, [0, 0]), b, [1, 0])  ->  concat(a, b, x[2:])"""
    is_last = not all(_continues(user, op.result) for user in op.result.users)
    require(is_last or not op.result.users, "a later update takes this one along")
    shape = op.result.static_shape
    axis = _updated_axis(op)
    written: list[tuple[Value, int] | None] = [None] * shape[axis]  # From what, and from where.
    base = op.result
    while isinstance(update := base.op, tfl.DynamicUpdateSlice) and _updated_axis(update) == axis:
        size = update.update.dim(axis)
        start = min(max(update.start.ints[axis], 0), shape[axis] - size)
        for place in range(size):
            written[start + place] = written[start + place] or (update.update, place)
        base = update.operand
    runs: list[tuple[Value, int, int]] = []
    for place, found in enumerate(written):
        source, start = found or (base, place)
        if runs and runs[-1][0] is source and sum(runs[-1][1:]) == start:
            runs[-1] = source, runs[-1][1], runs[-1][2] + 1
        else:
            runs.append((source, start, 1))
    return concat([cut_axis(source, axis, start, size) for source, start, size in runs], axis)


def _updated_axis(op: tfl.DynamicUpdateSlice) -> int:
    sizes = zip(op.update.static_shape, op.operand.static_shape)
    partial = [axis for axis, (size, whole) in enumerate(sizes) if size != whole]
    require(len(partial) <= 1 and op.result.rank, "it writes a part of several axes")
    return partial[0] if partial else 0


def _continues(user: object, value: Value) -> bool:
    return isinstance(user, tfl.DynamicUpdateSlice) and user.operand is value
