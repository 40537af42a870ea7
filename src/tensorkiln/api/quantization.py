"""The quantizing part of `convert`: from its options to a module, and the report's facts on it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from tensorkiln.api.feed import Feed
from tensorkiln.api.quantization_options import (
    QuantizationOptions,
    has_trained_ranges,
    image_options,
    io_types,
)
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Signature, signatures
from tensorkiln.dialects.tfl.kernel import parse_release
from tensorkiln.errors import ModelError, UsageError, VerificationError
from tensorkiln.exporters.tflite import TfliteFile
from tensorkiln.formats.samples import Samples
from tensorkiln.ir import Module, Op, Quantized
from tensorkiln.quantize.budget import Budget, MaxDrop, MinDecibels, Outcome, read_labels
from tensorkiln.quantize.calibration import data_warnings
from tensorkiln.quantize.methods import FITTED, method_named
from tensorkiln.quantize.recipe import Precision, Recipe, Veto
from tensorkiln.quantize.search import ladder, mostly_int4, smallest_within
from tensorkiln.quantize.spread import executor_for, map_batches
from tensorkiln.quantize.tfl.quantizer import Quantization, Quantizer
from tensorkiln.quantize.tfl.weights import weight_axes, weight_only_recipe
from tensorkiln.runtime.runner import Runner
from tensorkiln.runtime.values import Arrays, slots
from tensorkiln.verify.quantized import verify_quantized
from tensorkiln.verify.reference import Reference

DEFAULT_MAX_DROP, DEFAULT_MIN_SNR = 1.0, 20.0
EFFORTS = dict.fromkeys(("int4", "auto", "recipe"), 3)  # Coarse weights gain from more samples.
MIN_MEASURED = 12
MEASURED_SAMPLES = 64  # For the modes that read samples only to measure their error.
PER_CHANNEL_DENSE = parse_release("2.17")  # The op's version does not tell older runtimes of it.


def quantize(
    module: Module,
    options: QuantizationOptions,
    feed: Feed | None,
    export: Callable[[Module], TfliteFile],
    reference: Reference | None,
    *,
    runtime_version: str | None = None,
    vetoes: Sequence[Veto] = (),
    runs: Callable[[Op], bool] = lambda _: True,
) -> tuple[Module, TfliteFile, dict[str, Any]]:
    """`export` writes as `convert` will, so what is measured is what is written. Without a
    `reference`, whose seeded inputs stand in for a missing `feed`, nothing is verified."""
    vetoes = [*vetoes, *([_older_runtime_veto(runtime_version)] if runtime_version else [])]
    job = _Job(module, options, feed, lambda each: export(each).to_bytes(), vetoes, runs)
    quantized = job.run()
    file = export(quantized)
    if reference is not None:
        seeded: dict[str, list[Arrays]] = defaultdict(list)
        for call in reference.calls:
            seeded[call.key].append(call.inputs)
        job.verify(quantized, file.to_bytes(), seeded)
    return quantized, file, job.facts


class _Job:
    def __init__(
        self,
        module: Module,
        options: QuantizationOptions,
        feed: Feed | None,
        export: Callable[[Module], bytes],
        vetoes: Iterable[Veto],
        runs: Callable[[Op], bool],
    ) -> None:
        _refuse_integer_ops(module)
        self.plain, self.options, self.feed, self.export = module, options, feed, export
        self.method = options.get("calibration_method") or FITTED
        method = method_named(self.method)
        self.quantizer = Quantizer(module, method, io_types(options), vetoes, runs=runs)
        self.facts: dict[str, Any] = {"warnings": []}

    def run(self) -> Module:
        mode, recipe = self._plan()
        with executor_for(self.options.get("scheduler"), self.options.get("executor")) as executor:
            self.quantizer.executor = executor
            self._calibrate(mode, recipe)
            if mode == "auto":
                recipe, result = self._search()
            else:
                if mode == "int4" and self.quantizer.method is None:
                    recipe = mostly_int4(self.quantizer.sensitivities())
                result = self.quantizer.build(recipe)
        self.facts |= {
            "mode": mode,
            "recipe": recipe.to_toml(),
            "weights": _weights_by_type(result.module),
            "left_in_float": [
                {"name": op.loc, "op": op.name, "reason": reason}
                for op, reason in result.left_in_float
            ],
        }
        return result.module

    def verify(self, module: Module, file: bytes, seeded: Mapping[str, Sequence[Arrays]]) -> None:
        # The later half, among which are those that the fit held out.
        kept = self.quantizer.samples.items()
        samples = {key: each[-max(len(each) // 2, MIN_MEASURED) :] for key, each in kept} or seeded
        if self.feed and not self.quantizer.samples:
            samples = {x.key: self.feed.peek(x, MEASURED_SAMPLES) for x in signatures(self.plain)}
        found = verify_quantized(self.plain, module, file, samples)
        measured = {"samples": max(map(len, samples.values()), default=0), "seeded": not self.feed}
        warnings = self.facts["warnings"] + found["warnings"]
        self.facts |= found | {"measured_on": measured, "warnings": warnings}

    def _plan(self) -> tuple[str, Recipe]:
        mode, path = self.options.get("quantize"), self.options.get("recipe")
        if path and mode != "auto":
            return "recipe", Recipe.chosen(path, mode, self.quantizer.layer_names)
        if mode == "weight-only":
            return mode, weight_only_recipe(self.quantizer.module)
        if mode is None and not has_trained_ranges(self.plain):
            raise UsageError("--io-type and --calibration-method need --quantize or --recipe")
        return mode or "int8", Recipe("int8" if mode in (None, "auto") else mode)

    def _calibrate(self, mode: str, recipe: Recipe) -> None:
        quantizer, feed = self.quantizer, self.feed
        if not any(precision.activations for precision in recipe.precisions):
            if quantizer.io_type or self.options.get("calibration_method"):
                raise UsageError(
                    f"{recipe.default} leaves activations in float, so it takes no --io-type or "
                    "--calibration-method; int8, int16x8 and int4 do"
                )
            return
        if feed is None:
            if mode == "auto" or not has_trained_ranges(self.plain):
                raise UsageError(
                    "integer activations need --calibration DATA: a hundred or so typical inputs. "
                    "float16, dynamic and weight-only need none"
                )
            self.facts["calibration"] = None
            return
        streams = {each.key: feed.stream(each) for each in signatures(self.plain)}
        quantizer.calibrate(streams, feed.counts, EFFORTS.get(mode, 1))
        steps = [name for name, taken in quantizer.steps._asdict().items() if taken]
        count = quantizer.sample_count
        self.facts["calibration"] = {"method": self.method, "samples": count, "steps": steps}
        self.facts["warnings"] += data_warnings(quantizer.samples)

    def _search(self) -> tuple[Recipe, Quantization]:
        signature = signatures(self.plain)[0]
        samples = self._evaluation_samples(signature)
        quantizer = self.quantizer

        def answers(runner: Runner) -> list[Arrays]:
            count = samples.count if isinstance(samples, Samples) else len(samples)
            batches = map_batches(runner, samples, quantizer.executor, "evaluating", count)
            return list(chain.from_iterable(batches))

        def row(runner: Runner, module: Module, score: float | None) -> dict[str, Any]:
            seconds = runner.seconds_per_call(next(iter(samples)))
            figures = {"bytes": len(runner.file), "score": score, "milliseconds": 1000 * seconds}
            return {**figures, "weights": _weights_by_type(module)}

        plain = Runner(self.plain, signature.key, self.export(self.plain))
        budget = self._budget(answers(plain))
        rows = [row(plain, self.plain, budget.float_score)]
        tried: dict[Recipe, tuple[Quantization, dict[str, Any]]] = {}

        def measure(recipe: Recipe) -> Outcome:
            result = quantizer.build(recipe)
            runner = Runner(result.module, signature.key, self.export(result.module))
            outcome = budget.judge(answers(runner))
            figures = row(runner, result.module, outcome.score)
            tried[recipe] = result, {**figures, "margin": outcome.margin}
            return outcome

        recipes = ladder(quantizer.sensitivities(), cautious=budget.is_coarse)
        recipe, has_margin = smallest_within(budget, recipes, measure)
        rows += (figures | {"chosen": each is recipe} for each, (_, figures) in tried.items())
        if recipe is None:
            best = max(figures["score"] for figures in rows[1:])
            raise VerificationError(
                f"no precision up to float16 meets the budget ({budget}); the best scores "
                f"{best:.2f}. Nothing was written. Allow more, or convert without --quantize"
            )
        if not has_margin:
            self.facts["warnings"].append(
                f"the budget holds on these {budget.count} samples, but with too little margin to "
                "promise it on others; more --eval samples would settle it"
            )
        candidates = sorted(rows, key=lambda figures: figures["bytes"])
        search = {"metric": budget.name, "budget": str(budget), "samples": budget.count}
        self.facts["search"] = search | {"candidates": candidates}
        return recipe, tried[recipe][0]

    def _evaluation_samples(self, signature: Signature) -> Samples | list[Arrays]:
        """They are read once for each candidate."""
        if (data := self.options.get("eval")) is None:
            return self.quantizer.samples[signature.key]
        samples = Samples(data, slots(signature), image_options(self.options))
        if samples.count is not None:
            return samples
        return [{name: x.copy() for name, x in sample.items()} for sample in samples]

    def _budget(self, right: list[Arrays]) -> Budget:
        labels, metric = self.options.get("labels"), self.options.get("metric")
        if labels is None and metric is None:
            floor = self.options.get("min_snr")
            return MinDecibels(right, DEFAULT_MIN_SNR if floor is None else floor)
        drop = self.options.get("max_drop")
        labels = None if labels is None else read_labels(labels)
        return MaxDrop(right, DEFAULT_MAX_DROP if drop is None else drop, labels, metric)


def _older_runtime_veto(runtime_version: str) -> Veto:
    def veto(op: Op, precision: Precision) -> str:
        if precision.activations is None or not isinstance(op, tfl.TflOp):
            return ""
        version = op.kernel.version_for(Quantized(precision.activations, 1.0))
        needed = parse_release(op.kernel.releases[version - 1])
        if isinstance(op, tfl.FullyConnected) and precision.per_channel:
            needed = max(needed, PER_CHANNEL_DENSE)
        is_too_new = needed[:2] > parse_release(runtime_version)[:2]
        return f"runtime {runtime_version} lacks its integer kernel" if is_too_new else ""

    return veto


def _refuse_integer_ops(module: Module) -> None:
    for op in module.walk():
        is_computed = isinstance(op, tfl.TflOp) and not isinstance(op, tfl.Quantize | tfl.Gather)
        if is_computed and any(map(tfl.quantized_element, op.results)):
            raise ModelError(f"it is quantized already ({op} is); start from the float model")


def _weights_by_type(module: Module) -> dict[str, int]:
    """How many of the layers' weights are stored in each type."""
    stored = {}
    for op in module.walk():
        for place in weight_axes(op):
            value = op.operands[place]
            value = value.op.input if value and isinstance(value.op, tfl.Dequantize) else value
            if (
                value
                and value.constant is not None
                and (value.element.is_float or tfl.quantized_element(value))
            ):
                stored[value] = str(tfl.stored(value)).replace("f", "float").replace("i", "int")
    counts: Counter[str] = Counter()
    for value, name in stored.items():
        counts[name] += value.array.size
    return dict(counts.most_common())
