"""The quantizing part of `convert`: from its options to a module, and the report's facts on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tensorkiln.backends.tflite.quantize.counts import multiply_adds_by_precision, weights_by_type
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.backends.tflite.quantize.releases import older_runtime_veto
from tensorkiln.backends.tflite.quantize.weights import weight_only_recipe
from tensorkiln.backends.tflite.writer import TfliteFile
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError, TensorkilnError, UsageError
from tensorkiln.ir import Module, Op
from tensorkiln.quantize.auto import Search
from tensorkiln.quantize.calibration import data_warnings
from tensorkiln.quantize.evaluation import Evaluation
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.methods import FITTED, method_named
from tensorkiln.quantize.options import QuantizationOptions, has_trained_ranges, io_types
from tensorkiln.quantize.recipe import PRECISIONS, Recipe, Veto
from tensorkiln.quantize.search import mostly_int4
from tensorkiln.quantize.spread import executor_for
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.quantized import Alternative, Model, on_litert
from tensorkiln.verify.reference import Reference

EFFORTS = dict.fromkeys(("int4", "auto", "recipe"), 3)  # Coarse weights gain from more samples.
SLOW_MODES = "int4", "auto"  # They are built again only to find a way out.
# For each precision, the modes that may lose less, in the order of what they cost.
MILDER = {
    "int4": ("int8", "int16x8", "dynamic", "float16"),
    "int8-per-tensor": ("int8", "int16x8", "dynamic", "float16"),
    "int8": ("int16x8", "dynamic", "float16"),
    "int16x8": ("int8", "dynamic", "float16"),
    "dynamic": ("weight-only", "float16"),
    "weight-only": ("dynamic", "float16"),
    "weight-only-int4": ("dynamic", "float16"),
}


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
    """Returns the quantized module, its file and the report's facts.

    `export` writes as `convert` will, so what is measured is what is written. Without a
    `reference`, whose seeded inputs stand in for a missing `feed`, only stated limits are checked.
    """
    vetoes = [*vetoes, *([older_runtime_veto(runtime_version)] if runtime_version else [])]
    vetoes += options.get("_vetoes") or ()
    job = _Job(module, options, feed, lambda each: export(each).to_bytes(), vetoes, runs)
    quantized = job.run()
    file = export(quantized)
    job.judge(on_litert(quantized, file.to_bytes()), reference)
    return quantized, file, job.facts


class _Job:
    def __init__(
        self,
        module: Module,
        options: QuantizationOptions,
        feed: Feed | None,
        export: Callable[[Module], bytes],
        vetoes: Sequence[Veto],
        runs: Callable[[Op], bool],
    ) -> None:
        _refuse_integer_ops(module)
        self.plain, self.options, self.feed, self.export = module, options, feed, export
        self.method = options.get("calibration_method") or FITTED
        method = method_named(self.method)
        self.quantizer = Quantizer(module, method, io_types(options), vetoes, runs=runs)
        self._again = partial(_Job, module, export=export, vetoes=vetoes, runs=runs)
        self.evaluation = Evaluation(options, signatures(module)[0])
        self.facts: dict[str, Any] = {"warnings": []}

    def run(self) -> Module:
        mode, recipe = self._plan()
        with executor_for(self.options.get("scheduler"), self.options.get("executor")) as executor:
            self.quantizer.executor = executor
            self._calibrate(mode, recipe)
            if mode == "auto":
                search = Search(self.plain, self.quantizer, self.evaluation, self.export)
                recipe, result = search.run()
                self.facts["search"] = search.facts()
                self.facts["warnings"] += search.warnings
            else:
                if mode == "int4" and self.quantizer.method is None:
                    recipe = mostly_int4(self.quantizer.sensitivities())
                result = self.quantizer.build(recipe)
        self.recipe = recipe
        self.facts |= {
            "mode": mode,
            "recipe": recipe.to_toml(),
            "weights": weights_by_type(result.module),
            "multiply_adds": multiply_adds_by_precision(result.module),
            "left_in_float": [
                {"name": op.loc, "op": op.name, "reason": reason}
                for op, reason in result.left_in_float
            ],
        }
        return result.module

    def judge(self, model: Model, reference: Reference | None) -> None:
        def seeded() -> dict[str, list[Arrays]]:
            return (reference or Reference(self.plain, ())).inputs_by_key()

        plain, kept = on_litert(self.plain), (self.quantizer.samples, self.quantizer.held_out)
        if judge := self.evaluation.judge(plain, self.feed, *kept, seeded, reference is not None):
            found = judge(model, list(self._alternatives()))
            self.facts |= found | {"warnings": self.facts["warnings"] + found["warnings"]}

    def _alternatives(self) -> Iterator[Alternative]:
        """Yields what could be advised if the file is refused, the least change first."""
        mode, has_integer_io = self.facts["mode"], self.quantizer.io_type is not None
        if has_integer_io:
            build = partial(self._build_with, {**self.options, "io_type": None})
            yield Alternative("--io-type float32", build, changes_only_io=mode not in SLOW_MODES)
        in_use = self.recipe.default
        for other in MILDER.get(in_use, ()):
            if self.quantizer.samples or not PRECISIONS[other].activations:
                flags = f"--quantize {other}" + " in place of the recipe" * (mode == "recipe")
                flags += " and --io-type float32" * has_integer_io
                yield Alternative(flags, partial(self._build_with, {"quantize": other}))

    def _build_with(self, options: QuantizationOptions) -> Model | None:
        """Returns None if these options are refused, or would quantize nothing."""
        kept = self.quantizer.samples
        samples = {x.key: kept.get(x.key, ()) for x in signatures(self.plain)}
        job = self._again(options, Feed(samples, self.plain) if kept else None)
        job.evaluation = self.evaluation  # Its samples may have come from an iterator.
        try:
            module = job.run()
            is_float = job.facts["weights"].keys() == {"float32"}
            return None if is_float else on_litert(module, self.export(module))
        except TensorkilnError:
            return None

    def _plan(self) -> tuple[str, Recipe]:
        mode, path = self.options.get("quantize"), self.options.get("recipe")
        if path and mode != "auto":
            return "recipe", Recipe.chosen(path, mode, self.quantizer.layer_names)
        if mode == "weight-only":
            return mode, weight_only_recipe(self.quantizer.module)
        if mode is None and not has_trained_ranges(self.plain):
            raise UsageError("--io-type and --calibration-method need --quantize or --recipe")
        mode = mode or self.quantizer.trained_precision
        return mode, Recipe("int8" if mode == "auto" else mode)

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
        self.facts["calibration"] |= self.evaluation.calibration_facts(feed, quantizer.samples)
        self.facts["warnings"] += data_warnings(quantizer.samples)


def _refuse_integer_ops(module: Module) -> None:
    for op in module.walk():
        is_computed = isinstance(op, tfl.TflOp) and not isinstance(op, tfl.Quantize | tfl.Gather)
        if is_computed and any(map(tfl.quantized_element, op.results)):
            raise ModelError(f"it is quantized already ({op} is); start from the float model")
