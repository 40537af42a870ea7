"""How a matmul is cut up: its rows into tiles, and its weights into panels of columns."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Cursor
from tensorkiln.runtime.native.image import ALIGNMENT
from tensorkiln.runtime.native.targets import Dot, Target
from tensorkiln.runtime.native.vectors import Index
from tensorkiln.runtime.native.views import Length, Size, View, capacity_of

AHEAD = 4096  # Bytes, at which weights that only one tile uses are fetched.
MAX_ROWS = 10  # Each needs a general register for its address.
MAX_WIDE_ROWS = 6  # Of several vectors. These hide latency, and more only lengthen the epilogue.


class Tiling(NamedTuple):
    """`tiles` cover the rows: the first `tall` have `rows` each, the others one fewer."""

    rows: int
    tiles: int
    tall: int
    width: int  # Of a panel of columns.


def tiling_for(
    target: Target,
    size: Size,
    columns: int,
    *,
    dot: Dot | None,
    width: int | None = None,
    registers_per_sum: int = 1,
) -> Tiling:
    """Returns the tiling with the fewest cycles, at two multiplies and two loads in each.

    `width` is that of weights which are packed already.
    """
    spare = 2 if dot and not dot.accumulates else 1  # Registers.
    rows, row_vectors = capacity_of(size), math.ceil(columns / target.lanes)

    def tiled(vectors: int) -> Tiling:
        registers = min(vectors, row_vectors)  # For a row.
        fitting = ((target.registers - spare) // registers - 1) // registers_per_sum
        tiles = math.ceil(rows / min(MAX_WIDE_ROWS if registers > 1 else MAX_ROWS, fitting))
        height = math.ceil(rows / tiles)
        short = tiles * height - rows
        if short * 100 < rows or isinstance(size, Length):  # Then a few rows are repeated.
            short = 0
        return Tiling(height, tiles, tiles - short, vectors * target.lanes)

    def cycles(tiling: Tiling) -> float:
        whole, rest = divmod(row_vectors, tiling.width // target.lanes)
        height = rows / tiling.tiles

        def step(vectors: int) -> float:
            loads = height + vectors
            return max(height * vectors, loads, 8) + loads / 8 if vectors else 0

        return tiling.tiles * (whole * step(tiling.width // target.lanes) + step(rest))

    if width:
        return tiled(width // target.lanes)
    most = min(row_vectors, 6 if rows < 3 else 4)
    return min(map(tiled, range(1, most + 1)), key=cycles)


class Panels(NamedTuple):
    """`first` is [*batch, step, column · group]; each further panel is `stride` elements on."""

    first: View
    stride: int
    width: int
    is_packed: bool  # Then the last panel is whole, too.

    @staticmethod
    def within(matrix: View, width: int) -> Panels:
        return Panels(matrix, width * matrix.strides[-1], width, is_packed=False)

    @staticmethod
    def packed(matrix: Array, width: int, run: int, group: int) -> Panels:
        """Packs panels in the order of their use, padding each `run` of rows to whole groups."""
        *batch, _, columns = matrix.shape
        runs = padded(padded(matrix.reshape(*batch, -1, run, columns), -2, group), -1, width)
        count = runs.shape[-1] // width
        split = runs.reshape(*batch, -1, group, count, width)
        ordered = View.constant(np.moveaxis(split, (-2, -3), (-4, -1)))
        first = ordered.reshape(*batch, count, -1, width * group)[..., 0, :, :]
        return Panels(first, math.prod(first.shape[-2:]), width, is_packed=True)

    def prefetch_next(
        self, panel: Cursor, step: Index, count: int, tile: Index, tiles: int
    ) -> None:
        """Prefetches this tile's share of the next panel, so that memory always streams."""
        (steps, length), line = self.first.shape[-2:], ALIGNMENT // self.first.array.itemsize
        if not self.first.buffer.is_constant or not self.is_packed:
            return
        share = math.ceil(length / tiles)
        ahead = self.stride if tiles > 1 else AHEAD // self.first.array.itemsize
        first = panel + (ahead + (tile * steps + step) * share)
        for start in range(0, count * share, line):
            (first + start).prefetch()


def padded(array: Array, axis: int, multiple: int) -> Array:
    pads = [(0, 0)] * array.ndim
    pads[axis] = 0, -array.shape[axis] % multiple
    return np.pad(array, pads) if pads[axis][1] else array
