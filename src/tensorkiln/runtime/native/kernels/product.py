"""Matrix products, which with the right views are also convolutions.

A tile of rows × vectors stays in registers. Each step along the depth loads a row of weights and
multiplies it by one broadcast value for each row. Rows may lie anywhere, so nothing is unfolded.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor, offset, unravel
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.vectors import FLOAT, INDEX, INT, Index, Register
from tensorkiln.runtime.native.views import View, merged_axes

MAX_ROWS = 10  # Each needs a general register for its address.
CACHED_WEIGHTS = 128 << 10  # Bytes. Up to this, each tile of rows meets all weights in turn.
CACHED_ROWS = 200 << 10  # Otherwise, this many bytes of rows meet one panel after another.
CACHED_RESULTS = 256 << 10  # Larger results are then fetched ahead, while their tile is summed.
SHORT_RUN = 9  # Steps that are unrolled whole.


class Tiling(NamedTuple):
    """`tiles` cover the rows: the first `tall` have `rows` each, the others one fewer."""

    rows: int
    tiles: int
    tall: int
    width: int  # Of a panel of columns.


def tiling_for(target: Target, rows: int, columns: int, *, is_integer: bool) -> Tiling:
    """The one that takes the fewest cycles, at two multiplies and two loads in each."""
    spare = 2 if is_integer and not target.dot.accumulates else 1

    def tiled(vectors: int) -> Tiling:
        tiles = -(-rows // min(MAX_ROWS, (target.registers - spare) // vectors - 1))
        height = -(-rows // tiles)
        short = tiles * height - rows
        if short * 100 < rows:  # Repeating a few rows costs less than compiling a second height.
            short = 0
        return Tiling(height, tiles, tiles - short, vectors * target.lanes)

    def cycles(tiling: Tiling) -> float:
        whole, rest = divmod(-(-columns // target.lanes), tiling.width // target.lanes)
        height = rows / tiling.tiles

        def step(vectors: int) -> float:
            loads = height + vectors
            return max(height * vectors, loads, 8) + loads / 8 if vectors else 0

        return tiling.tiles * (whole * step(tiling.width // target.lanes) + step(rest))

    most = min(-(-columns // target.lanes), 6 if rows < 3 else 4)
    return min(map(tiled, range(1, most + 1)), key=cycles)


def multiply(
    plan: Plan,
    left: View,
    right: Array | View,
    bias: Array | None,
    epilogue: Epilogue,
    batch_rank: int = 0,
) -> None:
    """[*batch, *rows, *depth] · [*batch, depth, columns] + [*batch, columns].

    The result is [*batch, *rows, columns]. Integers are multiplied as they are held, and `right`
    is then an array that fits the target's weights.
    """
    _Product(plan.target, left, right, bias, epilogue, batch_rank).emit(plan)


class _Product:
    def __init__(
        self,
        target: Target,
        left: View,
        right: Array | View,
        bias: Array | None,
        epilogue: Epilogue,
        batch_rank: int,
    ) -> None:
        self.target, self.epilogue = target, epilogue
        *kept, self.columns = epilogue.shape
        self.batch, self.rows = kept[:batch_rank], math.prod(kept[batch_rank:])
        self.row_axes = batch_rank, len(kept)
        self.is_integer = left.kind != FLOAT
        self.group = target.dot.group if self.is_integer else 1
        self.tiling = tiling_for(target, self.rows, self.columns, is_integer=self.is_integer)
        self.panels = -(-self.columns // self.tiling.width)

        # The depth is loops around a run of adjacent values, such as a row of a window.
        depth = merged_axes([left], len(kept), len(left.shape))
        self.left = left.reshape(*kept, *depth)
        if not self.left.has_dense_rows:
            self.left, depth = self.left[..., None], [*depth, 1]
        *self.loops, self.run = depth
        self.steps = -(-self.run // self.group)

        self.bias = None
        self.is_packed = not isinstance(right, View)
        if isinstance(right, View):
            self.right, self.panel_stride = right, self.tiling.width * right.strides[-1]
        else:
            packed = self._pack(right)
            self.right, self.panel_stride = packed[..., 0, :, :], math.prod(packed.shape[-2:])
            if left.zero:  # Σ (held − zero) · w = Σ held · w − zero · Σ w
                bias = (0 if bias is None else bias) - left.zero * right.sum(-2, np.int64)
        if bias is not None:
            padded = _pad(bias, -1, self.tiling.width)
            self.bias = View.constant(padded.astype(np.int32 if self.is_integer else np.float32))

    def _pack(self, right: Array) -> View:
        """[*batch, panel, step, column · group]"""
        dtype, width = "float32", self.tiling.width
        if self.is_integer:  # Weights that are used once cost their fetching, not their widening.
            is_narrow = self.tiling.tiles == 1 and np.abs(right).max() < 128
            dtype = "int8" if is_narrow else self.target.dot.weight
        runs = right.astype(dtype, copy=False).reshape(*self.batch, -1, self.run, self.columns)
        padded = _pad(_pad(runs, -2, self.group), -1, width)
        split = padded.reshape(*self.batch, -1, self.group, self.panels, width)
        panels = View.constant(np.moveaxis(split, (-2, -3), (-4, -1)))
        return panels.reshape(*self.batch, self.panels, -1, width * self.group)

    def emit(self, plan: Plan) -> None:
        tiles, panels, depth = self.tiling.tiles, self.panels, math.prod(self.loops) * self.run
        batches, itemsize = math.prod(self.batch), self.left.array.itemsize
        rows_lead = batches == 1 and tiles > 1 and depth * self.columns * itemsize <= CACHED_WEIGHTS
        footprint = min(self.rows * depth * itemsize, self.left.buffer.array.nbytes // batches)
        block = 1 if rows_lead else -(-tiles // -(-footprint // CACHED_ROWS))
        grid = [*self.batch, -(-tiles // block), 1 if rows_lead else panels]
        work = batches * self.rows * self.columns * (depth / self.group + 4)
        with plan.kernel(math.prod(grid), work / self.target.lanes / min(2, self.rows / 4)) as b:
            finders = [self._row_finder(b, view) for view in (self.left, *self.epilogue.views)]
            for task in b.tasks():
                *batch, which, own_panel = unravel(task, grid)
                first = which * block
                stop = b.index(first + block).min(tiles) if tiles % block else first + block
                for tile in [first] if block == 1 else b.range(first, stop):
                    share = None if rows_lead else (tile - first, block)
                    for panel in b.range(0, panels) if rows_lead else [own_panel]:
                        self._choose_tile(b, finders, batch, tile, panel, share)

    def _row_finder(self, b: Builder, view: View) -> _RowFinder:
        """Rows that are not evenly spaced are looked up in a table."""
        start, stop = self.row_axes
        sizes = merged_axes([view], start, stop)
        strides = view.reshape(*self.batch, *sizes, *view.shape[stop:]).strides[start:]
        if len(sizes) == 1:

            def evenly(batch: list[Index], row: Index, count: int) -> list[Cursor]:
                first = b.at(view, *batch) + offset([row], strides)
                return [first + each * strides[0] for each in range(count)]

            return evenly
        table = View.constant(np.tensordot(strides[: len(sizes)], np.indices(sizes), 1), np.int32)

        def by_table(batch: list[Index], row: Index, count: int) -> list[Cursor]:
            base, entries = b.at(view, *batch), b.at(table) + row
            return [base + (entries + each).read().to(INDEX) for each in range(count)]

        return by_table

    def _choose_tile(
        self,
        b: Builder,
        finders: list[_RowFinder],
        batch: list[Index],
        tile: Index,
        panel: Index,
        share: tuple[Index, int] | None,
    ) -> None:
        """Emits a body for each height and width that tiles have."""
        tallest, tiles, tall, width = self.tiling
        whole, rest = divmod(self.columns, width)
        for height in b.cases(tile, tall, tiles, tallest, tallest - 1):
            row = tile * height + (0 if height == tallest else tall)
            if tall * tallest > self.rows:
                row = b.index(row).min(self.rows - height)
            for columns in b.cases(panel, whole, self.panels, width, rest):
                rows = finders[0](batch, row, height)
                for find, view in zip(finders[1:], self.epilogue.views):
                    if share and view.buffer.array.nbytes > CACHED_RESULTS:
                        for cursor in find(batch, row, height):
                            cursor.along(panel * width).prefetch()
                sums = self._accumulate(b, rows, batch, panel, columns, share)
                starts = zip(*(find(batch, row, height) for find in finders[1:]))
                for vectors, cursors in zip(sums, starts):
                    self._finish(vectors, [x.along(panel * width) for x in cursors], columns)

    def _accumulate(
        self,
        b: Builder,
        rows: list[Cursor],
        batch: list[Index],
        panel: Index,
        columns: int,
        share: tuple[Index, int] | None,
    ) -> list[list[Register]]:
        """`share` says which of how many tiles this is, of those that use the panel in turn."""
        lanes, group, to_step = self.target.lanes, self.group, self.right.strides[-2]
        starts = range(0, columns, lanes)
        weights = b.at(self.right, *batch) + panel * self.panel_stride
        unrolled = self.steps if self.steps <= SHORT_RUN else 2 if self.is_integer else 4

        def step(sums: list[Register], at: list[Cursor], row: Cursor) -> list[Register]:
            if self.is_packed:
                vectors = [(row + start * group).read(lanes * group) for start in starts]
            else:
                vectors = [row.along(x).load(lanes, min(lanes, columns - x)) for x in starts]
            terms = ((x, w) for x in map(self._broadcast, at) for w in vectors)
            return [self._multiply_add(total, *term) for total, term in zip(sums, terms)]

        def run(indices: list[Index], sums: list[Register]) -> list[Register]:
            skipped = offset(indices, self.left.strides[self.row_axes[1] :])
            earlier = offset(indices, [math.prod(self.loops[x + 1 :]) for x in range(len(indices))])

            def steps(first: Index, count: int, sums: list[Register]) -> list[Register]:
                done = earlier * self.steps + first
                at, row = [x + (skipped + first * group) for x in rows], weights + done * to_step
                if share and self.is_packed and count:
                    self._prefetch(weights, done, *share)
                for each in range(count):
                    sums = step(sums, [x + each * group for x in at], row + each * to_step)
                return sums

            turns, rest = divmod(self.steps, unrolled)
            sums = b.fold([turns], sums, lambda i, sums: steps(i[0] * unrolled, unrolled, sums))
            return steps(turns * unrolled, rest, sums)

        if self.bias is None:
            initial = [b.splat(0, INT if self.is_integer else FLOAT, lanes) for _ in starts]
        else:
            bias = b.at(self.bias, *batch) + panel * self.tiling.width
            initial = [(bias + start).read(lanes) for start in starts]
        sums = b.fold(self.loops, initial * len(rows), run)
        return [sums[first : first + len(starts)] for first in range(0, len(sums), len(starts))]

    def _prefetch(self, weights: Cursor, step: Index, tile: Index, tiles: int) -> None:
        """Each tile fetches its share of the next panel, so that memory streams all the time."""
        if tiles > 1:
            pace = -(-self.right.strides[-2] // tiles)
            (weights + (self.panel_stride + (tile * self.right.shape[-2] + step) * pace)).prefetch()

    def _broadcast(self, cursor: Cursor) -> Register:
        lanes, kind = self.target.lanes, cursor.view.kind
        if self.group == 1:
            return cursor.read(1).shuffle([0] * lanes)
        return cursor.read(1, INT).shuffle([0] * lanes).bits_as(kind, lanes * self.group)

    def _multiply_add(self, total: Register, x: Register, weights: Register) -> Register:
        if not self.is_integer:
            return total + x * weights
        b, dot, weights = total.builder, self.target.dot, weights.to(x.kind)
        if dot.accumulates:
            return b.call(dot.intrinsic, INT, total.lanes, total, x, weights)
        if dot.intrinsic:
            return total + b.call(dot.intrinsic, INT, total.lanes, x, weights)
        return total + x.to(INT) * weights.to(INT)

    def _finish(self, vectors: list[Register], cursors: list[Cursor], columns: int) -> None:
        """Results that will be narrowed go in pairs, which pack into one register."""
        joined, start = 2 if cursors[-1].view.array.itemsize < 4 else 1, 0
        for first in range(0, len(vectors), joined):
            value, *partner = vectors[first : first + joined]
            if partner:
                value = value.shuffle(range(2 * value.lanes), partner[0])
            count = min(value.lanes, columns - start)
            self.epilogue.finish(value, [cursor.along(start) for cursor in cursors], count)
            start += count


_RowFinder = Callable[[list[Index], Index, int], list[Cursor]]  # Batch, first row, how many.


def _pad(array: Array, axis: int, multiple: int) -> Array:
    pads = [(0, 0)] * array.ndim
    pads[axis] = 0, -array.shape[axis] % multiple
    return np.pad(array, pads) if pads[axis][1] else array
