"""Chooses the refinements that a model gains from, by the noise at its outputs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

from tensorkiln.backends.tflite.quantize.probes import Noise
from tensorkiln.ir import Value

# Noise is a share of the signal.
RUINED = 0.1  # Past this, any op may be left in float.
NOTICEABLE = 0.01  # Past this, a few may, unless the user asked for integer inputs or outputs.
GOOD_ENOUGH = 0.002  # Below this, all stay in int8.
CLEAR_GAIN = 2  # In noise. Many ops leave int8 only for a gain of this much,
SOME_GAIN = 1.25  # and a few, or ops that are added to the graph, for this much.

_ADDING_OPS = "balance_softmax", "equalize_silu"


class Refinements(NamedTuple):
    """What is done beyond rounding to the nearest over the extremes that were seen."""

    float_inputs: bool = False  # With the first layers' input channels standardized.
    float_outputs: bool = False  # Likewise the last layers' output channels.
    wide_stream: bool = False  # The ops between a transformer's matmuls are float, or else int16.
    scale_channels: bool = False  # The layers that write to that stream give each its own scale.
    smooth: bool = False  # Those that read from it get evener channels.
    balance_softmax: bool = False
    prescale_norms: bool = False  # For int16.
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
        return self._replace(
            pool_as_mean=False,
            clip=False,
            float_tensors=frozenset(),
            float_weights=False,
            fit_weights=False,
        )

    @property
    def without_int8(self) -> Refinements:
        """Returns those that still serve a recipe with no int8 activations."""
        kept = "float_inputs", "float_outputs", "equalize", "pool_as_mean", "clip", "fit_weights"
        return Refinements(**{name: getattr(self, name) for name in kept})


class Trials:
    """Measures sets of refinements, each once. Only the `offered` ones are tried.

    `noisiest` returns the tensors that make most noise: those that cost little in float, and all.
    """

    def __init__(
        self,
        measure: Callable[[Refinements], Noise],
        offered: Collection[str],
        noisiest: Callable[[Refinements], tuple[list[Value], list[Value]]],
        has_integer_io: bool,
    ) -> None:
        self._measure, self._offered, self._noisiest = cache(measure), offered, noisiest
        self._has_integer_io = has_integer_io

    def noise(self, chosen: Refinements) -> float:
        return self._measure(chosen).overall

    def _column_noise(self, chosen: Refinements) -> float:
        return self._measure(chosen).by_column

    def forget(self) -> None:
        self._measure.cache_clear()

    def with_stream(self, start: Refinements, has_float: bool) -> Refinements:
        """Widens a transformer's stream, with the scalings that help, if that clearly pays."""
        tolerated = RUINED if has_float and self._has_integer_io else GOOD_ENOUGH
        if "wide_stream" not in self._offered or self.noise(start) <= tolerated:
            return start
        # Either scaling may show its gain only with the other, so both are on until shown idle.
        scales = "scale_channels" in self._offered
        wide = start._replace(
            wide_stream=True, scale_channels=scales, smooth=scales, prescale_norms=not has_float
        )
        wide = min(wide._replace(smooth=False), wide, key=self.noise)
        wide = min(wide._replace(scale_channels=False), wide, key=self.noise)
        wide = self._improved(wide, "balance_softmax")
        return wide if CLEAR_GAIN * self.noise(wide) < self.noise(start) else start

    def with_ends(self, start: Refinements, fragile: Refinements) -> Refinements:
        """Adds the fewest float inputs and outputs, of `fragile`, that do about as well as all."""
        noise = self._column_noise
        if fragile == start or noise(start) <= GOOD_ENOUGH:
            return start
        enough = max(CLEAR_GAIN * noise(fragile), GOOD_ENOUGH)
        fewer = start, fragile._replace(float_inputs=False), fragile._replace(float_outputs=False)
        return next((each for each in fewer if noise(each) <= enough), fragile)

    def with_the_rest(self, start: Refinements, fragile: Refinements) -> Refinements:
        chosen, noise = self._refined(start), self._column_noise
        if start != fragile and noise(chosen) > RUINED:  # One fault may have hidden another.
            other = self._refined(fragile)
            chosen = other if CLEAR_GAIN * noise(other) < noise(chosen) else chosen
        return chosen

    def _refined(self, start: Refinements) -> Refinements:
        names = "pool_as_mean", "equalize", "equalize_silu", "clip"
        chosen = self._improved(start, *names)
        if self.noise(start) > RUINED and chosen != start:  # Such noise says little; ask again.
            chosen = self._improved(chosen, *names)
        keeps_int8 = self._has_integer_io or chosen.wide_stream
        if self.noise(chosen) > (RUINED if keeps_int8 else NOTICEABLE):
            chosen = self._with_float_tensors(chosen)
        return chosen

    def _improved(self, chosen: Refinements, *names: str) -> Refinements:
        """Adds, one after another, each refinement that lowers the noise."""
        for name in filter(self._offered.__contains__, names):
            change: dict[str, Any] = {name: True}
            trial = chosen._replace(**change)
            gain = SOME_GAIN if name in _ADDING_OPS else 1
            chosen = trial if gain * self.noise(trial) < self.noise(chosen) else chosen
        return chosen

    def _with_float_tensors(self, start: Refinements) -> Refinements:
        """Leaves the worst tensors in float: those that cost little, or more to avoid ruin."""
        noise, (cheap, worst) = self.noise, self._noisiest(start)
        chosen = start._replace(float_tensors=frozenset(cheap))
        chosen = chosen if SOME_GAIN * noise(chosen) < noise(start) else start
        if noise(chosen) <= RUINED or not worst:
            return chosen
        trials = [
            start._replace(float_tensors=frozenset(worst[: n + 1])) for n in range(len(worst))
        ]
        trials.append(trials[-1]._replace(float_weights=True))
        enough = max(CLEAR_GAIN * noise(trials[-1]), NOTICEABLE)
        spared = trials[bisect_left(trials, True, hi=len(worst), key=lambda x: noise(x) <= enough)]
        return spared if CLEAR_GAIN * noise(spared) < noise(chosen) else chosen


def cost_of_integers(chosen: Refinements, noise: float, with_float: float) -> list[str]:
    """Returns a warning if a transformer clearly loses by having no float between its matmuls."""
    if not noise > CLEAR_GAIN * with_float > 0:
        return []
    ours, best = (f"{-10 * math.log10(each):.0f} dB" for each in (noise, with_float))
    return [
        f"the target has no float, so the norms and the residual stream are "
        f"{'int16' if chosen.wide_stream else 'int8'}. On the calibration samples that gives "
        f"{ours} of signal to noise, where float would give {best}"
    ]
