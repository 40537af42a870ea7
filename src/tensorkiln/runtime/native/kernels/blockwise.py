"""Matmuls whose int4 weights have a scale for each block, and stay packed.

A byte holds a weight of two successive steps. Each is moved to the byte's top half, which makes it
a signed 16 · w at no further cost. A block's integer sums are scaled into float totals.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.kernels.matmul import Matmul, Tile
from tensorkiln.runtime.native.kernels.tiles import Panels, padded
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.vectors import FLOAT, INT, Index, Register
from tensorkiln.runtime.native.views import View

_VECTORS = 2  # Of a panel. Every result takes two registers, its sum and its total.
_EXPONENT_GAP = 2.0 ** (127 - 15)  # Between the biases of float32 and float16.


def pack_blocks(target: Target, weights: Array, scales: Array) -> Panels:
    """Packs [columns, depth] and float16 [columns, blocks]: each block's bytes, then its scales."""
    width, group, blocks = _VECTORS * target.lanes, target.dot.group, scales.shape[1]
    size = weights.shape[1] // blocks
    steps = padded(weights, 0, width).reshape(-1, width, blocks, size // (2 * group), 2, group)
    nibbles = (steps[..., 0, :] & 15 | steps[..., 1, :] << 4).transpose(0, 2, 3, 1, 4)
    halves = np.ascontiguousarray(
        padded(scales, 0, width).reshape(-1, width, blocks).swapaxes(1, 2)
    )
    parts = nibbles.reshape(len(halves), blocks, -1), halves.view(np.int8)
    first = View.constant(np.concatenate(parts, -1))[0]
    return Panels(first, first.array.size, width, is_packed=True)


def multiply_blocks(plan: Plan, left: View, panels: Panels, epilogue: Epilogue) -> None:
    """Emits [*rows, depth] · weights, with the integers of `left` as they are held."""
    _Blockwise(plan, left, panels, None, epilogue).emit(plan)


class _Blockwise(Matmul):
    registers_per_sum = 2

    def accumulate(
        self, b: Builder, tile: Tile, rows: list[Cursor], columns: int
    ) -> list[list[Register]]:
        lanes, group, width = self.target.lanes, self.group, self.panels.width
        blocks, length = self.panels.first.shape
        size, starts = self.run // blocks, range(0, columns, lanes)
        panel = b.at(self.panels.first) + tile.panel * self.panels.stride

        def add_block(index: list[Index], totals: list[Register]) -> list[Register]:
            block, inputs = panel + index[0] * length, [row + index[0] * size for row in rows]
            self.panels.prefetch_next(panel, index[0], 1, tile.use, tile.uses)
            sums = [b.splat(0, INT, lanes)] * len(totals)
            for depth in range(0, size, 2 * group):
                step = block + depth // 2 * width
                packed = [(step + start * group).read(lanes * group) for start in starts]
                sums = self.add_products(
                    sums, [x + depth for x in inputs], [w << 4 for w in packed]
                )
                later = [x + (depth + group) for x in inputs]
                sums = self.add_products(sums, later, [w & -16 for w in packed])
            halves = ((block + (size // 2 * width + 2 * x)).read(lanes, "i16") for x in starts)
            scales = [_widened(half) * (_EXPONENT_GAP / 16) for half in halves] * len(rows)
            return [t + s.to(FLOAT) * scale for t, s, scale in zip(totals, sums, scales)]

        zeros = [b.splat(0, FLOAT, lanes)] * (len(rows) * len(starts))
        totals = b.fold([blocks], zeros, add_block)
        return [totals[first : first + len(starts)] for first in range(0, len(totals), len(starts))]


def _widened(half: Register) -> Register:
    """Moves float16's fields to float32's, which any CPU can. The exponent keeps its bias."""
    return (half.to(INT) << 13 & ~0x70000000).bits_as(FLOAT)
