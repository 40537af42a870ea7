"""What calibration leaves in a graph, for the passes that choose quantization parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import Array, Op, Value

RESCALED = " (rescaled)"  # Ends the name of a tensor that is its source's times a gain per channel.


class Stats(Op, name="quantfork.stats"):
    """`arg`, seen to lie in `layerStats = [min, max]`. `axisStats` has a pair for each index."""

    arg: Value
    layerStats: Array
    axisStats: Array | None = None
    axis: int | None = None
    foldable = False

    @classmethod
    def of(cls, arg: Value, low: float, high: float) -> Stats:
        return cls(arg, np.array([low, high], np.float32))

    @property
    def range(self) -> tuple[float, float]:
        bounds = np.ravel(self.layerStats).tolist()
        if len(bounds) != 2 or not bounds[0] <= bounds[1]:
            raise self.error(f"layerStats must be [min, max], not {bounds}")
        return bounds[0], bounds[1]

    def compute(self, arg: Array) -> Any:
        return arg
