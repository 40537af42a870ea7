"""Attention in one kernel, whose scores never leave the cache.

Each lane holds one query. So the softmax needs no sum across lanes, and keys and values are only
ever broadcast, which works in any layout. For each block of keys, with an online softmax:

    S = K · Qᵀ,   m' = max(m, S),   P = exp(S − m'),   c = exp(m − m')
    l' = c · l + Σ P,   O' = c · O + Vᵀ · P

The result is O / l.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.nn import MASKED_LOGIT
from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.functions import exp_of_negative
from tensorkiln.runtime.native.image import ALIGNMENT
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import lanes_for
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register
from tensorkiln.runtime.native.views import View, parts_in

KEY_BLOCK = 64
MAX_SCRATCH_ROWS = 2048  # Each takes up to 256 bytes of the stack.
_NARROWEST = 4  # Lanes.
_TALLEST = 8  # Independent sums, which hide the latency of a multiply-add.
_LOWEST = float(np.finfo(np.float32).min)  # Finite, since −∞ − −∞ is NaN.


class Attention(NamedTuple):
    """All views share their leading axes. The stages' operands are [..., keys, queries]."""

    query: View  # [..., depth, queries]
    key: View  # [..., keys, depth]
    value: View  # [..., value depth, keys]
    scoring: Sequence[Stage]  # Between the first product and the softmax.
    beta: float  # Above 0.
    weighting: Sequence[Stage]  # After the softmax. They need its sum, so all keys are one block.
    ceilings: View | None  # [..., whole blocks, queries]: the greatest value of an added mask.


def attend(plan: Plan, attention: Attention, epilogue: Epilogue) -> None:
    """Emits it, with a result of [..., value depth, queries]."""
    depth, queries = epilogue.shape[-2:]
    widest = plan.target.tile_width
    whole, rest = divmod(queries, widest)
    grid = [*epilogue.sizes[:-2], parts_in(epilogue.sizes[-1], widest)]
    work = math.prod(attention.key.shape[-2:]) * math.prod(epilogue.shape) // depth
    with plan.kernel(grid, work) as b:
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
        self.keys, depth = attention.key.shape[-2:]
        self.block = self.keys if attention.weighting else min(self.keys, KEY_BLOCK)
        sizes = depth, self.block, attention.value.shape[-2], 1, 1
        self.queries, self.scores, self.sums, self.peak, self.total = (
            b.scratch(size, lanes) for size in sizes
        )

    def emit(self, epilogue: Epilogue) -> None:
        b, zero = self.b, self.b.splat(0, FLOAT, self.lanes)
        for row in b.range(0, self.queries.shape[0]):
            b.at(self.queries, row).write(self._load(self.attention.query, row).to(FLOAT))
        for row in b.range(0, self.sums.shape[0]):
            b.at(self.sums, row).write(zero)
        b.at(self.peak).write(zero.like(_LOWEST))
        b.at(self.total).write(zero)
        for start, size in b.chunks(self.keys, self.block):
            for _ in b.when(size < self.block or self._is_visible(start // self.block)):
                self._add_block(start, size)
        share = zero.like(1) if self.attention.weighting else 1 / self._read(self.total)
        for row in b.range(0, self.sums.shape[0]):
            cursors = [b.at(view, *self.batch, row, self.first) for view in epilogue.views]
            epilogue.finish(self._read(self.sums, row) * share, cursors, self.count)

    def _is_visible(self, block: Index) -> Register | bool:
        """Tests whether any query may see the block, or has seen nothing but masked keys."""
        if self.attention.ceilings is None:
            return True
        ceiling = self._load(self.attention.ceilings, block)
        ceiling = ceiling.first(self.count, self.lanes, -math.inf)
        has_seen = self._read(self.peak) > MASKED_LOGIT / 2
        return (has_seen.select(ceiling, 0) > MASKED_LOGIT).any()

    def _add_block(self, start: Index, size: int) -> None:
        b, (_, key, value, scoring, beta, weighting, _) = self.b, self.attention
        keys, values = b.at(key, *self.batch, start), b.at(value, *self.batch, 0, start)
        scores, (depth, value_depth) = self.scores[:size], (key.shape[-1], value.shape[-2])

        def score(row: list[Index], peak: list[Register]) -> list[Register]:
            return [peak[0].max(self._update(scoring, start, row[0]))]

        def exponentiate(row: list[Index], total: list[Register]) -> list[Register]:
            power = Stage(lambda x: exp_of_negative((x - peak) * beta))
            return [total[0] + self._update([power], start, row[0])]

        self._multiply(keys, self.queries, scores, None, _Block(values, value_depth, size))
        (peak,) = b.fold([size], [self._read(self.peak)], score)
        decay = exp_of_negative((self._read(self.peak) - peak) * beta)
        (total,) = b.fold([size], [self._read(self.total) * decay], exponentiate)
        b.at(self.peak).write(peak)
        b.at(self.total).write(total)
        if weighting:
            share = 1 / total
            for row in b.range(0, size):
                self._update([Stage(lambda x: x * share), *weighting], start, row)
        following = _Block(keys + size * key.strides[-2], size, depth)
        self._multiply(values, scores, self.sums, decay, following)

    def _update(self, stages: Sequence[Stage], start: Index, row: Index) -> Register:
        """Applies stages to one key's scores, in place."""
        scores = self._read(self.scores, row)
        for function, operands in stages:
            scores = function(scores, *(self._load(view, start + row) for view in operands))
        if stages:
            self.b.at(self.scores, row).write(scores := scores.to(FLOAT))
        return scores

    def _multiply(
        self, left: Cursor, right: View, result: View, decay: Register | None, ahead: _Block
    ) -> None:
        """Emits result = left · right, plus decay · result if that is given."""
        b, (to_row, to_step), lanes = self.b, left.view.strides[-2:], self.lanes
        # Lanes that few queries leave free take adjacent steps, and are summed at the end.
        ways = math.gcd(max(1, b.target.lanes // lanes), right.shape[0]) if to_step == 1 else 1
        by_query = [way * lanes + lane for lane in range(lanes) for way in range(ways)]

        def step(corner: Cursor, depth: list[Index], sums: list[Register]) -> list[Register]:
            column = corner + offset(depth, [to_step * ways])
            factor = b.at(right, depth[0] * ways).read(lanes * ways).shuffle(by_query)
            runs = ((column + row * to_row).read(ways) for row in range(len(sums)))
            return [s + x.shuffle([*range(ways)] * lanes) * factor for s, x in zip(sums, runs)]

        vectors = math.ceil(lanes / b.target.lanes)
        tallest = min(_TALLEST, (b.target.registers - 1) // vectors - 1)
        for top, height in b.chunks(result.shape[0], tallest):
            ahead.prefetch(b, top // tallest, math.ceil(result.shape[0] / tallest))
            zeros = [b.splat(0, FLOAT, lanes * ways)] * height
            add = partial(step, left + offset([top], [to_row]))
            for row, total in enumerate(b.fold([right.shape[0] // ways], zeros, add)):
                while total.lanes > lanes:
                    even, odd = (total.shuffle(range(x, total.lanes, 2)) for x in (0, 1))
                    total = even + odd
                total = total + self._read(result, top + row) * decay if decay else total
                b.at(result, top + row).write(total)

    def _read(self, scratch: View, row: Index = 0) -> Register:
        return self.b.at(scratch, row).read(self.lanes)

    def _load(self, view: View, row: Index) -> Register:
        return self.b.at(view, *self.batch, row, self.first).load(self.lanes, self.count)
