"""Depthwise convolution, a few pixels of a row at a time, so that they share their loads.

Quantized layers also multiply in floats, which is exact while sums stay below 2²⁴.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.kernels.tiles import padded
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register
from tensorkiln.runtime.native.views import View, parts_in

UNROLLED_TAPS = 9


def convolve_depthwise(
    plan: Plan, windows: View, filter: Array, bias: Array, epilogue: Epilogue
) -> None:
    """Convolves `windows`, [batch, rows, columns, *taps, channels], by [*taps, channels]."""
    width, *taps, channels = windows.shape[2:]
    lanes = plan.target.lanes
    weights = _pack(filter, bias, lanes)
    most = min(width, plan.target.registers // 2)
    pixels = min(range(1, most + 1), key=lambda pixels: math.ceil(width / pixels) * (pixels + 1))
    with plan.kernel(epilogue.sizes[:2], math.prod(windows.shape) / 8) as b:
        for row in b.tasks():
            for tile in b.range(0, b.size(parts_in(epilogue.sizes[2], pixels))):
                left = b.index(tile * pixels).min(width - pixels)  # The last tile overlaps.
                source = b.at(windows, *row, left)
                results = [b.at(view, *row, left) for view in epilogue.views]
                for channel, count in b.chunks(channels, lanes):
                    vectors = b.at(weights) + channel * (1 + math.prod(taps))
                    sums = _tile(b, source.along(channel), vectors, pixels, count)
                    starts = [cursor.along(channel) for cursor in results]
                    for pixel, total in enumerate(sums):
                        cursors = [x + pixel * x.view.strides[2] for x in starts]
                        epilogue.finish(total, cursors, count)


def _pack(filter: Array, bias: Array, lanes: int) -> View:
    """Packs the bias, then each tap, for each vector of channels."""
    rows = padded(np.vstack([bias, filter.reshape(-1, len(bias))]), -1, lanes)
    return View.constant(rows.reshape(len(rows), -1, lanes).swapaxes(0, 1), np.float32)


def _tile(b: Builder, source: Cursor, weights: Cursor, pixels: int, count: int) -> list[Register]:
    lanes, view = b.target.lanes, source.view
    (rows, columns), (to_pixel, *to_tap) = view.shape[3:5], view.strides[2:5]
    unrolled_columns = columns if columns <= UNROLLED_TAPS else 1
    unrolled_rows = rows if rows * columns <= UNROLLED_TAPS else 1

    def step(tap: list[Index], sums: list[Register]) -> list[Register]:
        corner = source + offset(tap, to_tap)
        first = weights + (offset(tap, [columns, 1]) + 1) * lanes
        sums = list(sums)
        for row in range(unrolled_rows):
            uses: dict[int, list[tuple[int, Register]]] = {}  # Of each input, by its offset.
            for column in range(unrolled_columns):
                weight = (first + (row * columns + column) * lanes).read(lanes)
                for pixel in range(pixels):
                    place = pixel * to_pixel + row * to_tap[0] + column * to_tap[1]
                    uses.setdefault(place, []).append((pixel, weight))
            for place in sorted(uses):
                value = (corner + place).load(lanes, count).to(FLOAT)
                for pixel, weight in uses[place]:
                    sums[pixel] += value * weight
        return sums

    loops = [rows // unrolled_rows, columns // unrolled_columns]
    return b.fold(loops, [weights.read(lanes)] * pixels, step)
