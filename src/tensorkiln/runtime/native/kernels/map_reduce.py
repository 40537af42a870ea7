"""The kernel that visits every element: copies, elementwise functions, reductions and pools."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register
from tensorkiln.runtime.native.views import Length, Size, View, capacity_of, merged_axes, parts_in

TASK_ELEMENTS = 4096


class Combiner(NamedTuple):
    function: Callable[[Register, Register], Register]
    identity: float


SUM = Combiner(Register.__add__, 0)
MAX = Combiner(Register.max, -math.inf)
MIN = Combiner(Register.min, math.inf)


def map_reduce(
    plan: Plan,
    source: View,
    epilogue: Epilogue,
    combiner: Combiner = SUM,
    reduced: Sequence[Size] = (),
) -> None:
    """Emits a map or reduction. `source` has the result's axes, then any that are reduced.

    `reduced` has the sizes of those, if any of them is dynamic.
    """
    source, epilogue = epilogue.parted(source, 0, len(epilogue.shape))
    rank = len(epilogue.shape)
    sizes = merged_axes([source, *epilogue.views], 0, rank)
    if not any(isinstance(size, Length) for size in reduced):
        reduced = merged_axes([source.with_sizes(())], rank, len(source.shape))
    combined = [*map(capacity_of, reduced)]
    source = source.reshape(*sizes, *combined)
    epilogue = epilogue.rearranged(lambda view: view.reshape(*sizes))
    inner, terms = sizes[-1], math.prod(combined)
    is_horizontal = source.strides[-1] == 1 and combined[-1] > min(inner, plan.target.lanes)
    if is_horizontal:
        lanes = 1
    else:
        source = source.moveaxis(len(sizes) - 1, -1)
        # Several registers at a time hide latency, and narrow in fewer instructions.
        lanes = lanes_for(inner, plan.target.lanes * 4 if terms > 1 else plan.target.tile_width)
    *outer, row = epilogue.sizes
    most = TASK_ELEMENTS if isinstance(row, int) else min(TASK_ELEMENTS, inner // 16)
    block = min(inner, lanes * max(1, most // (lanes * terms)))
    blocks, cycles = math.ceil(inner / block), math.prod(sizes) * (terms + len(epilogue.views)) / 6
    with plan.kernel([*outer, parts_in(row, block)], cycles) as b:
        for *indices, which in b.tasks():
            for size in b.cases(which, inner // block, blocks, block, inner % block):
                for start, count in b.chunks(size, lanes):
                    column = which * block + start
                    if is_horizontal:
                        value = along(b, b.at(source, *indices, column), reduced, combiner)
                    else:
                        cursor = b.at(source, *indices).along(column)
                        value = _across(
                            b, cursor, reduced, combiner, lanes_for(count, lanes), count
                        )
                    cursors = [b.at(view, *indices, column) for view in epilogue.views]
                    epilogue.finish(value, cursors, count)


def lanes_for(size: int, most: int) -> int:
    return min(most, 1 << (size - 1).bit_length())


def summed_as(view: View) -> str:
    return view.kind if view.is_plain_integer else FLOAT


def _across(
    b: Builder, first: Cursor, sizes: Sequence[Size], combiner: Combiner, lanes: int, count: int
) -> Register:
    """Reduces with one result in each lane."""
    if sizes == [1]:
        return first.load(lanes, count)
    strides, kind = first.view.strides[-1 - len(sizes) : -1], summed_as(first.view)

    def step(indices: list[Index], totals: list[Register]) -> list[Register]:
        term = (first + offset(indices, strides)).load(lanes, count)
        return [combiner.function(totals[0], term.to(kind))]

    return b.fold([*map(b.size, sizes)], [b.splat(combiner.identity, kind, lanes)], step)[0]


def along(
    b: Builder,
    first: Cursor,
    sizes: Sequence[Size],
    combiner: Combiner,
    term: Callable[[Register], Register] = lambda x: x,
) -> Register:
    """Reduces `term` of each value with all lanes on one result, and then folds them in halves."""
    *outer, inner = sizes
    lanes, kind = lanes_for(capacity_of(inner), b.target.lanes * 4), summed_as(first.view)
    whole, rest = divmod(capacity_of(inner), lanes)
    length, chunks = b.size(inner), b.size(parts_in(inner, lanes))
    chunks = chunks.min(whole) if whole and isinstance(chunks, Register) else whole

    def add(totals: list[Register], row: Cursor, start: Index, count: int) -> list[Register]:
        terms = term(row.along(start).load(lanes, count).to(kind))
        terms = terms.first(count, lanes, combiner.identity)
        if isinstance(length, Register):
            terms = (b.iota(lanes) < (length - start).spread(lanes)).select(
                terms, combiner.identity
            )
        return [combiner.function(totals[0], terms)]

    def add_row(indices: list[Index], totals: list[Register]) -> list[Register]:
        row = first + offset(indices, first.view.strides[-len(sizes) :])
        totals = b.fold([chunks], totals, lambda i, sums: add(sums, row, i[0] * lanes, lanes))
        return add(totals, row, whole * lanes, rest) if rest else totals

    (total,) = b.fold([*map(b.size, outer)], [b.splat(combiner.identity, kind, lanes)], add_row)
    return folded(total, combiner)


def folded(vector: Register, combiner: Combiner) -> Register:
    """Combines the lanes into one."""
    while vector.lanes > 1:
        vector = combiner.function(*vector.split(2))
    return vector


def cumulate(plan: Plan, source: View, result: View, *, is_exclusive: bool) -> None:
    """Emits the running sums along the last axis but one."""
    *outer, steps, _ = result.sizes
    columns = result.shape[-1]
    lanes = lanes_for(columns, plan.target.lanes)

    def scan(b: Builder, index: list[Index], column: Index, count: int) -> None:
        def step(row: list[Index], totals: list[Register]) -> list[Register]:
            total = totals[0] + b.at(source, *index, *row, column).load(lanes, count)
            b.at(result, *index, *row, column).store(totals[0] if is_exclusive else total, count)
            return [total]

        b.fold([b.size(steps)], [b.splat(0, result.kind, lanes)], step)

    with plan.kernel(outer, result.array.size / lanes) as b:
        for index in b.tasks():
            for column, count in b.chunks(columns, lanes):
                scan(b, index, column, count)
