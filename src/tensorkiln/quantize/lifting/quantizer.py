"""A float module, lifted, calibrated on the evaluator and quantized in place."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tensorkiln.analysis import elements
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import distinct_signatures
from tensorkiln.dialects.quant import DequantizeCast, QuantizeCast
from tensorkiln.ir import Module, Op
from tensorkiln.quantize.calibration import calibrate, spread_of
from tensorkiln.quantize.fitting import fit_layers
from tensorkiln.quantize.lifting.aggregators import aggregators_to_stats, insert_aggregators
from tensorkiln.quantize.lifting.backend import LiftingBackend, real_values
from tensorkiln.quantize.methods import FITTED, Method, least_noise, method_named
from tensorkiln.quantize.options import QuantizationOptions
from tensorkiln.quantize.quantizer import Counts, Quantization, Quantizer, Streams
from tensorkiln.quantize.recipe import Precision, Recipe


class LiftingQuantizer(Quantizer):
    """`backend` has the module, with its units outlined. A subclass writes their integer forms."""

    modes = "int8", "weight-only", "int8-per-tensor", "float32"
    milder = dict.fromkeys(("int8", "int8-per-tensor", "float32"), ("weight-only",))

    def __init__(self, backend: LiftingBackend, options: QuantizationOptions) -> None:
        super().__init__()
        self.backend, self.module = backend, backend.module
        self.method_name = options.get("calibration_method") or FITTED
        self.fits_weights = False
        casts = (op for op in self.module.walk() if isinstance(op, QuantizeCast))
        if any(real_values(op.arg) is None for op in casts):
            self.trained_precision = "int8"

    def lower(self) -> None:
        """Lowers calls between casts to what the exporter takes."""
        raise NotImplementedError

    @property
    def layer_names(self) -> list[str]:
        """Returns what a recipe may select: each unit's layer, and its function."""
        return [name for call, unit in self.backend.calls for name in (call.loc, unit.name)]

    @property
    def refinements(self) -> list[str]:
        return ["clip", "fit_weights"] if self.fits_weights else []

    def calibrate(self, data: Streams, counts: Counts | None = None, effort: int = 1) -> None:
        method, signatures = method_named(self.method_name), distinct_signatures(self.module)
        # Each signature would fit, and so store, its own copy of the weights that they share.
        self.fits_weights = method is None and len(signatures) == 1
        choose = method or Method(least_noise)
        insert_aggregators(self.module, calibration_method=self.method_name)
        for key, function, *_ in signatures:
            probe = self.backend.probe(self.module, key)
            samples = spread_of(data[key], probe)
            total = (counts or {}).get(key)
            seen = calibrate(function, probe, samples, choose.detail, self.executor, total)
            self.samples[key], self.sample_count = samples.kept, samples.count
            self.held_out[key] = samples.held_out
            for op in function.walk():
                if isinstance(op, tf.CustomAggregator) and (found := seen.get(op.results[0])):
                    # Clipping buys resolution, which only an integer reader needs.
                    is_clipped = method or any(map(self.backend.composite, op.results[0].users))
                    bounds = choose(found) if is_clipped else found.range
                    op.attributes["min"], op.attributes["max"] = bounds
        aggregators_to_stats(self.module)

    def build(self, recipe: Recipe) -> Quantization:
        """Quantizes the module in place, and counts its units before they are inlined."""

        def wanted(op: Op) -> Precision:
            unit = self.backend.composite(op)
            return recipe.of(op.loc, unit.name) if unit else recipe(op)

        reasons = self.backend.insert_casts(wanted)
        for signature in distinct_signatures(self.module) if self.fits_weights else ():
            fit_layers(signature, self.backend, self.samples[signature.key])
        left_in_float = [
            {"name": call.loc, "op": unit.contraction.name, "reason": reasons[call]}
            for call, unit in self.backend.calls
            if call in reasons
        ]
        self._facts = {
            "weights": self._weights_by_type(),
            "multiply_adds": self._multiply_adds_by_precision(),
            "left_in_float": left_in_float,
            "functions": {unit.name: call.loc for call, unit in self.backend.calls},
        }
        self.lower()
        return Quantization(self.module)

    def facts(self, module: Module) -> dict[str, Any]:
        return self._facts

    def _multiply_adds_by_precision(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for call, _ in self.backend.calls:
            if self.backend.shares_scale(call):  # A table lookup.
                continue
            (x, weights, *_), result = call.inputs, call.results[0]
            depth = (x.tensor.shape or (1,))[-1] or 1
            if (layer := self.backend.layer(call)) and layer.window:
                depth = elements(weights) // ((result.tensor.shape or (1,))[-1] or 1)
            is_integer = all(isinstance(each.op, DequantizeCast) for each in (x, weights))
            counts["int8" if is_integer else "float32"] += elements(result) * depth
        return dict(counts.most_common())

    def _weights_by_type(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for weights in dict.fromkeys(self.backend.weights(call) for call, _ in self.backend.calls):
            is_integer = isinstance(weights.op, DequantizeCast)
            if is_integer or weights.constant is not None:
                counts["int8" if is_integer else "float32"] += weights.tensor.size or 0
        return dict(counts.most_common())
