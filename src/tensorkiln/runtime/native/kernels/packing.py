"""Packs a quantized matrix that is known only at run time, for the target's dot product."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.runtime.native.builder import Builder
from tensorkiln.runtime.native.kernels.tiles import Panels
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import INT, Index, Register, interleaved
from tensorkiln.runtime.native.views import View, parts_in


def pack_matrix(plan: Plan, matrix: View) -> tuple[Panels, View, int]:
    """Packs [*batch, depth, columns] as weights w. Returns them, each column's Σw, and their 0."""
    *batch, depth, columns = matrix.shape
    lanes, width, dot = plan.target.lanes, plan.target.tile_width, plan.target.dot
    count, shift = math.ceil(columns / width), -128 if matrix.is_unsigned else 0
    packed = View.empty(
        [*batch, count, math.ceil(depth / dot.group), width * dot.group], dot.weight
    )
    sums = View.empty([*batch, 1, count * width], np.int32)

    def pack(b: Builder, index: list[Index], column: Index, taken: int) -> None:
        ones = b.splat(1, packed.kind, lanes * dot.group)

        def add(step: Index, rows: int, total: Register) -> Register:
            cursors = (b.at(matrix, *index, step * dot.group + x, column) for x in range(rows))
            loaded = [cursor.gather(lanes, taken) + shift for cursor in cursors]
            weights = interleaved(loaded + [loaded[0].like(0)] * (dot.group - rows))
            b.at(packed, *index, column // width, step, column % width * dot.group).write(weights)
            return b.dot(dot, total, ones, weights)

        whole, rest = divmod(depth, dot.group)
        (total,) = b.fold(
            [whole], [b.splat(0, INT, lanes)], lambda i, x: [add(i[0], dot.group, x[0])]
        )
        b.at(sums, *index, 0, column).write(add(whole, rest, total) if rest else total)

    whole, rest = divmod(columns, lanes)
    with plan.kernel(
        [*matrix.sizes[:-2], parts_in(matrix.sizes[-1], lanes)], matrix.array.size
    ) as b:
        for *index, which in b.tasks():
            for taken in b.cases(which, whole, whole + bool(rest), lanes, rest):
                pack(b, index, which * lanes, taken)
    first = packed[..., 0, :, :]
    panels = Panels(first, math.prod(first.shape[-2:]), width, is_packed=True)
    return panels, sums[..., :columns], matrix.zero + shift
