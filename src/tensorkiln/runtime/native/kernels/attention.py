"""Attention in one kernel, whose scores never leave the cache.

Each lane holds one query. So the softmax needs no sum across lanes, and keys and values are only
ever broadcast, which works in any layout. For each block of keys, with an online softmax:

    S = K · Qᵀ,   m' = max(m, S),   P = exp(S − m'),   c = exp(m − m')
    l' = c · l + Σ P,   O' = c · O + Vᵀ · P

The result is O / l.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.nn import MASKED_LOGIT
from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.functions import exp_of_negative
from tensorkiln.runtime.native.image import ALIGNMENT, aligned
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import lanes_for
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register, transposed
from tensorkiln.runtime.native.views import Length, Size, View, capacity_of, parts_in

KEY_BLOCK = 64
MAX_SCRATCH_ROWS = 2048  # Each takes up to 256 bytes of the stack.
_NARROWEST = 4  # Lanes.
_TALLEST = 8  # Independent sums, which hide the latency of a multiply-add.
_LOWEST = float(np.finfo(np.float32).min)  # Finite, since −∞ − −∞ is NaN.


class Attention(NamedTuple):
    """All views share their leading axes. The stages' operands are [..., keys, queries]."""

    query: View  # [..., queries, depth]
    key: View  # [..., keys, depth]
    value: View  # [..., value depth, keys]
    keys: Size
    scoring: Sequence[Stage]  # Between the first product and the softmax.
    beta: float  # Above 0.
    weighting: Sequence[Stage]  # After the softmax. They need its sum, so all keys are one block.
    ceilings: View | None  # [..., whole blocks, queries]: the greatest value of an added mask.


def attend(plan: Plan, attention: Attention, epilogue: Epilogue) -> None:
    """Emits it, with a result of [..., queries, value depth]."""
    *batch, queries, _ = epilogue.sizes
    widest = plan.target.tile_width
    if isinstance(queries, Length):  # Short inputs should leave few lanes idle.
        widest = min(widest, 2 * plan.target.lanes)
    whole, rest = divmod(capacity_of(queries), widest)
    work = math.prod(attention.key.shape[-2:]) * math.prod(epilogue.shape[:-1])
    with plan.kernel([*batch, parts_in(queries, widest)], work) as b:
        for *index, which in b.tasks():
            for count in b.cases(which, whole, whole + bool(rest), widest, rest):
                _Queries(b, attention, index, which * widest, count).emit(epilogue)


class _Block(NamedTuple):
    """Keys or values, as the last two axes of their view."""

    corner: Cursor
    rows: int
    columns: int

    def prefetch(self, b: Builder, part: Index, parts: int) -> None:
        """Fetches a share of it: its lines lie too far apart for the CPU to foresee."""
        axes = zip(map(abs, self.corner.view.strides[-2:]), (self.rows, self.columns))
        (near, length), (far, runs) = sorted(axes)
        share = math.ceil(runs / parts)
        for run in b.range(0, share) if near == 1 else ():
            for start in range(0, length, ALIGNMENT // self.corner.view.array.itemsize):
                (self.corner + ((part * share + run) * far + start)).prefetch()


class _Queries:
    """The work on `count` adjacent queries of one head."""

    def __init__(
        self, b: Builder, attention: Attention, batch: list[Index], first: Index, count: int
    ) -> None:
        self.b, self.attention = b, attention
        self.batch, self.first, self.count = batch, first, count
        self.lanes = lanes = max(_NARROWEST, lanes_for(count, 2 * count))
        self.side = side = min(lanes, b.target.lanes)  # Of the squares that are transposed.
        keys, self.depth = attention.key.shape[-2:]
        self.block = keys if attention.weighting else min(keys, KEY_BLOCK)
        self.value_depth = attention.value.shape[-2]
        sizes = aligned(self.depth, side), self.block, aligned(self.value_depth, side), 1, 1
        self.queries, self.scores, self.sums, self.peak, self.total = (
            b.scratch(size, lanes) for size in sizes
        )

    def emit(self, epilogue: Epilogue) -> None:
        b, zero, keys = self.b, self.b.splat(0, FLOAT, self.lanes), self.attention.keys
        self._load_queries()
        for row in b.range(0, self.sums.shape[0]):
            b.at(self.sums, row).write(zero)
        b.at(self.peak).write(zero.like(_LOWEST))
        b.at(self.total).write(zero)
        if isinstance(keys, Length):
            for block in b.range(0, b.size(parts_in(keys, self.block))):
                remaining = b.index(b.size(keys) - block * self.block)
                self._add_block(block * self.block, remaining.min(self.block))
        else:
            for start, size in b.chunks(keys, self.block):
                for _ in b.when(size < self.block or self._is_visible(start // self.block)):
                    self._add_block(start, size)
        self._finish(epilogue)

    def _load_queries(self) -> None:
        b, side = self.b, self.side
        for top in b.range(0, self.lanes // side):
            rows = [b.index(top * side + row).min(self.count - 1) for row in range(side)]
            cursors = [b.at(self.attention.query, *self.batch, self.first + row) for row in rows]
            for start, count in b.chunks(self.depth, side):
                square = [x.along(start).load(side, count).to(FLOAT) for x in cursors]
                for row, vector in enumerate(transposed(square)):
                    b.at(self.queries, start + row, top * side).write(vector)

    def _finish(self, epilogue: Epilogue) -> None:
        """Divides the sums, and turns them back into a row for each query."""
        b, side = self.b, self.side
        rows = b.scratch(side, self.sums.shape[0])
        for top in b.range(0, math.ceil(self.count / side)):
            first = top * side
            total = b.at(self.total, 0, first).read(side)
            share = total.like(1) if self.attention.weighting else 1 / total
            for start, _ in b.chunks(self.sums.shape[0], side):
                square = [b.at(self.sums, start + x, first).read(side) * share for x in range(side)]
                for lane, vector in enumerate(transposed(square)):
                    b.at(rows, lane, start).write(vector)
            for row in b.range(0, b.index(self.count - first).min(side)):
                place = *self.batch, self.first + first + row
                lanes = lanes_for(self.value_depth, b.target.tile_width)
                for start, count in b.chunks(self.value_depth, lanes):
                    cursors = [b.at(view, *place, start) for view in epilogue.views]
                    epilogue.finish(b.at(rows, row, start).load(lanes, count), cursors, count)

    def _is_visible(self, block: Index) -> Register | bool:
        """Tests whether any query may see the block, or has seen nothing but masked keys."""
        if self.attention.ceilings is None:
            return True
        ceiling = self._load(self.attention.ceilings, block)
        ceiling = ceiling.first(self.count, self.lanes, -math.inf)
        has_seen = self._read(self.peak) > MASKED_LOGIT / 2
        return (has_seen.select(ceiling, 0) > MASKED_LOGIT).any()

    def _add_block(self, start: Index, size: Index) -> None:
        b, (_, key, value, _, scoring, beta, weighting, _) = self.b, self.attention
        keys = _Block(b.at(key, *self.batch, start), self.block, self.depth)
        values = _Block(b.at(value, *self.batch, 0, start), self.value_depth, self.block)

        def score(row: list[Index], peak: list[Register]) -> list[Register]:
            return [peak[0].max(self._update(scoring, start, row[0]))]

        def exponentiate(row: list[Index], total: list[Register]) -> list[Register]:
            power = Stage(lambda x: exp_of_negative((x - peak) * beta))
            return [total[0] + self._update([power], start, row[0])]

        for row, scores in self._products(keys, size, self.depth, self.queries, values):
            b.at(self.scores, row).write(scores)
        (peak,) = b.fold([size], [self._read(self.peak)], score)
        decay = exp_of_negative((self._read(self.peak) - peak) * beta)
        (total,) = b.fold([size], [self._read(self.total) * decay], exponentiate)
        b.at(self.peak).write(peak)
        b.at(self.total).write(total)
        if weighting:
            share = 1 / total
            for row in b.range(0, size):
                self._update([Stage(lambda x: x * share), *weighting], start, row)
        following = keys._replace(corner=keys.corner + self.block * key.strides[-2])
        for row, sums in self._products(values, self.value_depth, size, self.scores, following):
            b.at(self.sums, row).write(sums + self._read(self.sums, row) * decay)

    def _update(self, stages: Sequence[Stage], start: Index, row: Index) -> Register:
        """Applies stages to one key's scores, in place."""
        scores = self._read(self.scores, row)
        for function, operands in stages:
            scores = function(scores, *(self._load(view, start + row) for view in operands))
        if stages:
            self.b.at(self.scores, row).write(scores := scores.to(FLOAT))
        return scores

    def _products(
        self, left: _Block, rows: Index, steps: Index, right: View, ahead: _Block
    ) -> Iterator[tuple[Index, Register]]:
        """Yields the rows of left · right with their numbers, and fetches `ahead` meanwhile."""
        b, (to_row, to_step), lanes = self.b, left.corner.view.strides[-2:], self.lanes
        # Lanes that few queries leave free take adjacent steps, and are summed at the end.
        divisor, free = steps if isinstance(steps, int) else 1, max(1, b.target.lanes // lanes)
        ways = math.gcd(free, divisor) if to_step == 1 else 1
        by_query = [way * lanes + lane for lane in range(lanes) for way in range(ways)]

        def add(starts: list[Cursor], turn: list[Index], sums: list[Register]) -> list[Register]:
            factor = b.at(right, turn[0] * ways).read(lanes * ways).shuffle(by_query)
            runs = ((start + offset(turn, [to_step * ways])).read(ways) for start in starts)
            return [s + x.shuffle([*range(ways)] * lanes) * factor for s, x in zip(sums, runs)]

        tallest = min(_TALLEST, (b.target.registers - 1) // math.ceil(lanes / b.target.lanes) - 1)
        if isinstance(rows, int):
            tiles = b.chunks(rows, tallest)
        else:  # The last tile repeats the last row.
            tiles = ((x * tallest, tallest) for x in b.range(0, (rows + (tallest - 1)) // tallest))
        for top, height in tiles:
            ahead.prefetch(b, top // tallest, math.ceil(left.rows / tallest))
            numbers = [
                top + x if isinstance(rows, int) else (rows - 1).min(top + x) for x in range(height)
            ]
            starts = [left.corner + offset([number], [to_row]) for number in numbers]
            zeros = [b.splat(0, FLOAT, lanes * ways)] * height
            sums = b.fold([steps // ways], zeros, partial(add, starts))
            for number, total in zip(numbers, sums):
                while total.lanes > lanes:
                    even, odd = (total.shuffle(range(x, total.lanes, 2)) for x in (0, 1))
                    total = even + odd
                yield number, total

    def _read(self, scratch: View, row: Index = 0) -> Register:
        return self.b.at(scratch, row).read(self.lanes)

    def _load(self, view: View, row: Index) -> Register:
        return self.b.at(view, *self.batch, row, self.first).load(self.lanes, self.count)
