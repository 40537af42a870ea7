"""`--quantize auto`: builds candidates, scores them as written, and keeps a row on each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensorkiln.errors import VerificationError
from tensorkiln.ir import Array, Module
from tensorkiln.quantize.budget import Budget, MinAgreement, MinDecibels, Outcome
from tensorkiln.quantize.evaluation import Evaluation
from tensorkiln.quantize.options import io_types
from tensorkiln.quantize.parallel import map_batches
from tensorkiln.quantize.quantizer import Quantization, Quantizer
from tensorkiln.quantize.recipe import Recipe
from tensorkiln.quantize.search import ladder, smallest_within
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.quantized import Model, Runner
from tensorkiln.verify.scores import score_outputs

DEFAULT_MIN_SNR, DEFAULT_AGREEMENT = 20.0, 98.0


class Search:
    """`quantizer` is calibrated already. The first signature is the one that is scored."""

    def __init__(
        self,
        plain: Module,
        quantizer: Quantizer,
        evaluation: Evaluation,
        load: Callable[[Module], Model],
    ) -> None:
        self._quantizer, self._evaluation, self._load = quantizer, evaluation, load
        self._signature = evaluation.signature
        fitted, held_out = (x[self._signature.key] for x in (quantizer.samples, quantizer.held_out))
        self._samples = evaluation.samples or held_out or fitted
        self._count = evaluation.count or len(held_out or fitted)
        runner = self._runner(plain)
        others = runner(fitted) if self._samples is held_out else []
        self._budget = self._budget_against(self._answers(runner), others)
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
            has_integer_io = io_types(self._evaluation.options)
            change = "use --io-type float32" if has_integer_io else "omit --quantize"
            raise VerificationError(
                f"no precision up to float16 meets the budget ({budget}); the best scores "
                f"{best:.2f}. Nothing was written. Allow more, or {change}"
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
        runner = self._load(module).runner
        assert runner, "a back end that offers auto runs its own files"
        return runner(self._signature.key)

    def _answers(self, runner: Runner) -> list[Arrays]:
        executor = self._quantizer.executor
        batches = map_batches(runner, self._samples, executor, "evaluating", self._count)
        return list(chain.from_iterable(batches))

    def _row(self, runner: Runner, module: Module, score: float | None) -> dict[str, Any]:
        return {
            "bytes": len(runner.file),
            "score": score,
            "milliseconds": 1000 * runner.seconds_per_call(next(iter(self._samples))),
            **self._quantizer.facts(module),
        }

    def _budget_against(self, rights: list[Arrays], others: list[Arrays]) -> Budget:
        """Returns the budget. `others` are more float answers, which show how the outputs vary."""
        if self._evaluation.is_labelled:
            return self._evaluation.budget(rights)

        has_reals = any(x.dtype.kind in "fc" for x in rights[0].values())

        def losses(answers: Sequence[Arrays]) -> Array:
            pairs = zip([*answers, *others], [*rights, *others])
            columns = [np.zeros((len(rights), 1))]
            for score in score_outputs(self._signature, pairs, len(rights)):
                if score.is_real or not has_reals:
                    shares = score.noise_shares() if has_reals else score.miss_shares()[:, None]
                    # An answer of another shape has no score, and counts here as wholly lost.
                    gap = (0, len(rights) - score.unseen), (0, 0)
                    columns.append(np.pad(shares[: score.unseen], gap, constant_values=1))
            return np.hstack(columns)

        if not has_reals:
            return MinAgreement(len(rights), DEFAULT_AGREEMENT, losses)
        floor = self._evaluation.options.get("min_snr")
        return MinDecibels(len(rights), DEFAULT_MIN_SNR if floor is None else floor, losses)
