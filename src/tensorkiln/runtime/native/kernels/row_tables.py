"""Where a matmul's rows lie. They may be spread over several axes, of which some are dynamic."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorkiln.runtime.native.builder import Builder, Cursor, offset, unravel
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import INDEX, INT, Index
from tensorkiln.runtime.native.views import Length, Size, View, capacity_of, merged_axes

_LANES = 16  # Of a table's stores, and more than the rows of any tile.


class Rows:
    """The rows of a view: its axes of `sizes`, from `start`. Uneven ones are in a table."""

    def __init__(self, plan: Plan, view: View, start: int, sizes: Sequence[Size]) -> None:
        stop, self.view, self.table = start + len(sizes), view, None
        self.strides = view.strides[start:stop]
        if any(isinstance(size, Length) for size in sizes) and any(self.strides):
            key = "row table", *sizes, self.strides
            self.table = plan.once(key, lambda: _computed_table(plan, sizes, self.strides))
            return
        runs = merged_axes([view.with_sizes(())], start, stop)
        merged = view.reshape(*view.shape[:start], *runs, *view.shape[stop:])
        self.strides = merged.strides[start:][: len(runs)]
        if len(runs) > 1:
            self.table = View.constant(np.tensordot(self.strides, np.indices(runs), 1), np.int32)

    def find(self, b: Builder, batch: list[Index], first: Index, count: int) -> list[Cursor]:
        base = b.at(self.view, *batch)
        if self.table is None:
            top = base + offset([first], self.strides)
            return [top + each * self.strides[0] for each in range(count)]
        entries = b.at(self.table) + first
        return [base + (entries + each).read().to(INDEX) for each in range(count)]


def row_count(plan: Plan, sizes: Sequence[Size]) -> Size:
    rows = math.prod(map(capacity_of, sizes))

    def count() -> Size:
        cell = View.empty([], np.int32)
        with plan.kernel([], 0) as b:
            b.at(cell).write(b.index(math.prod(map(b.size, sizes))).to(INT))
        return Length(cell, rows)

    is_dynamic = any(isinstance(size, Length) for size in sizes)
    return plan.once(("row count", *sizes), count) if is_dynamic else rows


def _computed_table(plan: Plan, sizes: Sequence[Size], strides: Sequence[int]) -> View:
    """Emits the offset of each row of this call. The last is repeated, to fill a tile."""
    table = View.empty([math.prod(map(capacity_of, sizes)) + _LANES], np.int32)
    with plan.kernel([], 0) as b:
        *outer, inner = live = [b.index(b.size(size)) for size in sizes]
        for line in b.range(0, math.prod(outer)):
            first = b.index(offset(unravel(line, outer), strides)).spread(_LANES)
            for chunk in b.range(0, (inner + (_LANES - 1)) // _LANES):
                columns = b.iota(_LANES) + b.index(chunk * _LANES).spread(_LANES)
                b.at(table, line * inner + chunk * _LANES).write(first + columns * strides[-1])
        last = b.index(offset([size - 1 for size in live], strides))
        b.at(table, math.prod(live)).write(last.spread(_LANES))
    return table
