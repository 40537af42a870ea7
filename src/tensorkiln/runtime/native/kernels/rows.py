"""Kernels that read a row for its statistics, and again for its results while it is in cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tensorkiln.runtime.native.builder import Builder
from tensorkiln.runtime.native.functions import square
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import (
    MAX,
    MIN,
    SUM,
    Combiner,
    along,
    lanes_for,
    map_reduce,
)
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import Index, Register
from tensorkiln.runtime.native.views import View

Function = Callable[[Register], Register]
LEVELS = 255  # Steps of 8 bits.


class _Row:
    def __init__(self, b: Builder, source: View, index: list[Index]) -> None:
        self._b, self._source, self._index = b, source, index
        self.size = source.shape[-1]
        self._lanes = lanes_for(self.size, b.target.lanes * 4)

    def reduced(self, combiner: Combiner, term: Function = lambda x: x) -> Register:
        """Returns the reduction of `term` over the row, in every lane."""
        total = along(self._b, self._b.at(self._source, *self._index), [self.size], combiner, term)
        return total.shuffle([0] * self._lanes)

    def map(self, function: Function, epilogue: Epilogue) -> None:
        b, index = self._b, self._index
        for start, count in b.chunks(self.size, self._lanes):
            value = function(b.at(self._source, *index, start).load(self._lanes, count))
            epilogue.finish(value, [b.at(view, *index, start) for view in epilogue.views], count)

    def record(self, statistic: Register, column: View) -> None:
        self._b.at(column, *self._index).write(statistic.shuffle([0]))


def _rows(plan: Plan, source: View) -> Iterator[_Row]:
    with plan.kernel(source.sizes[:-1], source.array.size) as b:
        for index in b.tasks():
            yield _Row(b, source, index)


def normalize_rows(
    plan: Plan, source: View, epilogue: Epilogue, epsilon: float, is_centered: bool
) -> None:
    """Emits (x − m) / √(mean((x − m)²) + ε), where m is the row's mean if `is_centered`, else 0."""
    source, epilogue = epilogue.parted(source, 0, len(source.shape) - 1)

    def normalize(row: _Row) -> None:
        mean = row.reduced(SUM) / row.size if is_centered else 0
        variance = row.reduced(SUM, lambda x: square(x - mean)) / row.size
        factor = 1 / (variance + epsilon).apply("sqrt")
        row.map(lambda x: (x - mean) * factor, epilogue)

    for row in _rows(plan, source):
        normalize(row)


def quantize_rows(plan: Plan, source: View) -> tuple[View, View, View]:
    """Rounds each row to 8 bits over its own range and 0, as XNNPACK does.

    Returns q, z and s, the last two as columns, so that x ≈ (q − z) · s.
    """
    *rows, depth = source.shape
    source = source.reshape(*source.parted(0, len(rows)), depth)
    held, column = source.like(plan.target.dot.dtype), (*source.shape[:-1], 1)
    zeros, steps = View.empty(column, np.int32), View.empty(column, np.float32)

    def quantize(row: _Row) -> None:
        scale, zero, step = _rounding(row.reduced(MIN), row.reduced(MAX), held)
        row.record(zero, zeros)
        row.record(step, steps)
        row.map(lambda x: _rounded(x, scale, zero, held), Epilogue.into(held))

    for row in _rows(plan, source):
        quantize(row)
    return held.reshape(*rows, depth), zeros.reshape(*rows, 1), steps.reshape(*rows, 1)


def quantize_images(plan: Plan, source: View) -> tuple[View, View, View]:
    """Does as `quantize_rows` for each whole image, which threads share line by line."""
    batch, height, *_ = source.shape
    held, lines = source.like(plan.target.dot.dtype), source.reshape(batch, height, -1)
    lows, highs = (View.empty([batch, height, 1], np.float32) for _ in range(2))
    scales, zeros, steps = (View.empty([batch, 1, 1, 1], x) for x in ("f4", "i4", "f4"))
    for row in _rows(plan, lines):
        row.record(row.reduced(MIN), lows)
        row.record(row.reduced(MAX), highs)
    with plan.kernel([batch], 0) as b:
        for image in b.tasks():
            low = along(b, b.at(lows[..., 0], *image), [height], MIN)
            high = along(b, b.at(highs[..., 0], *image), [height], MAX)
            for value, view in zip(_rounding(low, high, held), (scales, zeros, steps)):
                b.at(view, *image).write(value)
    map_reduce(
        plan, source, Epilogue.into(held, Stage(partial(_rounded, held=held), [scales, zeros]))
    )
    return held, zeros, steps


def _lowest(held: View) -> int:
    return int(np.iinfo(held.array.dtype).min) if held.array.itemsize == 1 else 0


def _rounding(low: Register, high: Register, held: View) -> tuple[Register, Register, Register]:
    """Returns 1 / s, z and s for a range."""
    low, high = low.min(0), high.max(0)
    scale = (high > low).select(LEVELS / (high - low), 1)
    return scale, (-low * scale).rounded() + _lowest(held), (high - low) / LEVELS


def _rounded(x: Register, scale: Register, zero: Register, held: View) -> Register:
    return ((x * scale).rounded() + zero).saturated(_lowest(held), _lowest(held) + LEVELS)
