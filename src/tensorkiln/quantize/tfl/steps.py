"""Which of the default method's steps a model gains from, judged by the noise at its outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorkiln.quantize.tfl.outliers import LEAST_STEPS

RUINED = 0.1  # Noise, as a share of the signal. Only past this may ops be left in float.
CLEAR_GAIN = 2  # In noise. Ops stay in float only for a gain of this much.


class Steps(NamedTuple):
    """What is done beyond rounding to the nearest over the extremes that were seen."""

    spare_outliers: int = 0  # Activations with fewer typical steps than this stay in float.
    pool_as_mean: bool = False
    equalize: bool = False
    clip: bool = False
    fit_weights: bool = False


def choose_steps(noise: Callable[[Steps], float], has_pools: bool, has_own_weights: bool) -> Steps:
    """`noise` is asked the same again, so it should remember."""
    applies = {"pool_as_mean": has_pools, "equalize": has_own_weights, "clip": True}

    def improved(steps: Steps) -> Steps:
        for name in filter(applies.get, applies):
            steps = min(steps, steps._replace(**{name: True}), key=noise)
        return steps

    chosen = improved(Steps())
    if noise(chosen) > RUINED:
        sparing = [Steps(spare_outliers=bar) for bar in LEAST_STEPS]
        enough = max(CLEAR_GAIN * min(map(noise, sparing)), RUINED / 10)
        spared = improved(next((x for x in sparing if noise(x) <= enough), Steps()))
        chosen = spared if CLEAR_GAIN * noise(spared) < noise(chosen) else chosen
    return chosen._replace(fit_weights=has_own_weights)
