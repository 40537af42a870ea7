"""Writes a block at a place that is known only at run time."""

from __future__ import annotations

import math

from tensorkiln.runtime.native.builder import unravel
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import INDEX
from tensorkiln.runtime.native.views import View


def write_block(plan: Plan, block: View, start: View, result: View) -> None:
    """`start` is clamped, so that the block always lies within `result`."""
    *outer, inner = block.shape
    lanes, room = plan.target.lanes, [x - y for x, y in zip(result.shape, block.shape)]
    with plan.kernel(math.prod(outer), block.array.size) as b:
        corner = [
            b.at(start, axis).read().clamp(0, most).to(INDEX) if most else 0
            for axis, most in enumerate(room)
        ]
        for task in b.tasks():
            row = unravel(task, outer)
            for column, count in b.chunks(inner, lanes):
                place = [x + y for x, y in zip(corner, [*row, column])]
                b.at(result, *place).store(b.at(block, *row, column).load(lanes, count), count)
