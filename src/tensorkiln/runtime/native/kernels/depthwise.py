"""Depthwise convolution, a few pixels of a row at a time, so that they share their loads.

Bytes from four rows are interleaved, so that one dot product takes a column of taps. Wider types
multiply in floats, which for quantized layers is exact while sums stay below 2²⁴.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.kernels.tiles import padded
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register, interleaved
from tensorkiln.runtime.native.views import View, parts_in

UNROLLED_TAPS = 9


def convolve_depthwise(
    plan: Plan, windows: View, filter: Array, bias: Array, epilogue: Epilogue
) -> None:
    """Convolves `windows`, [batch, rows, columns, *taps, channels], by [*taps, channels]."""
    tiles, (_, height, width, channels) = _Tiles(plan.target, windows, filter, bias), epilogue.shape
    most = min(width, 8)
    pixels = min(range(1, most + 1), key=lambda pixels: math.ceil(width / pixels) * (pixels + 1))
    batch, rows, columns, _ = epilogue.sizes
    with plan.kernel([batch, parts_in(rows, tiles.rows)], math.prod(windows.shape) / 8) as b:
        for image, band in b.tasks():
            top = b.index(band * tiles.rows).min(height - tiles.rows)  # The last tiles overlap.
            for tile in b.range(0, b.size(parts_in(columns, pixels))):
                corner = image, top, b.index(tile * pixels).min(width - pixels)
                source, results = b.at(windows, *corner), [b.at(x, *corner) for x in epilogue.views]
                for channel, count in b.chunks(channels, tiles.lanes):
                    sums = tiles.accumulate(b, source, channel, count, pixels)
                    starts = [cursor.along(channel) for cursor in results]
                    for place, total in zip(np.ndindex(tiles.rows, pixels), sums):
                        cursors = [x + offset(place, x.view.strides[1:]) for x in starts]
                        epilogue.finish(total, cursors, count)


def multiplies_bytes(target: Target, taps: int) -> bool:
    """Returns whether a layer with a window this tall gains by the target's dot product."""
    return target.dot.group == 4 and taps > 2


class _Tiles:
    """Sums `rows` rows of results. Their inputs lie in `span` rows, taken `group` at a time."""

    def __init__(self, target: Target, windows: View, filter: Array, bias: Array) -> None:
        height, (taps, self.columns, _) = windows.shape[1], filter.shape
        fits = windows.array.dtype == target.dot.dtype and np.abs(filter).max() < 128
        self.dot = target.dot if fits and multiplies_bytes(target, taps) else None
        self.group = self.dot.group if self.dot else 1
        shares_rows = self.dot and height > 1 and windows.strides[1] == windows.strides[3]
        self.rows = 2 if shares_rows and taps % self.group else 1
        self.span = taps + self.rows - 1
        self.lanes = target.lanes
        if self.dot:  # Σ (held − zero) · w = Σ held · w − zero · Σ w
            bias = bias - windows.zero * filter.sum((0, 1), np.int64)
        self.bias = View.constant(padded(bias, 0, self.lanes).astype("i4" if self.dot else "f4"))
        self.weights = self._pack(filter)

    def _pack(self, filter: Array) -> View:
        """Packs [channel vector, group of rows, row of results, column, channel · row]."""
        taps, columns, _ = (filter := padded(filter, -1, self.lanes)).shape
        shifted = np.zeros((self.rows, self.span, *filter.shape[1:]), filter.dtype)
        for row in range(self.rows):
            shifted[row, row : row + taps] = filter
        grouped = padded(shifted, 1, self.group)
        spare = grouped.shape[1] - self.span
        if self.span > self.group:  # The last group ends with the window, and overlaps.
            grouped[:, -self.group :] = np.roll(grouped[:, -self.group :], spare, 1)
        split = grouped.reshape(
            self.rows, -1, self.group, columns, filter.shape[-1] // self.lanes, self.lanes
        )
        return View.constant(split.transpose(4, 1, 0, 3, 5, 2), "i1" if self.dot else "f4")

    def accumulate(
        self, b: Builder, source: Cursor, channel: Index, count: int, pixels: int
    ) -> list[Register]:
        (to_pixel, to_row, to_column), groups = source.view.strides[2:5], self.weights.shape[1]
        columns = self.columns if self.columns <= UNROLLED_TAPS else 1
        unrolled = groups if groups * self.columns <= UNROLLED_TAPS else 1
        source, vector = source.along(channel), channel // self.lanes
        ((_, lanes),) = b.target.vectors(count)

        def add_group(group: Index, first: Index, sums: list[Register]) -> None:
            top = b.index(group * self.group).min(max(self.span - self.group, 0))
            corner = source + offset([top if self.dot else group, first], [to_row, to_column])
            uses: dict[int, list[tuple[int, Register]]] = {}  # Of each input, by its offset.
            for row, column in np.ndindex(self.rows, columns):
                weights = b.at(self.weights, vector, group, row, first + column)
                weight = weights.read(lanes * self.group)
                for pixel in range(pixels):
                    place = pixel * to_pixel + column * to_column
                    uses.setdefault(place, []).append((row * pixels + pixel, weight))
            for place in sorted(uses):
                x = self._load(corner + place, lanes, count)
                for at, w in uses[place]:
                    sums[at] = b.dot(self.dot, sums[at], x, w) if self.dot else sums[at] + x * w

        def step(tap: list[Index], sums: list[Register]) -> list[Register]:
            sums = list(sums)
            for group in range(unrolled):
                add_group(tap[0] + group, tap[1], sums)
            return sums

        initial = [b.at(self.bias, channel).read(lanes)] * (self.rows * pixels)
        return b.fold([groups // unrolled, self.columns // columns], initial, step)

    def _load(self, cursor: Cursor, lanes: int, count: int) -> Register:
        to_row = cursor.view.strides[3]
        if not self.dot:
            return cursor.load(lanes, count).to(FLOAT)
        rows = [
            (cursor + y * to_row).gather(lanes, count) for y in range(min(self.span, self.group))
        ]
        return interleaved(rows + rows[-1:] * (self.group - len(rows)))
