"""The quantizing part of `convert`: from its options to a module, and the report's facts on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tensorkiln.api.feed import Feed
from tensorkiln.api.quantization_options import (
    QuantizationOptions,
    has_trained_ranges,
    io_types,
)
from tensorkiln.api.quantization_search import Search
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.exporters.tflite import TfliteFile
from tensorkiln.ir import Module, Op
from tensorkiln.quantize.calibration import data_warnings
from tensorkiln.quantize.methods import FITTED, method_named
from tensorkiln.quantize.recipe import Recipe, Veto
from tensorkiln.quantize.search import mostly_int4
from tensorkiln.quantize.spread import executor_for
from tensorkiln.quantize.tfl.quantizer import Quantizer
from tensorkiln.quantize.tfl.weights import weight_only_recipe
from tensorkiln.quantize.tfl_releases import older_runtime_veto
from tensorkiln.report.weights import weights_by_type
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.quantized import verify_quantized
from tensorkiln.verify.reference import Reference

EFFORTS = dict.fromkeys(("int4", "auto", "recipe"), 3)  # Coarse weights gain from more samples.
MIN_MEASURED = 12
MEASURED_SAMPLES = 64  # For the modes that read samples only to measure their error.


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
    vetoes = [*vetoes, *([older_runtime_veto(runtime_version)] if runtime_version else [])]
    job = _Job(module, options, feed, lambda each: export(each).to_bytes(), vetoes, runs)
    quantized = job.run()
    file = export(quantized)
    if reference is not None:
        job.verify(quantized, file.to_bytes(), reference.inputs_by_key())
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
                search = Search(self.plain, self.quantizer, self.options, self.export)
                recipe, result = search.run()
                self.facts["search"] = search.facts()
                self.facts["warnings"] += search.warnings
            else:
                if mode == "int4" and self.quantizer.method is None:
                    recipe = mostly_int4(self.quantizer.sensitivities())
                result = self.quantizer.build(recipe)
        self.facts |= {
            "mode": mode,
            "recipe": recipe.to_toml(),
            "weights": weights_by_type(result.module),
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


def _refuse_integer_ops(module: Module) -> None:
    for op in module.walk():
        is_computed = isinstance(op, tfl.TflOp) and not isinstance(op, tfl.Quantize | tfl.Gather)
        if is_computed and any(map(tfl.quantized_element, op.results)):
            raise ModelError(f"it is quantized already ({op} is); start from the float model")
