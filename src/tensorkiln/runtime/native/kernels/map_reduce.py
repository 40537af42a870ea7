"""The kernel that visits every element: copies, elementwise functions, reductions and pools."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tensorkiln.runtime.native.builder import Builder, Cursor, offset, unravel
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register
from tensorkiln.runtime.native.views import Margin, View, merged_axes

TASK_ELEMENTS = 4096


class Combiner(NamedTuple):
    function: Callable[[Register, Register], Register]
    identity: float


SUM = Combiner(Register.__add__, 0)
MAX = Combiner(Register.max, -math.inf)
MIN = Combiner(Register.min, math.inf)


def map_reduce(plan: Plan, source: View, epilogue: Epilogue, combiner: Combiner = SUM) -> None:
    """Emits a map or reduction. `source` has the result's axes, then any reduced in floats."""
    rank = len(epilogue.shape)
    sizes = merged_axes([source, *epilogue.views], 0, rank)
    combined = merged_axes([source], rank, len(source.shape))
    source = source.reshape(*sizes, *combined)
    epilogue = epilogue.rearranged(lambda view: view.reshape(*sizes))
    *outer, inner = sizes
    terms = math.prod(combined)
    is_horizontal = source.strides[-1] == 1 and combined[-1] > min(inner, plan.target.lanes)
    if is_horizontal:
        lanes = 1
    else:
        source = source.moveaxis(len(outer), -1)
        # Several registers at a time hide latency, and narrow in fewer instructions.
        lanes = lanes_for(inner, plan.target.lanes * 4 if terms > 1 else plan.target.tile_width)
    block = min(inner, lanes * max(1, TASK_ELEMENTS // (lanes * terms)))
    blocks = math.ceil(inner / block)
    tasks = math.prod(outer) * blocks
    with plan.kernel(tasks, math.prod(sizes) * (terms + len(epilogue.views)) / 6) as b:
        for task in b.tasks():
            *indices, which = unravel(task, [*outer, blocks])
            for size in b.cases(which, inner // block, blocks, block, inner % block):
                for start, count in b.chunks(size, lanes):
                    column = which * block + start
                    if is_horizontal:
                        value = along(b, b.at(source, *indices, column), combined, combiner)
                    else:
                        cursor = b.at(source, *indices).along(column)
                        value = _across(
                            b, cursor, combined, combiner, lanes_for(count, lanes), count
                        )
                    cursors = [b.at(view, *indices, column) for view in epilogue.views]
                    epilogue.finish(value, cursors, count)


def lanes_for(size: int, most: int) -> int:
    return min(most, 1 << (size - 1).bit_length())


def _across(
    b: Builder, first: Cursor, sizes: list[int], combiner: Combiner, lanes: int, count: int
) -> Register:
    """Reduces with one result in each lane."""
    if sizes == [1]:
        return first.load(lanes, count)
    strides = first.view.strides[-1 - len(sizes) : -1]

    def step(indices: list[Index], totals: list[Register]) -> list[Register]:
        term = (first + offset(indices, strides)).load(lanes, count)
        return [combiner.function(totals[0], term.to(FLOAT))]

    return b.fold(sizes, [b.splat(combiner.identity, FLOAT, lanes)], step)[0]


def along(
    b: Builder,
    first: Cursor,
    sizes: list[int],
    combiner: Combiner,
    term: Callable[[Register], Register] = lambda x: x,
) -> Register:
    """Reduces `term` of each value with all lanes on one result, and then folds them in halves."""
    *outer, inner = sizes
    lanes = lanes_for(inner, b.target.lanes * 4)
    whole, rest = divmod(inner, lanes)

    def add(totals: list[Register], cursor: Cursor, count: int) -> list[Register]:
        terms = term(cursor.load(lanes, count).to(FLOAT)).first(count, lanes, combiner.identity)
        return [combiner.function(totals[0], terms)]

    def add_row(indices: list[Index], totals: list[Register]) -> list[Register]:
        row = first + offset(indices, first.view.strides[-len(sizes) :])
        totals = b.fold([whole], totals, lambda i, sums: add(sums, row + i[0] * lanes, lanes))
        return add(totals, row + whole * lanes, rest) if rest else totals

    (total,) = b.fold(outer, [b.splat(combiner.identity, FLOAT, lanes)], add_row)
    while half := total.lanes // 2:
        total = combiner.function(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
    return total


def fill_margin(plan: Plan, padded: View, margin: Margin) -> None:
    """Writes the border of a dense image. The arena is reused, so every call does this anew.

    It is costed as the whole image, so that each thread fills the rows that it will read.
    """
    batch, height, width, channels = padded.shape
    (top, bottom), (left, right) = margin.pads
    rows = padded.reshape(batch * height, width * channels)
    lanes = plan.target.lanes * 4 // padded.array.itemsize
    with plan.kernel(batch * height, padded.array.size) as b:
        filling = b.splat(margin.fill + padded.zero, padded.kind, lanes)
        sides, whole = [(0, left), (width - right, right)], [(0, width)]
        for row in b.tasks():
            below_top = (row + (height - top)) % height  # The top rows count as the last.
            for runs in b.cases(below_top, height - top - bottom, height, sides, whole):
                for pixel, pixels in runs:
                    for start, count in b.chunks(pixels * channels, lanes):
                        b.at(rows, row, start + pixel * channels).scatter(filling, count)
