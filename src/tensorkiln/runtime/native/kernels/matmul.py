"""Matmuls, which with the right views are also convolutions.

A tile of rows × vectors stays in registers. Each step along the depth loads a row of weights and
multiplies it by one broadcast value for each row. Rows may lie anywhere, so nothing is unfolded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.kernels.row_tables import Rows, row_count
from tensorkiln.runtime.native.kernels.tiles import Panels, padded, tiling_for
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import FLOAT, INT, Index, Register
from tensorkiln.runtime.native.views import Length, Size, View, capacity_of, merged_axes, parts_in

CACHED_WEIGHTS = 128 << 10  # Bytes. Up to this, each tile of rows meets all weights in turn.
CACHED_ROWS = 200 << 10  # Otherwise, this many bytes of rows meet one panel after another.
CACHED_RESULTS = 256 << 10  # Larger results are then fetched ahead, while their tile is summed.
FEW_TILES = 3  # Of dynamic rows: so many fetch the next panel between them.
SHORT_RUN = 9  # Iterations that are unrolled whole.


def multiply(
    plan: Plan,
    left: View,
    right: Array | View | Panels,
    bias: Array | None,
    epilogue: Epilogue,
    batch_rank: int = 0,
    depth: Length | None = None,
) -> Panels:
    """Emits [*batch, *rows, *depth] · [*batch, depth, columns] + [*batch, columns].

    The result is [*batch, *rows, columns]. Integers are multiplied as they are held, and `right`
    then fits the target's weights. `depth` is given if it is dynamic. Returns `right` as it is
    packed, for other rows to share.
    """
    matmul = Matmul(plan, left, right, bias, epilogue, batch_rank, depth)
    matmul.emit(plan)
    return matmul.panels


class Tile(NamedTuple):
    batch: list[Index]
    number: Index
    panel: Index
    use: Index  # Among the `uses` tiles that share the fetching of the next panel.
    uses: int


class Matmul:
    registers_per_sum = 1

    def __init__(
        self,
        plan: Plan,
        left: View,
        right: Array | View | Panels,
        bias: Array | None,
        epilogue: Epilogue,
        batch_rank: int = 0,
        depth: Length | None = None,
    ) -> None:
        left, epilogue = epilogue.parted(left, batch_rank, len(epilogue.shape) - 1)
        self.target, self.epilogue, target = plan.target, epilogue, plan.target
        *kept, self.columns = epilogue.shape
        self.batch, sizes = epilogue.sizes[:batch_rank], epilogue.sizes[batch_rank:-1]
        self.rows, self.row_count = math.prod(kept[batch_rank:]), row_count(plan, sizes)
        self.dot = None if left.kind == FLOAT else target.dot_on(left.array.dtype)
        self.group = self.dot.group if self.dot else 1
        self.tiling = tiling_for(
            target,
            self.row_count,
            self.columns,
            dot=self.dot,
            width=right.width if isinstance(right, Panels) else None,
            registers_per_sum=self.registers_per_sum,
        )
        self.panel_count = math.ceil(self.columns / self.tiling.width)

        # The depth is loops around a run of adjacent values, such as a row of a window.
        left = left.reshape(*kept, *merged_axes([left], len(kept), len(left.shape)))
        left = left if left.has_dense_rows and not depth else left[..., None]
        *self.loops, self.run = left.shape[len(kept) :]
        self.loop_sizes: Sequence[Size] = [depth] if depth else self.loops
        self.loop_strides, self.steps = left.strides[len(kept) :], math.ceil(self.run / self.group)
        self.left, *self.results = (
            Rows(plan, x, batch_rank, sizes) for x in (left, *epilogue.views)
        )

        width = self.tiling.width
        if isinstance(right, Panels):
            self.panels = right
        elif isinstance(right, View):
            self.panels = Panels.within(right, width)
        else:
            weights = right.astype(self._weight_dtype(right), copy=False)
            self.panels = Panels.packed(weights, width, self.run, self.group)
            if left.zero:  # Σ (held − zero) · w = Σ held · w − zero · Σ w
                bias = (0 if bias is None else bias) - left.zero * right.sum(-2, np.int64)
        dtype = np.int32 if self.dot else np.float32
        self.bias = None if bias is None else View.constant(padded(bias, -1, width).astype(dtype))

    def _weight_dtype(self, right: Array) -> str:
        """Returns the packed type. Integers used once stay narrow: fetching outweighs widening."""
        if not self.dot:
            return "float32"
        is_narrow = self.tiling.tiles == 1 and np.abs(right).max() < 128
        return "int8" if is_narrow else self.dot.weight

    def emit(self, plan: Plan) -> None:
        """Emits the tasks: each is a tile with every panel, or a block of tiles with one panel."""
        tiles, batches = self.tiling.tiles, math.prod(map(capacity_of, self.batch))
        left, depth = self.left.view, math.prod(self.loops) * self.run
        row_bytes = depth * left.array.itemsize
        rows_lead = batches == 1 and tiles > 1 and row_bytes * self.columns <= CACHED_WEIGHTS
        footprint = min(self.rows * row_bytes, left.buffer.array.nbytes / batches)
        block = 1 if rows_lead else math.ceil(tiles / math.ceil(footprint / CACHED_ROWS))
        is_dynamic = isinstance(self.row_count, Length)
        tile_count = parts_in(self.row_count, self.tiling.rows) if is_dynamic else tiles
        panels = parts_in(self.epilogue.sizes[-1], self.tiling.width)
        sharing = min(block, FEW_TILES) if is_dynamic else block
        grid = [*self.batch, parts_in(tile_count, block), 1 if rows_lead else panels]
        work = batches * self.rows * self.columns * (depth / self.group + 4)
        with plan.kernel(grid, work / self.target.lanes / min(2, self.rows / 4)) as b:
            for *batch, which, own_panel in b.tasks():
                first, is_even = which * block, tiles % block == 0 and not is_dynamic
                uses = block if is_even else b.index(b.size(tile_count) - first).min(block)
                for use in b.range(0, uses):
                    share = use if sharing == block else b.index(use).min(sharing - 1)
                    for panel in b.range(0, b.size(panels)) if rows_lead else [own_panel]:
                        self._emit_tile(b, Tile(batch, first + use, panel, share, sharing))

    def _emit_tile(self, b: Builder, tile: Tile) -> None:
        """Emits a body for each height and width that tiles have."""
        whole, rest = divmod(self.columns, self.tiling.width)
        large = [x for x in self.results if x.view.buffer.array.nbytes > CACHED_RESULTS]
        left = tile.panel * self.tiling.width
        for row, height in self._extents(b, tile.number):
            rows = tile.batch, row, height
            for result in large if tile.uses > 1 else ():
                for cursor in result.find(b, *rows):
                    cursor.along(left).prefetch()
            for columns in b.cases(tile.panel, whole, self.panel_count, self.tiling.width, rest):
                sums = self.accumulate(b, tile, self.left.find(b, *rows), columns)
                starts = zip(*(result.find(b, *rows) for result in self.results))
                for vectors, cursors in zip(sums, starts):
                    self.epilogue.finish_row(vectors, [x.along(left) for x in cursors], columns)

    def _extents(self, b: Builder, number: Index) -> Iterator[tuple[Index, int]]:
        """Yields a tile's first row and height, for each height that it may have."""
        tallest, tiles, tall = self.tiling[:3]
        if isinstance(self.row_count, Length):  # The last tile may be a third or two as tall.
            third = math.ceil(tallest / 3)
            rows = b.index(b.size(self.row_count) - number * tallest).min(tallest)
            for thirds in range(math.ceil(tallest / third)):
                for _ in b.when(((rows - 1) // third).equals(thirds)):
                    yield number * tallest, min(tallest, (thirds + 1) * third)
            return
        for height in b.cases(number, tall, tiles, tallest, tallest - 1):
            row = number * height + (0 if height == tallest else tall)
            overlaps = tall * tallest > self.rows  # Then the last tile repeats a few rows.
            yield b.index(row).min(self.rows - height) if overlaps else row, height

    def accumulate(
        self, b: Builder, tile: Tile, rows: list[Cursor], columns: int
    ) -> list[list[Register]]:
        to_step = self.panels.first.strides[-2]
        panel = b.at(self.panels.first, *tile.batch) + tile.panel * self.panels.stride
        unrolled = self.steps if self.steps <= SHORT_RUN else 2 if self.dot else 4
        iterations, rest = divmod(self.steps, unrolled)
        to_run = [math.prod(self.loops[axis + 1 :]) * self.steps for axis in range(len(self.loops))]

        def steps(
            run: list[Index], first: Index, count: int, sums: list[Register]
        ) -> list[Register]:
            depth = offset(run, self.loop_strides) + first * self.group
            done = offset(run, to_run) + first
            inputs, weights = [row + depth for row in rows], panel + done * to_step
            self.panels.prefetch_next(panel, done, count, tile.use, tile.uses)
            for each in range(count):
                at = [x + each * self.group for x in inputs]
                sums = self._step(sums, at, weights + each * to_step, columns)
            return sums

        def whole_run(run: list[Index], sums: list[Register]) -> list[Register]:
            sums = b.fold(
                [iterations], sums, lambda i, sums: steps(run, i[0] * unrolled, unrolled, sums)
            )
            return steps(run, iterations * unrolled, rest, sums) if rest else sums

        parts = self.target.vectors(columns)
        if self.bias is None:
            initial = [b.splat(0, INT if self.dot else FLOAT, lanes) for _, lanes in parts]
        else:
            bias = b.at(self.bias, *tile.batch) + tile.panel * self.tiling.width
            initial = [(bias + start).read(lanes) for start, lanes in parts]
        sums = b.fold([*map(b.size, self.loop_sizes)], initial * len(rows), whole_run)
        return [sums[first : first + len(parts)] for first in range(0, len(sums), len(parts))]

    def _step(
        self, sums: list[Register], inputs: list[Cursor], weights: Cursor, columns: int
    ) -> list[Register]:
        parts, group = self.target.vectors(columns), self.group
        if self.panels.is_packed:
            vectors = [(weights + x * group).read(lanes * group) for x, lanes in parts]
        else:
            vectors = [weights.along(x).load(lanes, min(lanes, columns - x)) for x, lanes in parts]
        return self.add_products(sums, inputs, vectors)

    def add_products(
        self, sums: list[Register], inputs: list[Cursor], vectors: list[Register]
    ) -> list[Register]:
        broadcasts = (self._broadcast(cursor, vectors[0].lanes) for cursor in inputs)
        terms = ((x, w) for x in broadcasts for w in vectors)
        return [
            total.builder.dot(self.dot, total, x, w) if self.dot else total + x * w
            for total, (x, w) in zip(sums, terms)
        ]

    def _broadcast(self, cursor: Cursor, lanes: int) -> Register:
        if self.group == 1:
            return cursor.read(1).shuffle([0] * lanes)
        return (
            cursor.read(1, INT)
            .shuffle([0] * (lanes // self.group))
            .bits_as(cursor.view.kind, lanes)
        )
