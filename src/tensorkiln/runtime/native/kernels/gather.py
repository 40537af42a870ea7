"""Copies the parts of a tensor that run-time indices pick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorkiln.runtime.native.builder import Builder, offset, unravel
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.kernels.map_reduce import lanes_for
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import INDEX, Index
from tensorkiln.runtime.native.views import Size, View, capacity_of, merged_axes


class Picks(NamedTuple):
    indices: View  # [*the result's leading axes, one for each picked axis]
    grid: Sequence[Size]  # The parts of those leading axes. No index beyond them is read.
    limits: Sequence[Sequence[Size]]  # Of each picked axis, as the sizes that were merged into it.
    fault: View  # The number of the first op to meet a wrong index, that index, and its limit.
    number: int  # Of this op, from 1.


def gather(plan: Plan, source: View, picks: Picks, epilogue: Epilogue) -> None:
    """Emits it for a `source` of [*picked axes, *the result's axes]."""
    depth, rank, axes = len(picks.limits), len(picks.grid), len(picks.indices.shape) - 1
    first, strides = source[(*[0] * depth, ...)].with_sizes(()), source.strides[:depth]
    *middle, inner = merged_axes([first, *epilogue.views], axes, len(first.shape))
    shape = *map(capacity_of, picks.grid), *middle, inner
    first, epilogue = first.reshape(*shape), epilogue.rearranged(lambda view: view.reshape(*shape))
    picks = picks._replace(indices=picks.indices.reshape(*shape[:rank], depth))
    lanes = lanes_for(inner, plan.target.tile_width)
    with plan.kernel([*picks.grid, *epilogue.sizes[rank:-1]], math.prod(shape) / 4) as b:
        for index in b.tasks():
            row = b.at(first, *index) + offset(_positions(b, picks, index[:rank]), strides)
            for start, count in b.chunks(inner, lanes):
                cursors = [b.at(view, *index, start) for view in epilogue.views]
                epilogue.finish(row.along(start).load(lanes, count), cursors, count)


def _positions(b: Builder, picks: Picks, place: list[Index]) -> list[Index]:
    """Reads one set of indices. One that is out of range is reported, and then clamped."""
    positions = []
    for axis, parts in enumerate(picks.limits):
        given, sizes = b.at(picks.indices, *place, axis).read().to(INDEX), [*map(b.size, parts)]
        limit = b.index(math.prod(sizes))
        index = given.max(0).min(limit - 1)
        for _ in b.when(index.equals(given).equals(0)):
            for _ in b.when(b.at(picks.fault, 0).read().equals(0)):
                for word, value in enumerate([b.index(picks.number), given, limit]):
                    b.at(picks.fault, word).write(value)
        strides = [math.prod(map(capacity_of, parts[n + 1 :])) for n in range(len(parts))]
        positions.append(offset(unravel(index, sizes), strides))
    return positions
