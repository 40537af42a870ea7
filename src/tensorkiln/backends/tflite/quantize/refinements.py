"""Chooses the refinements that a model gains from, by the noise at its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensorkiln.ir import Value

# Noise is a share of the signal.
RUINED = 0.1  # Past this, any op may be left in float.
NOTICEABLE = 0.01  # Past this, a few may, unless the user asked for integer inputs or outputs.
GOOD_ENOUGH = 0.002  # Below this, all stay in int8.
CLEAR_GAIN = 2  # In noise. Many ops leave int8 only for a gain of this much,
SOME_GAIN = 1.25  # and a few, or ops that are added to the graph, for this much.


class Refinements(NamedTuple):
    """What is done beyond rounding to the nearest over the extremes that were seen."""

    float_inputs: bool = False  # With the first layers' input channels standardized.
    float_outputs: bool = False  # Likewise the last layers' output channels.
    wide_stream: bool = False  # The ops between a transformer's matmuls are float, or else int16.
    scale_channels: bool = False  # The layers that write to that stream give each its own scale.
    smooth: bool = False  # Those that read from it get evener channels.
    balance_softmax: bool = False
    split_hard_swish: bool = False
    equalize: bool = False
    equalize_silu: bool = False
    pool_as_mean: bool = False
    clip: bool = False
    float_tensors: frozenset[Value] = frozenset()  # The noisiest of the rewritten module.
    float_weights: bool = False  # Of the layers around those.
    fit_weights: bool = False

    @property
    def rewrites(self) -> Refinements:
        """Returns only those that rewrite the float module."""
        return Refinements(*self[: self._fields.index("pool_as_mean")])

    @property
    def without_int8(self) -> Refinements:
        """Returns those that still serve a recipe with no int8 activations."""
        kept = "float_inputs", "float_outputs", "equalize", "pool_as_mean", "clip", "fit_weights"
        return Refinements(**{name: getattr(self, name) for name in kept})


Measure = Callable[[Refinements], float]  # It is asked the same again, so it should cache.


def improved(
    noise: Measure, start: Refinements, names: Iterable[str], gain: float = 1
) -> Refinements:
    """Adds, one after another, each refinement that lowers the noise by more than `gain`."""
    for name in names:
        trial = start._replace(**{name: True})  # type: ignore[arg-type]
        start = trial if gain * noise(trial) < noise(start) else start
    return start


def choose_stream(
    noise: Measure, start: Refinements, extras: list[str], tolerated: float
) -> Refinements:
    """Widens a transformer's stream, with those of `extras` that help, if that clearly pays."""
    if noise(start) <= tolerated:
        return start
    wide = improved(noise, start._replace(wide_stream=True), extras)
    return wide if CLEAR_GAIN * noise(wide) < noise(start) else start


def choose_ends(noise: Measure, start: Refinements, fragile: Refinements) -> Refinements:
    """Adds the fewest float inputs and outputs, of `fragile`, that do about as well as all."""
    if fragile == start or noise(start) <= GOOD_ENOUGH:
        return start
    enough = max(CLEAR_GAIN * noise(fragile), GOOD_ENOUGH)
    fewer = start, fragile._replace(float_inputs=False), fragile._replace(float_outputs=False)
    return next((each for each in fewer if noise(each) <= enough), fragile)


def choose_float_tensors(
    noise: Measure, start: Refinements, cheap: list[Value], worst: list[Value]
) -> Refinements:
    """Leaves the `cheap` of the `worst` tensors in float if that helps, or more to avoid ruin."""
    chosen = start._replace(float_tensors=frozenset(cheap))
    chosen = chosen if SOME_GAIN * noise(chosen) < noise(start) else start
    if noise(chosen) <= RUINED:
        return chosen
    counts = [1 << power for power in range(len(worst).bit_length() + 1)]
    trials = [start._replace(float_tensors=frozenset(worst[:count])) for count in counts]
    trials.append(trials[-1]._replace(float_weights=True))
    enough = max(CLEAR_GAIN * min(map(noise, trials)), NOTICEABLE)
    spared = next((each for each in trials if noise(each) <= enough), chosen)
    return spared if CLEAR_GAIN * noise(spared) < noise(chosen) else chosen
