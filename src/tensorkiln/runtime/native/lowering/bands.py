"""Runs successive layers on a few rows at a time, so that what is between them stays in cache.

Each image between two layers is a buffer of one band. Rows that the next band needs again are
moved to its top, so nothing is computed twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.common.windows import Pads, Window
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.margins import fill_margin
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.views import Margin, View

LARGE_IMAGE = 512 << 10  # Bytes, beyond which an image would leave the second-level cache.
BAND = 384 << 10  # Bytes of the widest image's band.
MAX_BANDS = 32  # Each has its own launches.


class Link(NamedTuple):
    """A layer of a chain."""

    image: View  # Its input. Of any but the first, only the shape and the type count.
    pads: Pads
    window: Window
    emit: Callable[[View, Epilogue], None]  # For padded rows of the input.
    stages: Sequence[Stage]

    def rows_for(self, results: int) -> int:
        """Returns how many padded rows its first `results` rows read."""
        return results and (results - 1) * self.window.strides[0] + self.window.spans[0]


def run_in_bands(context: Context, links: Sequence[Link], result: View) -> None:
    """Emits a chain, whose first image has its padding already."""
    stops = _schedule(links, result.shape[1])
    buffers = [_Band(context, link, rows) for link, rows in zip(links[1:], stops[1:])]
    for band in range(len(stops[0]) - 1):
        spans = [(rows[band], rows[band + 1]) for rows in stops]
        start, stop = spans[0]
        first = links[0].image[:, start * links[0].window.strides[0] : links[0].rows_for(stop)]
        images = [first if start < stop else None]
        for place, (link, (start, stop)) in enumerate(zip(links, spans)):
            if place < len(buffers):
                image, target = buffers[place].advance(*spans[place + 1], start, stop)
                images.append(image)
            else:
                target = result[:, start:stop]
            if (source := images[place]) and target:
                whole = links[place + 1].image if place < len(buffers) else result
                operands = Epilogue.into(whole, *link.stages).views[:-1]
                views = [*(x[:, start:stop] for x in operands), target]
                link.emit(source, Epilogue(link.stages, views))


def _schedule(links: Sequence[Link], height: int) -> list[list[int]]:
    """Returns for each layer the rows of its result that are done before each band, and last."""
    widest = max(link.image.array.nbytes for link in links[1:])
    rows = max(round(height * BAND / widest), math.ceil(height / MAX_BANDS), 2)
    stops = [[*range(0, height, rows), height]]
    for link in reversed(links[1:]):
        needed = np.array([link.rows_for(done) for done in stops[0]]) - link.pads[0][0]
        stops.insert(0, needed.clip(0, link.image.shape[1]).tolist())
    return stops


class _Band:
    """Holds the padded rows from `_start` to `_stop` of a layer's input."""

    def __init__(self, context: Context, link: Link, stops: Sequence[int]) -> None:
        self._context, self._link, self._start, self._stop = context, link, 0, 0
        (_, _, width, channels), sides = link.image.shape, link.pads[1]
        rows = max(link.rows_for(stop - start) for start, stop in pairwise(stops))
        shape = 1, rows, width + sum(sides), channels
        self._rows = View.empty(shape, link.image.array.dtype, link.image.zero)
        if any(sides):
            fill_margin(context.plan, self._rows, Margin([(0, 0), sides], 0))

    def advance(
        self, start: int, stop: int, first: int, end: int
    ) -> tuple[View | None, View | None]:
        """Readies the input of these results. Returns it, and its part from `first` to `end`."""
        if start == stop:
            return None, None
        context, link, rows = self._context, self._link, self._rows
        ((top, _), (left, _)), (_, height, width, _) = link.pads, link.image.shape
        start, stop = start * link.window.strides[0], link.rows_for(stop)
        if (kept := self._stop - start) > 0:
            old = rows[:, start - self._start :][:, :kept]
            context.copy(context.copy(old) if kept > start - self._start else old, rows[:, :kept])
        for low, high in (self._stop, min(stop, top)), (max(self._stop, top + height), stop):
            if low < high:
                padding = rows[:, low - start : high - start]
                context.copy(View.constant(0, np.float32).broadcast_to(padding.shape), padding)
        self._start, self._stop = start, stop
        new = slice(first + top - start, end + top - start)
        return rows[:, : stop - start], rows[:, new, left : left + width] if first < end else None
