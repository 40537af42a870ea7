"""Chooses the refinements that a model gains from, by the noise at its outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tensorkiln.backends.tflite.quantize.outliers import LEAST_LEVELS

RUINED = 0.1  # Noise, as a share of the signal. Only past this may ops be left in float.
CLEAR_GAIN = 2  # In noise. Ops stay in float only for a gain of this much.
GOOD_ENOUGH = 0.002  # Noise in the outputs' columns, below which both ends stay in integers.


class Refinements(NamedTuple):
    """What is done beyond rounding to the nearest over the extremes that were seen."""

    float_inputs: bool = False  # With the first layers' input channels standardized.
    float_outputs: bool = False  # Likewise the last layers' output channels.
    spare_outliers: int = 0  # Activations with fewer typical levels than this stay in float.
    float_weights: bool = False  # So do the weights of the layers around them.
    pool_as_mean: bool = False
    equalize: bool = False
    clip: bool = False
    fit_weights: bool = False


def choose_ends(noise: Callable[[Refinements], float], fragile: Refinements) -> Refinements:
    """Returns the fewest float inputs and outputs, of `fragile`, that do about as well as all."""
    none = Refinements()
    if fragile == none or noise(none) <= GOOD_ENOUGH:
        return none
    enough = max(CLEAR_GAIN * noise(fragile), GOOD_ENOUGH)
    fewer = none, fragile._replace(float_inputs=False), fragile._replace(float_outputs=False)
    return next((each for each in fewer if noise(each) <= enough), fragile)


def choose_refinements(
    noise: Callable[[Refinements], float], ends: Refinements, has_pools: bool, has_own_weights: bool
) -> Refinements:
    """Adds the refinements that help. `noise` is asked the same again, so it should cache."""
    applies = {"pool_as_mean": has_pools, "equalize": has_own_weights, "clip": True}

    def improved(each: Refinements) -> Refinements:
        for name in filter(applies.get, applies):
            each = min(each, each._replace(**{name: True}), key=noise)
        return each

    chosen = improved(ends)
    if noise(chosen) > RUINED:
        sparing = [ends._replace(spare_outliers=bar) for bar in LEAST_LEVELS]
        enough = max(CLEAR_GAIN * min(map(noise, sparing)), RUINED / 10)
        spared = improved(next((x for x in sparing if noise(x) <= enough), ends))
        chosen = spared if CLEAR_GAIN * noise(spared) < noise(chosen) else chosen
    if noise(chosen) > RUINED:  # Dynamic kernels round each row, and a row may hold the outliers.
        exact = ends._replace(spare_outliers=LEAST_LEVELS[-1], float_weights=True)
        chosen = exact if noise(exact) < min(RUINED, noise(chosen) / CLEAR_GAIN) else chosen
    return chosen
