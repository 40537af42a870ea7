"""Resizing: each pixel is one of the image's, or lies between four."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor
from tensorkiln.runtime.native.kernels.epilogue import Epilogue
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.vectors import FLOAT, INDEX, Index, Register
from tensorkiln.runtime.native.views import View


class _Axis:
    """For each new index, the offsets of its one or two neighbours, and the second's weight."""

    def __init__(self, image: View, axis: int, positions: Array) -> None:
        positions = positions.clip(0, image.shape[axis] - 1)
        low, high = np.floor(positions), np.ceil(positions)
        neighbours = np.array([low, high] if (low != high).any() else [low], np.int64)
        self.offsets = View.constant(neighbours * image.strides[axis], np.int32)
        self.weights = View.constant(positions - low, np.float32)

    def neighbours(self, b: Builder, cursor: Cursor, index: Index) -> list[Cursor]:
        sides = range(self.offsets.shape[0])
        return [cursor + b.at(self.offsets, side, index).read().to(INDEX) for side in sides]

    def blend(self, b: Builder, values: list[Register], index: Index) -> Register:
        low, high = values[0], values[-1]
        if low is high:
            return low
        return low + (high - low) * b.at(self.weights, index).read(1).shuffle([0] * low.lanes)


def resample(plan: Plan, image: View, rows: Array, columns: Array, epilogue: Epilogue) -> None:
    """Emits a resize. `rows` and `columns` say where in the image those of the result lie."""
    width, channels = epilogue.shape[2:]
    down, across, lanes = _Axis(image, 1, rows), _Axis(image, 2, columns), plan.target.lanes
    with plan.kernel(epilogue.sizes[:2], math.prod(epilogue.shape) * 4 / lanes) as b:
        for n, y in b.tasks():
            lines = down.neighbours(b, b.at(image, n), y)
            for x in b.range(0, width):
                corners = [across.neighbours(b, line, x) for line in lines]
                for channel, count in b.chunks(channels, lanes):
                    loaded = (
                        [at.along(channel).load(lanes, count).to(FLOAT) for at in pair]
                        for pair in corners
                    )
                    value = down.blend(b, [across.blend(b, pair, x) for pair in loaded], y)
                    cursors = [b.at(view, n, y, x, channel) for view in epilogue.views]
                    epilogue.finish(value, cursors, count)
