"""Quantizes for any back end: plans a recipe, calibrates, builds and judges the result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tensorkiln.dialects.func import signatures
from tensorkiln.errors import InternalError, TensorkilnError, UsageError
from tensorkiln.ir import Module
from tensorkiln.quantize.auto import Search
from tensorkiln.quantize.calibration import data_warnings
from tensorkiln.quantize.evaluation import Evaluation
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.methods import FITTED
from tensorkiln.quantize.options import QuantizationOptions, io_types
from tensorkiln.quantize.parallel import executor_for
from tensorkiln.quantize.quantizer import Quantization, Quantizer
from tensorkiln.quantize.recipe import PRECISIONS, Recipe
from tensorkiln.quantize.search import mostly_int4
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.quantized import Alternative, Model
from tensorkiln.verify.reference import Reference

EFFORTS = dict.fromkeys(("int4", "auto", "recipe"), 3)  # Coarse weights gain from more samples.
SLOW_MODES = "int4", "auto"  # They are built again only to find a way out.


class Driver:
    """One quantization of the float module `plain`. `facts` gathers what the report says of it.

    The back end gives `forms`, its quantizer for a module, and `load`, which exports a module as
    `convert` will, so that what is measured is what is written.
    """

    def __init__(
        self,
        plain: Module,
        options: QuantizationOptions,
        feed: Feed | None,
        forms: Callable[[Module, QuantizationOptions], Quantizer],
        load: Callable[[Module], Model],
    ) -> None:
        self.plain, self.options, self.feed = plain, options, feed
        self.forms, self.load, self.quantizer = forms, load, forms(plain, options)
        self.method = options.get("calibration_method") or FITTED
        self.has_integer_io = io_types(options) is not None
        self.evaluation = Evaluation(options, signatures(plain)[0])
        self.mode, self.recipe = self._plan()
        self.facts: dict[str, Any] = {"mode": self.mode, "calibration": None, "warnings": []}

    def quantize(self) -> Module:
        quantizer = self.quantizer
        with executor_for(self.options.get("scheduler"), self.options.get("executor")) as executor:
            quantizer.executor = executor
            self._calibrate()
            result = self._choose()
        self.facts["recipe"] = self.recipe.to_toml()
        self.facts["left_in_float"] = [
            {"name": op.loc, "op": op.name, "reason": reason} for op, reason in result.left_in_float
        ]
        self.facts |= quantizer.facts(result.module)
        return result.module

    def judge(self, plain: Model, quantized: Model, reference: Reference | None) -> None:
        """Raises if `quantized` has lost the answers of `plain`.

        The `reference` has seeded inputs for when there are no samples. Without one, only the
        limits that the user stated are checked.
        """

        def seeded() -> dict[str, list[Arrays]]:
            return (reference or Reference(self.plain, ())).inputs_by_key()

        kept = self.quantizer.samples, self.quantizer.held_out
        if judge := self.evaluation.judge(plain, self.feed, *kept, seeded, reference is not None):
            found = judge(quantized, list(self._alternatives()))
            self.facts |= found | {"warnings": self.facts["warnings"] + found["warnings"]}

    def _choose(self) -> Quantization:
        """Settles each layer's precision, where the mode leaves that open, and builds the model."""
        if self.mode == "auto":
            uncalibrated = partial(self.forms, self.plain, self.options)
            search = Search(self.plain, self.quantizer, uncalibrated, self.evaluation, self.load)
            self.recipe, result = search.run()
            self.facts["search"] = search.facts
            self.facts["warnings"] += search.warnings
            return result
        if self.mode == "int4" and self.method == FITTED:
            self.recipe = mostly_int4(self.quantizer.sensitivities())
        return self.quantizer.build(self.recipe)

    def _plan(self) -> tuple[str, Recipe]:
        quantizer, path = self.quantizer, self.options.get("recipe")
        mode = self.options.get("quantize")
        if mode:
            self._require(mode, f"--quantize {mode}")
        if path and mode != "auto":
            recipe = Recipe.chosen(path, mode, quantizer.layer_names)
            for precision in recipe.precisions:
                self._require(precision.name, f"{path}: {precision.name}")
            return "recipe", recipe
        if not (mode := mode or quantizer.trained_precision):
            flag = "--io-type" if self.has_integer_io else "--calibration-method"
            raise UsageError(f"{flag} needs --quantize or --recipe")
        return mode, quantizer.recipe_for("int8" if mode == "auto" else mode)

    def _require(self, mode: str, asked: str) -> None:
        if mode not in self.quantizer.modes:
            known = ", ".join(self.quantizer.modes)
            raise UsageError(f"{asked} is for .tflite files; this format has {known}")

    def _calibrate(self) -> None:
        quantizer, feed = self.quantizer, self.feed
        if not any(precision.activations for precision in self.recipe.precisions):
            if self.has_integer_io or self.options.get("calibration_method"):
                raise UsageError(
                    f"{self.recipe.default} leaves activations in float, so it takes no --io-type "
                    f"or --calibration-method; {self._modes('int8', 'int16x8', 'int4')} would"
                )
        elif feed is not None:
            streams = {each.key: feed.stream(each) for each in signatures(self.plain)}
            quantizer.calibrate(streams, feed.counts, EFFORTS.get(self.mode, 1))
            self.facts["calibration"] = {
                "method": self.method,
                "samples": quantizer.sample_count,
                "steps": quantizer.refinements,
                **self.evaluation.calibration_facts(feed, quantizer.samples),
            }
            self.facts["warnings"] += [*data_warnings(quantizer.samples), *quantizer.warnings]
        elif self.mode == "auto" or not quantizer.trained_precision:
            raise UsageError(
                "integer activations need --calibration DATA: a hundred or so typical inputs. "
                f"Without them, use {self._modes('float16', 'dynamic', 'weight-only')}"
            )

    def _modes(self, *modes: str) -> str:
        return " or ".join(mode for mode in modes if mode in self.quantizer.modes)

    def _alternatives(self) -> Iterator[Alternative]:
        """Yields what could be advised if the file is refused, the least change first."""
        if self.has_integer_io:
            build = partial(self._build_with, {**self.options, "io_type": None})
            yield Alternative("--io-type float32", build, self.mode not in SLOW_MODES)
        for other in self.quantizer.milder.get(self.recipe.default, ()):
            if self.quantizer.samples or not PRECISIONS[other].activations:
                flags = f"--quantize {other}" + " in place of the recipe" * (self.mode == "recipe")
                flags += " and --io-type float32" * self.has_integer_io
                options: QuantizationOptions = {
                    "quantize": other,
                    "op_set": self.options.get("op_set"),
                    "_vetoes": self.options.get("_vetoes"),
                }
                yield Alternative(flags, partial(self._build_with, options))

    def _build_with(self, options: QuantizationOptions) -> Model | None:
        """Returns None if these options are refused, or would quantize nothing."""
        kept = self.quantizer.samples
        samples = {x.key: kept.get(x.key, ()) for x in signatures(self.plain)}
        feed = Feed(samples, self.plain) if kept else None
        try:
            driver = Driver(self.plain, options, feed, self.forms, self.load)
            driver.evaluation = self.evaluation  # Its samples may have come from an iterator.
            module = driver.quantize()
            return None if driver.facts["weights"].keys() == {"float32"} else self.load(module)
        except InternalError:
            raise
        except TensorkilnError:
            return None
