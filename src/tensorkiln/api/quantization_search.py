"""`--quantize auto`: builds candidates, scores them on LiteRT, and keeps a row on each."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

from tensorkiln.api.quantization_options import QuantizationOptions, image_options
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import VerificationError
from tensorkiln.formats.samples import Samples
from tensorkiln.ir import Module
from tensorkiln.quantize.budget import Budget, MaxDrop, MinDecibels, Outcome, read_labels
from tensorkiln.quantize.recipe import Recipe
from tensorkiln.quantize.search import ladder, smallest_within
from tensorkiln.quantize.spread import map_batches
from tensorkiln.quantize.tfl.quantizer import Quantization, Quantizer
from tensorkiln.report.weights import weights_by_type
from tensorkiln.runtime.runner import Runner
from tensorkiln.runtime.values import Arrays, slots

DEFAULT_MAX_DROP, DEFAULT_MIN_SNR = 1.0, 20.0


class Search:
    """`quantizer` is calibrated already. The first signature is the one that is scored."""

    def __init__(
        self,
        plain: Module,
        quantizer: Quantizer,
        options: QuantizationOptions,
        export: Callable[[Module], bytes],
    ) -> None:
        self._quantizer, self._options, self._export = quantizer, options, export
        self._signature = signatures(plain)[0]
        self._samples = self._evaluation_samples()
        runner = self._runner(plain)
        self._budget = self._budget_against(self._answers(runner))
        self._float_row = self._row(runner, plain, self._budget.float_score)
        self._built: dict[Recipe, Quantization] = {}
        self._rows: dict[Recipe, dict[str, Any]] = {}
        self.warnings: list[str] = []

    def run(self) -> tuple[Recipe, Quantization]:
        budget = self._budget
        recipes = ladder(self._quantizer.sensitivities(), cautious=budget.is_coarse)
        recipe, has_margin = smallest_within(budget, recipes, self._measure)
        if recipe is None:
            best = max(row["score"] for row in self._rows.values())
            raise VerificationError(
                f"no precision up to float16 meets the budget ({budget}); the best scores "
                f"{best:.2f}. Nothing was written. Allow more, or convert without --quantize"
            )
        if not has_margin:
            self.warnings.append(
                f"the budget holds on these {budget.count} samples, but with too little margin to "
                "promise it on others; more --eval samples would settle it"
            )
        self._rows[recipe]["chosen"] = True
        return recipe, self._built[recipe]

    def facts(self) -> dict[str, Any]:
        rows = [self._float_row, *self._rows.values()]
        return {
            "metric": self._budget.name,
            "budget": str(self._budget),
            "samples": self._budget.count,
            "candidates": sorted(rows, key=lambda row: row["bytes"]),
        }

    def _measure(self, recipe: Recipe) -> Outcome:
        built = self._built[recipe] = self._quantizer.build(recipe)
        runner = self._runner(built.module)
        outcome = self._budget.judge(self._answers(runner))
        row = self._row(runner, built.module, outcome.score)
        self._rows[recipe] = row | {"margin": outcome.margin, "chosen": False}
        return outcome

    def _runner(self, module: Module) -> Runner:
        return Runner(module, self._signature.key, self._export(module))

    def _answers(self, runner: Runner) -> list[Arrays]:
        samples = self._samples
        count = samples.count if isinstance(samples, Samples) else len(samples)
        batches = map_batches(runner, samples, self._quantizer.executor, "evaluating", count)
        return list(chain.from_iterable(batches))

    def _row(self, runner: Runner, module: Module, score: float | None) -> dict[str, Any]:
        return {
            "bytes": len(runner.file),
            "score": score,
            "milliseconds": 1000 * runner.seconds_per_call(next(iter(self._samples))),
            "weights": weights_by_type(module),
        }

    def _evaluation_samples(self) -> Samples | list[Arrays]:
        """They are read once for each candidate."""
        if (data := self._options.get("eval")) is None:
            return self._quantizer.samples[self._signature.key]
        samples = Samples(data, slots(self._signature), image_options(self._options))
        if samples.count is not None:
            return samples
        return [{name: x.copy() for name, x in sample.items()} for sample in samples]

    def _budget_against(self, right: list[Arrays]) -> Budget:
        labels, metric = self._options.get("labels"), self._options.get("metric")
        if labels is None and metric is None:
            floor = self._options.get("min_snr")
            return MinDecibels(right, DEFAULT_MIN_SNR if floor is None else floor)
        drop = self._options.get("max_drop")
        labels = None if labels is None else read_labels(labels)
        return MaxDrop(right, DEFAULT_MAX_DROP if drop is None else drop, labels, metric)
