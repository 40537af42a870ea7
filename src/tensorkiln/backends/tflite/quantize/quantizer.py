"""A float module of builtins, calibrated once and then quantized by any number of recipes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorkiln.analysis import elements
from tensorkiln.backends.tflite.quantize import ends, passes, weights
from tensorkiln.backends.tflite.quantize.backend import TflBackend
from tensorkiln.backends.tflite.quantize.counts import multiply_adds_by_precision, weights_by_type
from tensorkiln.backends.tflite.quantize.fragile import FragileOps
from tensorkiln.backends.tflite.quantize.inputs import copies_of, input_range
from tensorkiln.backends.tflite.quantize.outliers import ops_around, typical_levels
from tensorkiln.backends.tflite.quantize.poles import log_front_end
from tensorkiln.backends.tflite.quantize.probes import Noise, NoiseMeter
from tensorkiln.backends.tflite.quantize.ranges import avoid_traps, without_saturated
from tensorkiln.backends.tflite.quantize.refinements import (
    CLEAR_GAIN,
    RUINED,
    Refinements,
    choose_ends,
    choose_refinements,
)
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return, distinct_signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import I4, I8, I16, Module, Op, Scalar, Value
from tensorkiln.quantize import quantizer
from tensorkiln.quantize.backend import replace_constant
from tensorkiln.quantize.calibration import annotate, calibrate, spread_of
from tensorkiln.quantize.equalize import equalize
from tensorkiln.quantize.fitting import fit_alone, fit_layers
from tensorkiln.quantize.methods import Method, least_noise
from tensorkiln.quantize.options import has_trained_ranges
from tensorkiln.quantize.parameters import Range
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

OUTLIERS = "outliers leave its other values too few int8 levels"
MILDER = {
    "int4": ("int8", "int16x8", "dynamic", "float16"),
    "int8-per-tensor": ("int8", "int16x8", "dynamic", "float16"),
    "int8": ("int16x8", "dynamic", "float16"),
    "int16x8": ("int8", "dynamic", "float16"),
    "dynamic": ("weight-only", "float16"),
    "weight-only": ("dynamic", "float16"),
    "weight-only-int4": ("dynamic", "float16"),
}


class _Calibrated(NamedTuple):
    module: Module
    seen: dict[Value, Statistics]
    clipped: dict[Value, Range]  # This and the next are filled when a refinement first needs them.
    typical_levels: dict[Value, float]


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
    ) -> None:
        super().__init__(executor)
        self._for_kernels = [Where(runs, rule) for rule in equivalents.FOR_KERNELS]
        self._pool_by_mean = Where(runs, equivalents.pool_by_mean)
        self.module, self.method = module.clone(), method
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
        self._plain = _Calibrated(self.module, {}, {}, {})
        self._rewritten = {
            Refinements(): self._plain
        }  # By the refinements that rewrite the float module.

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

        @cache
        def measure(chosen: Refinements) -> Noise:
            self.chosen = chosen
            return meter(self.build(Recipe("int8")).module, ignore_bias=True)

        def noise(chosen: Refinements) -> float:
            return measure(chosen).overall

        def column_noise(chosen: Refinements) -> float:
            return measure(chosen).by_column

        functions = [signature.function for signature in distinct_signatures(self.module)]
        fragile = self._fragile.ends_to_try(functions, self._plain.seen)
        start = choose_ends(column_noise, fragile)
        for key, _, inputs, _ in distinct_signatures(self.module):
            for name in (name for name, value in inputs.items() if value in self._plain.seen):
                seen = self._plain.seen[inputs[name]].range
                self._inputs[key, name] = input_range(meter, key, name, seen, noise(start))
                if self._inputs[key, name] != seen:
                    measure.cache_clear()
        has_own_weights = not _shares_weights(self.module)
        has_pools = any(isinstance(op, tfl.AveragePool2D) for op in self.module.walk())
        chosen = choose_refinements(noise, start, has_pools, has_own_weights)
        if start != fragile and column_noise(chosen) > RUINED:  # One fault may have hidden another.
            other = choose_refinements(noise, fragile, has_pools, has_own_weights)
            chosen = other if CLEAR_GAIN * column_noise(other) < column_noise(chosen) else chosen
        self.chosen = chosen._replace(fit_weights=has_own_weights)

    def _rewrite(self, chosen: Refinements) -> _Calibrated:
        mapping: dict[Value, Value] = {}
        module = self.module.clone(mapping)
        seen = {mapping[x]: copy(statistics) for x, statistics in self._plain.seen.items()}
        for _, function, *_ in distinct_signatures(module):
            if chosen.float_inputs:
                ends.standardize_inputs(ends.input_end(function, self.backend), seen)
            if chosen.float_outputs:
                end = ends.output_end(function, self.backend)
                ends.standardize_outputs(end, self.backend, seen)
            if chosen.equalize:
                equalize(function, self.backend, seen)
        return _Calibrated(module, seen, {}, {})

    def _clip(self, calibrated: _Calibrated) -> None:
        for key, function, *_ in distinct_signatures(calibrated.module):
            probe = self.backend.probe(calibrated.module, key)
            seen = calibrate(function, probe, self.samples[key], Detail.HISTOGRAM, self.executor)
            calibrated.clipped.update({x: Method(least_noise)(each) for x, each in seen.items()})

    def _find_outliers(self, calibrated: _Calibrated) -> None:
        for key, function, *_ in distinct_signatures(calibrated.module):
            probe = self.backend.probe(calibrated.module, key)
            found = typical_levels(function, probe, self.samples[key], calibrated.seen)
            calibrated.typical_levels.update(found)

    @property
    def _calibrated(self) -> _Calibrated:
        chosen = self.chosen
        chosen = Refinements(chosen.float_inputs, chosen.float_outputs, equalize=chosen.equalize)
        if chosen not in self._rewritten:
            self._rewritten[chosen] = self._rewrite(chosen)
        calibrated = self._rewritten[chosen]
        if self.chosen.clip and not calibrated.clipped:
            self._clip(calibrated)
        if self.chosen.spare_outliers and not calibrated.typical_levels:
            self._find_outliers(calibrated)
        return calibrated

    def sensitivities(self) -> dict[str, Sensitivity]:
        module = self._calibrated.module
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
        mapping: dict[Value, Value] = {}
        module, left_in_float = self._calibrated.module.clone(mapping), {}
        ranges = {mapping[x]: seen.range for x, seen in self._calibrated.seen.items()}
        fragile: dict[Op, str] = {}
        for signature in distinct_signatures(module):
            fragile |= self._fragile.find(signature.function, self.chosen, recipe, ranges)
        spared = self._spared(mapping, recipe)

        def precision(op: Op) -> Precision:
            if op in fragile or (op in spared and self.chosen.float_weights):
                return FLOAT32
            return PRECISIONS["dynamic"] if op in spared else recipe(op)

        if self.io_type or any(each.activations for each in recipe.precisions):
            for op, reason in (dict.fromkeys(spared, OUTLIERS) | fragile).items():
                op.attributes[STAYS_FLOAT] = reason
            self._prepare(module, mapping, recipe)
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

    def _spared(self, mapping: dict[Value, Value], recipe: Recipe) -> set[Op]:
        """Returns the int8 ops that `spare_outliers` leaves in float, if the device has that."""
        levels, bar = self._calibrated.typical_levels, self.chosen.spare_outliers
        coarse = (mapping[value] for value, count in levels.items() if count < bar)
        around = (op for value in coarse for op in ops_around(value, self.backend))
        narrow = (op for op in around if recipe(op).activations is I8)
        return {op for op in narrow if not self.backend.veto(op, FLOAT32)}

    def _prepare(self, module: Module, mapping: dict[Value, Value], recipe: Recipe) -> None:
        seen = self._calibrated.seen
        integer_io = self._integer_io
        cloned = {mapping[x]: statistics for x, statistics in seen.items()}
        ranges = {mapping[x]: self._range(x, recipe) for x in seen}
        for signature in distinct_signatures(module):
            for name, value in signature.inputs.items():
                if (signature.key, name) in self._inputs and not _is_wide(value, recipe):
                    ranges |= dict.fromkeys(
                        copies_of(value, self.backend), self._inputs[signature.key, name]
                    )
            avoid_traps(
                signature.function, self.backend, recipe, ranges, cloned, integer_io.outputs
            )
        annotate(ranges)
        if self.chosen.pool_as_mean:
            apply_rules(module, [self._pool_by_mean], folding=False)
        for signature in distinct_signatures(module):
            insert_casts(signature.function, self.backend, recipe, integer_io)
            if self.chosen.fit_weights:
                fit_layers(signature, self.backend, self.samples[signature.key])

    def _range(self, value: Value, recipe: Recipe) -> Range:
        calibrated = self._calibrated
        seen = calibrated.seen[value]
        if self.method is not None:
            return self.method(seen)
        if _is_wide(value, recipe):
            return HEADROOM * seen.range[0], HEADROOM * seen.range[1]
        if self._is_sparse_output(value, seen):
            return SPARSE_HEADROOM * seen.range[0], SPARSE_HEADROOM * seen.range[1]
        clips = self.chosen.clip and not value.name.endswith(ends.STANDARDIZED)
        bounds = calibrated.clipped.get(value, seen.range) if clips else seen.range
        return without_saturated(value, bounds)

    def _is_sparse_output(self, value: Value, seen: Statistics) -> bool:
        """Returns whether a layer writes it as a float output, with too few values to bound it."""
        if self._integer_io.outputs or not (value.op and self.backend.layer(value.op)):
            return False
        users = (user for x in copies_of(value, self.backend) for user in x.users)
        is_output = any(isinstance(user, Return) for user in users)
        return is_output and seen.count * elements(value) < FEW_VALUES


def _is_wide(value: Value, recipe: Recipe) -> bool:
    return any(recipe(op).activations is I16 for op in (value.op, *value.users) if op)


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
