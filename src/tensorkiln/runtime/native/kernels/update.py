"""Writes a block at a place that is known only at run time."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.runtime.native.builder import Builder
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import Index
from tensorkiln.runtime.native.views import View


def write_block(
    plan: Plan, block: View, corner_in: Callable[[Builder], list[Index]], result: View
) -> None:
    """`corner_in` computes a place at which the block, padding included, lies within `result`."""
    inner, lanes = block.shape[-1], plan.target.lanes
    with plan.kernel(block.sizes[:-1], block.array.size / lanes) as b:
        corner = corner_in(b)
        for row in b.tasks():
            for column, count in b.chunks(inner, lanes):
                place = [x + y for x, y in zip(corner, [*row, column])]
                b.at(result, *place).store(b.at(block, *row, column).load(lanes, count), count)
