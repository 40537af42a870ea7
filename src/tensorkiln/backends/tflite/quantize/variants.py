"""The float module as each set of refinements rewrites it, with its activations' statistics."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property

from tensorkiln.backends.tflite.quantize import borders, ends, gates, norms, streams
from tensorkiln.backends.tflite.quantize.refinements import Refinements
from tensorkiln.dialects.func import Func, distinct_signatures
from tensorkiln.ir import Module, Op, Value
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.equalize import equalize
from tensorkiln.quantize.methods import Method, least_noise
from tensorkiln.quantize.parameters import Range
from tensorkiln.quantize.statistics import Detail, Statistics

Seen = dict[Value, Statistics]
Observe = Callable[[Module, Detail], Seen]  # Runs the samples that were kept.


class Variant:
    """It computes what the float model does. No optimizer runs after it to fold its scales away."""

    def __init__(self, module: Module, seen: Seen, backend: Backend, observe: Observe) -> None:
        self.module, self.seen, self._backend, self._observe = module, seen, backend, observe
        self.stream: list[Op] = []

    @cached_property
    def clipped(self) -> dict[Value, Range]:
        """Returns the range of least error for each activation."""
        seen = self._observe(self.module, Detail.HISTOGRAM)
        ranges = {value: Method(least_noise)(each) for value, each in seen.items()}
        # What a gate shuts off is no part of a range.
        return {
            x: (max(low, self.seen[x].range[0]) if x in self.seen else low, high)
            for x, (low, high) in ranges.items()
        }

    def rewritten(self, chosen: Refinements) -> Variant:
        mapping: dict[Value, Value] = {}
        module, backend = self.module.clone(mapping), self._backend
        seen = {mapping[x]: copy(statistics) for x, statistics in self.seen.items()}
        variant = Variant(module, seen, backend, self._observe)
        if chosen.balance_softmax:
            variant._apply(streams.balance_softmaxes)
        if chosen.prescale_norms:
            variant._apply(norms.prescale_norms)
        seen = variant.seen
        for function in variant.functions:
            if chosen.float_inputs:
                ends.standardize_inputs(ends.input_end(function, backend), seen)
            if chosen.float_outputs:
                ends.standardize_outputs(ends.output_end(function, backend), backend, seen)
            if chosen.split_hard_swish:
                gates.split_hard_swishes(function, backend, seen)
            if chosen.equalize or chosen.equalize_silu:
                added = gates.open_silus(function, backend, seen) if chosen.equalize_silu else []
                equalize(function, backend, seen)
                gates.drop_identities(added, seen)
            if chosen.wide_stream:
                variant._widen_stream(function, chosen)
        return variant

    @property
    def functions(self) -> list[Func]:
        return [signature.function for signature in distinct_signatures(self.module)]

    def _apply(self, rewrite: Callable[[Func], None]) -> None:
        """Applies a rewrite whose new values have to be measured."""
        for function in self.functions:
            rewrite(function)
        known = {x: each for x, each in self.seen.items() if x.block is not None}
        known = {x: each for x, each in known.items() if not x.name.endswith(streams.BALANCED)}
        self.seen = self._observe(self.module, Detail.CHANNELS) | known

    def _widen_stream(self, function: Func, chosen: Refinements) -> None:
        for island in streams.stream_of(function, self._backend):
            has_norm = island.has_norm
            for value in island.values if chosen.smooth else ():
                borders.smooth(value, self._backend, self.seen, outliers_only=not has_norm)
            for value in island.values if chosen.scale_channels else ():
                borders.standardize_result(value, self._backend, self.seen)
        self.stream += (
            op for each in streams.stream_of(function, self._backend) for op in each.ops
        )
