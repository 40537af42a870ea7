"""Formats for runtimes that we do not load. What is written is read back, and evaluated."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tensorkiln import pipeline
from tensorkiln.api.outputs import Job, Output
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import UsageError
from tensorkiln.ir import Module
from tensorkiln.quantize.options import asks_for_quantization
from tensorkiln.rewrite import Step
from tensorkiln.verify.evaluated import verify_evaluated
from tensorkiln.verify.reference import Reference

if TYPE_CHECKING:
    from tensorkiln.quantize.lifting.quantizer import SpotQuantizer
    from tensorkiln.quantize.recipe import Recipe
    from tensorkiln.runtime.values import Arrays
    from tensorkiln.verify.quantized import Model

PRECISIONS = "int8", "weight-only", "int8-per-tensor", "float32"


class EvaluatedFormat:
    """A subclass gives the passes, the exporter and the importer of its format."""

    def __init__(self, job: Job) -> None:
        self.job, self.is_quantizing = job, asks_for_quantization(job.quantizing)
        is_integer_io = job.quantizing.get("io_type") not in (None, "float32")
        for flag, is_given in (
            ("--runtime-version", job.runtime_version),
            ("--io-type", is_integer_io),
            (f"--quantize {job.quantizing.get('quantize')}", not self._is_mode_known),
        ):
            if is_given:
                raise UsageError(f"{flag} is for .tflite files, not for --to {job.to}")

    def steps(self, module: Module) -> Sequence[Step]:
        """To the float module that is exported or, if `is_quantizing`, quantized."""
        raise NotImplementedError

    def quantizer(self, module: Module) -> SpotQuantizer:
        raise NotImplementedError

    def export(self, module: Module) -> Output:
        raise NotImplementedError

    def read_back(self, output: Output) -> Module:
        raise NotImplementedError

    def produce(self) -> Output:
        module = self.job.module()
        steps = self.steps(module)
        pipeline.run(module, steps)
        reference = self.job.reference() if self.job.verify else None
        # A quantized result is measured against the float module, which is judged unwritten.
        output = None if self.is_quantizing else self.export(module)
        verdict = None
        if reference is not None:
            verdict = verify_evaluated(
                reference, steps, lambda: module if output is None else self.read_back(output)
            )
        return (output or self._quantized(module, reference))._replace(verdict=verdict)

    @property
    def _is_mode_known(self) -> bool:
        return self.job.quantizing.get("quantize") in (None, *PRECISIONS)

    def _quantized(self, plain: Module, reference: Reference | None) -> Output:
        from tensorkiln.quantize.evaluation import Evaluation
        from tensorkiln.quantize.spread import executor_for
        from tensorkiln.verify.quantized import Alternative, on_evaluator

        options, quantizer = self.job.quantizing, self.quantizer(plain.clone())
        recipe = self._recipe(quantizer)
        facts: dict[str, Any] = {
            "mode": "recipe" if options.get("recipe") else recipe.default,
            "recipe": recipe.to_toml(),
        }
        with executor_for(options.get("scheduler"), options.get("executor")) as executor:
            quantizer.executor = executor
            facts |= self._calibrate(quantizer, recipe)
        evaluation, feed = Evaluation(options, signatures(plain)[0]), self.job.feed
        if feed and facts["calibration"]:
            facts["calibration"] |= evaluation.calibration_facts(feed, quantizer.samples)
        facts |= quantizer.quantize(recipe)
        output = self.export(quantizer.module)

        def seeded() -> dict[str, list[Arrays]]:
            return (reference or self.job.reference()).inputs_by_key()

        kept = quantizer.samples, quantizer.held_out
        if judge := evaluation.judge(on_evaluator(plain), feed, *kept, seeded, self.job.verify):
            milder = Alternative("--quantize weight-only", partial(self._weight_only, plain))
            has_milder = any(precision.activations for precision in recipe.precisions)
            found = judge(on_evaluator(self.read_back(output)), [milder] * has_milder)
            facts |= found | {"warnings": facts["warnings"] + found["warnings"]}
        return output._replace(quantization=facts)

    def _weight_only(self, plain: Module) -> Model:
        from tensorkiln.quantize.recipe import Recipe
        from tensorkiln.verify.quantized import on_evaluator

        quantizer = self.quantizer(plain.clone())
        quantizer.quantize(Recipe("weight-only"))
        return on_evaluator(self.read_back(self.export(quantizer.module)))

    def _recipe(self, quantizer: SpotQuantizer) -> Recipe:
        from tensorkiln.quantize.recipe import Recipe

        mode, path = self.job.quantizing.get("quantize"), self.job.quantizing.get("recipe")
        if not (mode or path):
            raise UsageError("--calibration-method needs --quantize or --recipe")
        recipe = Recipe.chosen(path, mode, quantizer.names) if path else Recipe(mode or "")
        for precision in recipe.precisions:
            if precision.name not in PRECISIONS:
                known = ", ".join(PRECISIONS)
                raise UsageError(f"{path}: --to {self.job.to} has no {precision.name}; use {known}")
        return recipe

    def _calibrate(self, quantizer: SpotQuantizer, recipe: Recipe) -> dict[str, Any]:
        from tensorkiln.quantize.calibration import data_warnings
        from tensorkiln.quantize.methods import FITTED

        feed, method = self.job.feed, self.job.quantizing.get("calibration_method")
        if not any(precision.activations for precision in recipe.precisions):
            if method:
                raise UsageError(f"{recipe.default} takes no --calibration-method; int8 does")
        elif feed is not None:
            streams = {each.key: feed.stream(each) for each in signatures(quantizer.module)}
            quantizer.calibrate(streams, feed.counts, method or FITTED)
            used = {"method": method or FITTED, "samples": quantizer.sample_count}
            steps = {"steps": ["clip", "fit_weights"] if quantizer.fits_weights else []}
            return {"calibration": used | steps, "warnings": data_warnings(quantizer.samples)}
        elif not quantizer.has_trained_ranges:
            raise UsageError(
                "integer activations need --calibration DATA: a hundred or so typical inputs. "
                "weight-only needs none"
            )
        return {"calibration": None, "warnings": []}
