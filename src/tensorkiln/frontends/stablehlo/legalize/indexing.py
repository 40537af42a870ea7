"""Reads and writes at many computed positions.

A gather or scatter of any form becomes one along a single axis: the axes that it indexes are
merged, and each element of each window gets its place in them. A label follows each axis of
the windows through that: ("index", i) for axis i of the indices, ("window", i) for axis i of
the operand.
"""

from __future__ import annotations

from functools import reduce

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import differs
from tensorkiln.frontends.stablehlo.legalize.arrays import sliced
from tensorkiln.frontends.stablehlo.legalize.broadcasts import (
    broadcast,
    compact_of_full_rank,
    sizes_of,
    with_unit_axes,
)
from tensorkiln.frontends.stablehlo.legalize.elementwise import formula_for
from tensorkiln.frontends.stablehlo.legalize.guards import clamped
from tensorkiln.frontends.stablehlo.legalize.windows import updated, window_at, window_sizes
from tensorkiln.ir import BOOL, I32, Op, Value
from tensorkiln.ir.dimension_numbers import GatherDimensions
from tensorkiln.rewrite import require, rule

Label = tuple[str, int]

_SEGMENT_OPS: dict[type[Op] | None, type[Op]] = {
    **dict.fromkeys((hlo.Add, hlo.Subtract), tf.UnsortedSegmentSum),
    hlo.Multiply: tf.UnsortedSegmentProd,
    **dict.fromkeys((hlo.Maximum, hlo.Or), tf.UnsortedSegmentMax),
    **dict.fromkeys((hlo.Minimum, hlo.And), tf.UnsortedSegmentMin),
}


def _columns(indices: Value, numbers: GatherDimensions) -> dict[int, Expr]:
    """Returns the starts along each axis of the operand that is indexed."""
    x, axis = Expr(indices), numbers.index_vector_dim
    if axis == x.rank:
        columns = [x]
    else:
        columns = [b.squeeze(x, axis)] if x.shape[axis] == 1 else b.unstack(x, axis)
    require(columns, "it has no indices")
    return dict(zip(numbers.start_index_map, columns))


def _pairing(numbers: GatherDimensions) -> dict[int, int]:
    """Maps each batch axis of the operand to its axis in a column of the indices."""
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims)
    return {axis: paired - (paired > numbers.index_vector_dim) for axis, paired in pairs}


def _labels(numbers: GatherDimensions, index_rank: int, rank: int) -> list[Label]:
    """Labels the axes of a gather's result, or of a scatter's updates."""
    labels = [("index", axis) for axis in range(index_rank)]
    for axis, place in zip(hlo.window_axes(numbers, rank), numbers.offset_dims):
        labels.insert(place, ("window", axis))
    return labels


def _places(x: Expr, starts: dict[int, Expr], window: dict[int, Size]) -> Expr:
    """Returns flat positions in the axes `starts` of x, with a last axis for each of `window`."""
    terms, stride = [], b.product([])
    for axis in sorted(starts, reverse=True):
        rank = starts[axis].rank
        place = with_unit_axes(starts[axis], range(rank, rank + len(window)))
        if axis in window and differs(window[axis], 1):
            after = sum(other > axis for other in window)
            place = place + with_unit_axes(b.arange(window[axis]), range(1, after + 1))
        terms.append(place * stride if differs(stride, 1) else place)
        stride = b.product([stride, x.size(axis)])
    return reduce(Expr.__add__, terms)


@rule
def gather_before_broadcast(op: hlo.Gathering) -> Value | None:
    """gather(x, broadcast(i))  ->  broadcast(gather(x, i))"""
    whole, numbers = op.start_indices, op.dimension_numbers
    if not isinstance(whole.op, tf.BroadcastTo) or numbers.operand_batching_dims:
        return None
    least, vector_axis = compact_of_full_rank(whole), numbers.index_vector_dim
    require((*least.shape, 1)[vector_axis] == len(numbers.start_index_map), "an index repeats")
    counts = [size for axis, size in enumerate(sizes_of(whole)) if axis != vector_axis]
    sizes = {"index": counts, "window": window_sizes(op)}
    labels = _labels(numbers, len(counts), op.operand.rank)
    picked = Expr(op.replace(start_indices=least.value).result)
    return broadcast(picked, b.vector(sizes[kind][axis] for kind, axis in labels)).value


@rule
def lower_gather(op: hlo.Gathering) -> Value:
    """gather(x, i)  ->  gather(x with its indexed axes merged, clamped places) along that axis"""
    x, numbers, sizes = Expr(op.operand), op.dimension_numbers, window_sizes(op)
    starts, pairing = _columns(op.start_indices, numbers), _pairing(numbers)
    rest = hlo.others(x.rank, list(starts), list(pairing))
    x = sliced(x, [slice(0, n if axis in rest else None, 1) for axis, n in enumerate(sizes)])

    indexed, index_rank = sorted(starts), next(iter(starts.values())).rank
    starts = {i: b.tensor(clamped(starts[i], x.size(i) - sizes[i])) for i in indexed}
    window = {axis: sizes[axis] for axis in indexed if axis not in numbers.collapsed_slice_dims}
    unpaired = hlo.others(index_rank, list(pairing.values()))
    places = _places(x, starts, window)
    places = b.transpose(places, [*pairing.values(), *unpaired, *range(index_rank, places.rank)])

    before = [axis for axis in rest if axis < indexed[0]]
    after = rest[len(before) :]
    table, axis = b.transpose(x, [*pairing, *before, *indexed, *after]), len(pairing) + len(before)
    if len(indexed) > 1:
        merged = b.product(map(x.size, indexed))
        table = b.reshape(table, [*map(x.size, [*pairing, *before]), merged, *map(x.size, after)])
    picked = b.gather(table, places, axis, len(pairing))

    found = [("index", i) for i in pairing.values()] + [("window", i) for i in before]
    found += [("index", i) for i in unpaired] + [("window", i) for i in (*window, *after)]
    wanted = _labels(numbers, index_rank, x.rank)
    if collapsed := [place for place, label in enumerate(found) if label not in wanted]:
        picked, found = b.squeeze(picked, *collapsed), [x for x in found if x in wanted]
    return b.transpose(picked, map(found.index, wanted)).value


@rule
def lower_scatter(op: hlo.Scatter) -> Value:
    """scatter(x, i, u)  ->  f(x, the updates combined for each place), or one update of a slice"""
    require(len(op.values) == 3, "it writes several tensors at once")
    overwrites = op.body.yielded == op.body.arguments[1:]
    require(
        overwrites or op.combiner in _SEGMENT_OPS,
        "its body is not an assignment, sum, product, maximum or minimum",
    )
    x, updates, numbers = Expr(op.values[0]), Expr(op.values[2]), op.as_gather
    sizes, columns = op.window(updates.sizes), _columns(op.values[1], numbers)
    fits = reduce(
        Expr.__and__,
        (_is_within(column, x.size(axis) - sizes[axis]) for axis, column in columns.items()),
    )
    starts = {axis: b.cast(column, I32) for axis, column in columns.items()}
    if fits.value.tensor.size != 1 or numbers.operand_batching_dims:
        return _scatter_rows(op, starts, fits).value

    corner: list[Size] = [b.reshape(starts[i], []) if i in starts else 0 for i in range(x.rank)]
    new = b.reshape(updates, sizes)
    if op.combiner is not None:
        new = formula_for(op.combiner, x)(window_at(x, corner, sizes), new)
    return b.where(b.reshape(fits, []), updated(x, new, corner), x).value


def _is_within(index: Expr, greatest: Size) -> Expr:
    index = index if index.dtype.itemsize >= 4 else b.cast(index, I32)
    return (index >= 0) & (index <= b.cast(greatest, index.element))


def _scatter_rows(op: hlo.Scatter, starts: dict[int, Expr], fits: Expr) -> Expr:
    """Scatters rows, made of the axes that every window covers whole and indexed by the rest."""
    x, updates, numbers = Expr(op.values[0]), Expr(op.values[2]), op.as_gather
    sizes, index_rank = op.window(updates.sizes), fits.rank
    for axis, paired in _pairing(numbers).items():
        starts[axis] = with_unit_axes(b.arange(x.size(axis)), hlo.others(index_rank, [paired]))
    spanned = hlo.window_axes(numbers, x.rank)
    row = [i for i in spanned if i not in starts and not differs(sizes[i], x.shape[i] or -1)]
    outer = hlo.others(x.rank, row)
    window = {axis: sizes[axis] for axis in spanned if axis in outer}
    places = _places(x, {axis: starts.get(axis, b.tensor(0)) for axis in outer}, window)
    kept = with_unit_axes(fits, range(index_rank, index_rank + len(window)))
    ids = b.reshape(b.where(kept, places, -1), [-1])  # A negative id is in no segment.

    labels = _labels(numbers, index_rank, x.rank)
    order = [("index", i) for i in range(index_rank)] + [("window", i) for i in (*window, *row)]
    count, width = (b.product(map(x.size, axes)) for axes in (outer, row))
    news = b.reshape(b.transpose(updates, map(labels.index, order)), [ids.size(0), width])
    ordered = b.transpose(x, outer + row)
    olds = b.reshape(ordered, [count, width])

    last = b.op(tf.UnsortedSegmentMax, b.arange(ids.size(0)), ids, count)
    if op.combiner is None:
        rows = b.gather(news, b.maximum(last, 0))
    else:
        numeric = b.cast(news, I32) if x.element is BOOL else news
        totals = b.op(_SEGMENT_OPS[op.combiner], numeric, ids, count)
        rows = formula_for(op.combiner, x)(olds, b.cast(totals, x.element))
    if op.combiner not in (hlo.Add, hlo.Subtract, hlo.Multiply):
        rows = b.where(b.expand_dims(last >= 0, 1), rows, olds)
    return b.transpose(b.reshape(rows, ordered.sizes), map((outer + row).index, range(x.rank)))
