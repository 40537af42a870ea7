"""A float module of builtins, calibrated once and then quantized by any number of recipes."""

from __future__ import annotations

import gc
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from copy import copy
from typing import TYPE_CHECKING, Any

from tensorkiln.analysis import elements
from tensorkiln.backends.tflite.quantize import ends, passes, weights
from tensorkiln.backends.tflite.quantize.backend import TflBackend
from tensorkiln.backends.tflite.quantize.borders import STANDARDIZED
from tensorkiln.backends.tflite.quantize.counts import multiply_adds_by_precision, weights_by_type
from tensorkiln.backends.tflite.quantize.fragile import FragileOps
from tensorkiln.backends.tflite.quantize.gates import GATE, is_silu_gate
from tensorkiln.backends.tflite.quantize.inputs import copies_of, input_range
from tensorkiln.backends.tflite.quantize.poles import log_front_end
from tensorkiln.backends.tflite.quantize.probes import Noise, NoiseMeter
from tensorkiln.backends.tflite.quantize.ranges import avoid_traps, without_saturated
from tensorkiln.backends.tflite.quantize.refinements import (
    GOOD_ENOUGH,
    Refinements,
    Trials,
    cost_of_integers,
)
from tensorkiln.backends.tflite.quantize.sensitivity import (
    noisiest_tensors,
    ops_around,
    within_share,
)
from tensorkiln.backends.tflite.quantize.streams import stream_of
from tensorkiln.backends.tflite.quantize.variants import Variant
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return, distinct_signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import I4, I8, I16, Module, Op, Scalar, Value
from tensorkiln.quantize import quantizer
from tensorkiln.quantize.backend import replace_constant
from tensorkiln.quantize.calibration import activations, annotate, calibrate, spread_of
from tensorkiln.quantize.equalize import can_equalize
from tensorkiln.quantize.fitting import fit_alone, fit_layers
from tensorkiln.quantize.methods import Method
from tensorkiln.quantize.options import has_trained_ranges
from tensorkiln.quantize.parameters import Range, span
from tensorkiln.quantize.prepare import (
    STAYS_FLOAT,
    IntegerIO,
    computes_reals,
    insert_casts,
    resolve,
)
from tensorkiln.quantize.quantizer import Counts, Quantization, Streams
from tensorkiln.quantize.recipe import FLOAT32, PRECISIONS, Precision, Recipe, Veto
from tensorkiln.quantize.search import Sensitivity
from tensorkiln.quantize.statistics import Detail, Statistics
from tensorkiln.rewrite import apply_rules
from tensorkiln.transforms import equivalents
from tensorkiln.transforms.aliasing import separate_aliases
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.optimize.guard import Where

if TYPE_CHECKING:
    from concurrent.futures import Executor

HEADROOM = 2  # Of 16-bit ranges: one bit is a small price for never clipping.
FEW_VALUES = 10_000  # Of fewer, the extremes clip more on other samples than int8 rounds off.
SPARSE_HEADROOM = 1.5  # Of a float output that showed so few.

FLOAT_SHARE = 0.1  # Of the multiply-adds: what a model that is not ruined may compute in float.

NOISY = "rounding a tensor of it makes much of the model's noise"
STREAM = "the ops between a transformer's matmuls need more than 8 bits"
MILDER = {
    "int4": ("int8", "int16x8", "dynamic", "float16"),
    "int8-per-tensor": ("int8", "int16x8", "dynamic", "float16"),
    "int8": ("int16x8", "dynamic", "float16"),
    "int16x8": ("int8", "dynamic", "float16"),
    "dynamic": ("weight-only", "float16"),
    "weight-only": ("dynamic", "float16"),
    "weight-only-int4": ("dynamic", "float16"),
}


class Quantizer(quantizer.Quantizer):
    """`method` None is the default, which takes whichever `Refinements` help.

    `vetoes` and `runs` speak for a device: the precisions that it takes, and the ops.
    """

    modes, milder = (*PRECISIONS, "auto"), MILDER

    def __init__(
        self,
        module: Module,
        method: Method | None = None,
        io_type: Scalar | tuple[Scalar, Scalar] | None = None,  # A pair is for inputs, outputs.
        vetoes: Iterable[Veto] = (),
        executor: Executor | None = None,
        runs: Callable[[Op], bool] = lambda _: True,
        on_xnnpack: bool = True,
    ) -> None:
        super().__init__(executor)
        self._for_kernels = [Where(runs, rule) for rule in equivalents.FOR_KERNELS]
        self._pool_by_mean = Where(runs, equivalents.pool_by_mean)
        self.module, self.method, self._on_xnnpack = module.clone(), method, on_xnnpack
        self.io_type = (io_type, io_type) if isinstance(io_type, Scalar) else io_type
        self.backend = TflBackend(vetoes)
        self._integer_io = IntegerIO(*(side.is_integer for side in self.io_type or ()))
        self._fragile = FragileOps(self.backend, self._integer_io)
        if has_trained_ranges(module):
            pairs = (op for op in module.walk() if isinstance(op, tfl.Quantize))
            is_wide = any(tfl.stored(op.result) is I16 for op in pairs)
            self.trained_precision = "int16x8" if is_wide else "int8"
        self.chosen = Refinements()
        self._inputs: dict[tuple[str, str], Range] = {}
        weights.widen(self.module)
        apply_rules(self.module, [*passes.FOR_TRAINED_LAYERS, passes.drop_mild_clip], folding=False)
        _name_layers(self.module)
        self._plain = Variant(self.module, {}, self.backend, self._observe)
        self._variants = {Refinements(): self._plain}

    @property
    def layer_names(self) -> list[str]:
        return [op.loc for op in self.module.walk() if computes_reals(op, self.backend)]

    @property
    def refinements(self) -> list[str]:
        return [name for name, taken in self.chosen._asdict().items() if taken]

    def recipe_for(self, mode: str) -> Recipe:
        return weights.weight_only_recipe(self.module) if mode == "weight-only" else Recipe(mode)

    def facts(self, module: Module) -> dict[str, Any]:
        counts = multiply_adds_by_precision(module)
        return {"weights": weights_by_type(module), "multiply_adds": counts}

    def calibrate(self, data: Streams, counts: Counts | None = None, effort: int = 1) -> None:
        detail = Detail.CHANNELS if self.method is None else self.method.detail
        apply_rules(self.module, self._for_kernels, folding=False)
        for key, function, *_ in distinct_signatures(self.module):
            samples = spread_of(data[key], self.backend.probe(self.module, key), effort)
            probe = self.backend.probe(self.module, key, detail is not Detail.HISTOGRAM)
            seen = calibrate(
                function, probe, samples, detail, self.executor, (counts or {}).get(key)
            )
            self._plain.seen.update(seen)
            self.samples[key], self.sample_count = samples.kept, samples.count
            self.held_out[key] = samples.held_out
        if self.method is None:
            self._choose_refinements()

    def _choose_refinements(self) -> None:
        """Tries each refinement at int8, without the fit, which is slow and checks itself."""
        meter = NoiseMeter(self.module, self.samples)

        def measure(chosen: Refinements, quantizer: Quantizer = self) -> Noise:
            gc.collect(0)  # `convert` pauses the collector, and each trial leaves a model behind.
            return meter(quantizer._build(Recipe("int8"), chosen).module, ignore_bias=True)

        functions, seen = self._plain.functions, self._plain.seen
        stream = [op for each in functions for x in stream_of(each, self.backend) for op in x.ops]
        has_float = not all(self.backend.veto(op, FLOAT32) for op in stream)
        offered = self._offered(bool(stream), has_float)
        trials = Trials(measure, offered, self._noisiest_tensors, any(self._integer_io))
        start = trials.with_stream(
            Refinements(split_hard_swish="split_hard_swish" in offered), has_float
        )
        fragile = self._fragile.ends_to_try(
            start, functions, seen, {*stream} if start.wide_stream else ()
        )
        start = trials.with_ends(start, fragile)
        for key, _, inputs, _ in distinct_signatures(self.module):
            for name in (name for name, value in inputs.items() if value in seen):
                bounds = seen[inputs[name]].range
                self._inputs[key, name] = input_range(meter, key, name, bounds, trials.noise(start))
                if self._inputs[key, name] != bounds:
                    trials.forget()
        chosen = trials.with_the_rest(start, fragile)
        if stream and not has_float and trials.noise(chosen) > GOOD_ENOUGH:
            on_cpu = copy(self)
            on_cpu.backend = TflBackend()
            scales = "scale_channels" in offered
            best = Refinements(wide_stream=True, scale_channels=scales, smooth=scales)
            self.warnings += cost_of_integers(
                chosen, trials.noise(chosen), measure(best, on_cpu).overall
            )
        # A transformer's int8 weights make next to none of its noise, and a fit only overfits.
        self.chosen = chosen._replace(
            fit_weights="fit_weights" in offered and not chosen.wide_stream
        )
        self._variants = {Refinements(): self._plain, chosen.rewrites: self._variant(chosen)}

    def _offered(self, has_stream: bool, has_float: bool) -> set[str]:
        """Returns the refinements that could change this model."""
        kinds = {type(op) for op in self.module.walk()}
        has_own_weights = not _shares_weights(self.module)
        splits = has_own_weights and self._on_xnnpack and tfl.HardSwish in kinds
        has_sets = any(can_equalize(function, self.backend) for function in self._plain.functions)
        applies = {
            "wide_stream": has_stream,
            "scale_channels": has_own_weights,
            "balance_softmax": has_float and tfl.Softmax in kinds,
            "split_hard_swish": splits,
            "equalize": has_own_weights and (has_sets or splits),
            "equalize_silu": has_own_weights and any(map(is_silu_gate, self.module.walk())),
            "pool_as_mean": tfl.AveragePool2D in kinds,
            "clip": True,
            "fit_weights": has_own_weights,
        }
        return set(filter(applies.get, applies))

    def _noisiest_tensors(self, chosen: Refinements) -> tuple[list[Value], list[Value]]:
        """Returns the noisiest that could be float: those that would cost little, and all."""
        variant, stream = self._variant(chosen), set(self._variant(chosen).stream)

        def may_be_float(value: Value) -> bool:
            ops = [op for op in ops_around(value, self.backend) if op not in stream]
            is_inner = value.block is not None and isinstance(value.block.owner, Func)
            return is_inner and bool(ops) and not any(self.backend.veto(op, FLOAT32) for op in ops)

        values = [x for each in variant.functions for x in activations(each) if x in variant.seen]
        ranges = {x: self._range(x, chosen, is_wide=False) for x in filter(may_be_float, values)}
        ranges = {x: bounds for x, bounds in ranges.items() if math.isfinite(span(bounds))}
        # The other samples are left to confirm the ranking.
        half = {key: each[: max(len(each) // 2, 2)] for key, each in self.samples.items()}
        meter = NoiseMeter(variant.module, half)
        worst = noisiest_tensors(
            variant.module, ranges, self.backend, lambda m: meter(m, True).overall
        )
        return within_share(list(worst), variant.module, self.backend, FLOAT_SHARE), list(worst)

    def _observe(self, module: Module, detail: Detail) -> dict[Value, Statistics]:
        seen: dict[Value, Statistics] = {}
        for key, function, *_ in distinct_signatures(module):
            probe = self.backend.probe(module, key, detail is not Detail.HISTOGRAM)
            seen |= calibrate(function, probe, self.samples[key], detail, self.executor)
        return seen

    def _variant(self, chosen: Refinements) -> Variant:
        if chosen.rewrites not in self._variants:
            self._variants[chosen.rewrites] = self._plain.rewritten(chosen)
        return self._variants[chosen.rewrites]

    def sensitivities(self) -> dict[str, Sensitivity]:
        module = self._variant(self.chosen).module
        found: dict[str, Sensitivity] = {}
        for signature in distinct_signatures(module) if self.samples else ():
            samples = self.samples[signature.key]
            meter = NoiseMeter(module, {signature.key: samples})
            front_end = log_front_end(signature.function)
            for layer, operands in fit_alone(signature, self.backend, samples, I4):
                if not (layer.op in front_end or self.backend.veto(layer.op, PRECISIONS["int4"])):
                    mapping: dict[Value, Value] = {}
                    trial = module.clone(mapping)
                    for place, array in operands.items():
                        replace_constant(mapping[layer.op.result].op or layer.op, place, array)
                    noise, size = found.get(layer.op.loc, (0.0, 0))
                    size += operands[layer.weight].size
                    found[layer.op.loc] = Sensitivity(noise + meter(trial).overall, size)
        return found

    def build(self, recipe: Recipe) -> Quantization:
        has_int8 = any(each.activations is I8 for each in recipe.precisions)
        chosen = self.chosen if has_int8 else self.chosen.without_int8
        if chosen.wide_stream and any(each.weights is I4 for each in recipe.precisions):
            chosen = chosen._replace(fit_weights=not _shares_weights(self.module))
        return self._build(recipe, chosen)

    def _build(self, recipe: Recipe, chosen: Refinements) -> Quantization:
        mapping: dict[Value, Value] = {}
        variant = self._variant(chosen)
        module, left_in_float = variant.module.clone(mapping), {}
        ranges = {mapping[x]: seen.range for x, seen in variant.seen.items()}
        fragile: dict[Op, str] = {}
        for signature in distinct_signatures(module):
            fragile |= self._fragile.find(signature.function, chosen, recipe, ranges)
        overrides = self._overrides(chosen, mapping, recipe)

        def precision(op: Op) -> Precision:
            return FLOAT32 if op in fragile else overrides[op][0] if op in overrides else recipe(op)

        if self.io_type or any(each.activations for each in recipe.precisions):
            in_float = {op: why for op, (other, why) in overrides.items() if not other.activations}
            for op, reason in (in_float | fragile).items():
                op.attributes[STAYS_FLOAT] = reason
            self._prepare(
                module,
                mapping,
                chosen,
                lambda op: precision(op) if op in overrides and op not in in_float else recipe(op),
            )
            marked = (op for op in module.walk() if STAYS_FLOAT in op.attributes)
            left_in_float = {op: op.attributes[STAYS_FLOAT] for op in marked}
            passes.quantize(module)
            passes.post_quantize(module, emit_quant_adaptor_ops=self.io_type is None)
            if self.io_type:
                passes.convert_io(module, *self.io_type)
        else:
            left_in_float = {op: why for op, why in fragile.items() if weights.is_layer(op)}
        self._balance_inputs(module, precision)
        vetoed = passes.shrink_weights(module, self.backend, precision)
        eliminate_common_subexpressions(module)
        separate_aliases(module)
        return Quantization(module, list((vetoed | left_in_float).items()))

    def _balance_inputs(self, module: Module, precision: Callable[[Op], Precision]) -> None:
        """Readies the first layers that get integer weights under float activations."""
        store = weights.WeightStore()
        for _, function, *_ in distinct_signatures(module):
            for layer in ends.input_end(function, self.backend).layers:
                stored, _ = resolve(layer.op, precision(layer.op), self.backend)
                is_hybrid = stored.activations is None and stored.weights in (I8, I4)
                if is_hybrid and store.places(layer.op, stored):
                    ends.balance_inputs(layer)

    def _overrides(
        self, chosen: Refinements, mapping: dict[Value, Value], recipe: Recipe
    ) -> dict[Op, tuple[Precision, str]]:
        """Returns the int8 ops that refinements give another precision, with the reason."""
        gates = (x.op for x in mapping.values() if x.op and x.name.endswith(GATE))
        overrides = dict.fromkeys(
            gates, (PRECISIONS["int8-per-tensor"], "")
        )  # A sixth of the bytes.
        for op in (mapping[each.results[0]].op for each in self._variant(chosen).stream):
            assert op is not None
            if not self.backend.veto(op, FLOAT32):
                overrides[op] = PRECISIONS["dynamic"], STREAM  # A table stays int8.
            elif not (weights.weight_axes(op) or self.backend.veto(op, PRECISIONS["int16x8"])):
                overrides[op] = PRECISIONS["int16x8"], STREAM
        around = FLOAT32 if chosen.float_weights else PRECISIONS["weight-only"]
        for value in chosen.float_tensors:
            overrides |= dict.fromkeys(ops_around(mapping[value], self.backend), (around, NOISY))
        return {op: each for op, each in overrides.items() if recipe(op).activations is I8}

    def _prepare(
        self,
        module: Module,
        mapping: dict[Value, Value],
        chosen: Refinements,
        precision: Callable[[Op], Precision],
    ) -> None:
        seen = self._variant(chosen).seen
        integer_io = self._integer_io
        cloned = {mapping[x]: statistics for x, statistics in seen.items()}
        ranges = {mapping[x]: self._range(x, chosen, _is_wide(mapping[x], precision)) for x in seen}
        for signature in distinct_signatures(module):
            for name, value in signature.inputs.items():
                if (signature.key, name) in self._inputs and not _is_wide(value, precision):
                    ranges |= dict.fromkeys(
                        copies_of(value, self.backend), self._inputs[signature.key, name]
                    )
            avoid_traps(
                signature.function, self.backend, precision, ranges, cloned, integer_io.outputs
            )
        annotate(ranges)
        if chosen.pool_as_mean:
            apply_rules(module, [self._pool_by_mean], folding=False)
        for signature in distinct_signatures(module):
            insert_casts(signature.function, self.backend, precision, integer_io)
            if chosen.fit_weights:
                fit_layers(signature, self.backend, self.samples[signature.key])

    def _range(self, value: Value, chosen: Refinements, is_wide: bool) -> Range:
        variant = self._variant(chosen)
        seen = variant.seen[value]
        if self.method is not None:
            return self.method(seen)
        if is_wide:
            return HEADROOM * seen.range[0], HEADROOM * seen.range[1]
        if self._is_sparse_output(value, seen):
            return SPARSE_HEADROOM * seen.range[0], SPARSE_HEADROOM * seen.range[1]
        clips = chosen.clip and not value.name.endswith(STANDARDIZED)
        bounds = variant.clipped.get(value, seen.range) if clips else seen.range
        return without_saturated(value, bounds)

    def _is_sparse_output(self, value: Value, seen: Statistics) -> bool:
        """Returns whether a layer writes it as a float output, with too few values to bound it."""
        if self._integer_io.outputs or not (value.op and self.backend.layer(value.op)):
            return False
        users = (user for x in copies_of(value, self.backend) for user in x.users)
        is_output = any(isinstance(user, Return) for user in users)
        return is_output and seen.count * elements(value) < FEW_VALUES


def _is_wide(value: Value, precision: Callable[[Op], Precision]) -> bool:
    """Returns whether it is held in int16: by its op, or for an input by any user."""
    ops = [value.op] if value.op and precision(value.op).activations else value.users
    return any(precision(op).activations is I16 for op in ops)


def _shares_weights(module: Module) -> bool:
    """Returns whether signatures share weights, which a fit for each would store twice."""
    owners: dict[Hashable, Func] = {}
    for _, function, *_ in distinct_signatures(module):
        for op in function.walk():
            for place in weights.weight_axes(op):
                array = value.constant if (value := op.operands[place]) else None
                if array is not None and array.size >= weights.MIN_ELEMENTS:
                    key = array.shape, array.flat[: weights.MIN_ELEMENTS].tobytes()
                    if owners.setdefault(key, function) is not function:
                        return True
    return False


def _name_layers(module: Module) -> None:
    """Names the ops of a stripped file, since recipes go by name."""
    counts: Counter[str] = Counter()
    for op in module.walk():
        if not op.loc and op.constant is None and op.results:
            kind = op.name.rpartition(".")[2]
            op.loc = op.results[0].name or f"{kind}_{counts[kind]}"
            counts[kind] += 1


def refuse_integer_ops(module: Module) -> None:
    for op in module.walk():
        is_computed = isinstance(op, tfl.TflOp) and not isinstance(op, tfl.Quantize | tfl.Gather)
        if is_computed and any(map(tfl.quantized_element, op.results)):
            raise ModelError(f"it is quantized already ({op} is); start from the float model")
