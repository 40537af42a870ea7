"""Activations whose range is set by a few outliers, as in a transformer's residual stream.

Clipping is no cure where later layers depend on the outliers, and a range that covers them leaves
the ordinary rows a level or two. The ops around such a tensor can only stay in float.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tensorkiln.backends.tflite.quantize.ranges import without_saturated
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Array, Op, Value
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.calibration import Probe, activations
from tensorkiln.quantize.parameters import activation_type
from tensorkiln.quantize.prepare import computes_reals
from tensorkiln.quantize.statistics import Statistics
from tensorkiln.runtime.values import Arrays

LEAST_LEVELS = 1, 2, 4, 8  # The bars that are tried. Normal values have about 30.


def typical_levels(
    function: Func, probe: Probe, samples: list[Arrays], seen: Mapping[Value, Statistics]
) -> dict[Value, float]:
    """Returns the root mean square of each activation's median row, in int8 levels."""
    sizes: dict[int, list[float]] = defaultdict(list)

    def watch(place: int, array: Array) -> None:
        if np.size(array):
            powers = np.square(np.atleast_2d(array), dtype=np.float64).mean(-1)
            if powers.any():  # Rows of zeros are exact.
                sizes[place].append(float(np.sqrt(np.median(powers[powers != 0]))))

    probe.run(samples, watch)
    levels = {}
    for place, value in enumerate(activations(function)):
        if place in sizes and value in seen and np.isfinite(seen[value].range).all():
            scale = activation_type(without_saturated(value, seen[value].range)).scales
            levels[value] = float(np.median(sizes[place]) / scale)
    return levels


def ops_around(value: Value, backend: Backend) -> list[Op]:
    """Returns the ops that would round it, if they computed in integers."""
    ops = [value.op, *value.users]
    return [op for op in ops if op and computes_reals(op, backend) and not op.regions]
