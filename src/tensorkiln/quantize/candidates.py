"""The files that `auto` tries. Each is built, scored and timed at most once, and only if asked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from tensorkiln.ir import Module
from tensorkiln.quantize import timing
from tensorkiln.quantize.budget import Budget, Outcomes
from tensorkiln.quantize.evaluation import Evaluation
from tensorkiln.quantize.fidelity import Fidelity
from tensorkiln.quantize.goals import Goals
from tensorkiln.quantize.parallel import map_batches
from tensorkiln.quantize.quantizer import Quantization, Quantizer
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.quantized import Model, Runner


class Bench:
    """The samples and the budget that candidates are held to, for the first signature."""

    def __init__(
        self,
        plain: Module,
        quantizer: Quantizer,
        evaluation: Evaluation,
        load: Callable[[Module], Model],
    ) -> None:
        self.quantizer, self.load, self.key = quantizer, load, evaluation.signature.key
        self.goals = Goals.of(evaluation.options)
        fitted, held_out = quantizer.samples[self.key], quantizer.held_out[self.key]
        self._samples = evaluation.samples or held_out or fitted
        self._count = evaluation.count or len(held_out or fitted)
        self.plain = Candidate(self, Quantization(plain))
        rights, min_snr = self.answers(self.plain.runner), evaluation.options.get("min_snr")
        self.budget: Budget
        if evaluation.is_labelled and min_snr is None:
            self.budget = evaluation.budget(rights)
        else:
            others = self.plain.runner(fitted) if self._samples is held_out else []
            self.budget = Fidelity(evaluation.signature, rights, others, min_snr)

    def answers(self, runner: Runner) -> list[Arrays]:
        executor = self.quantizer.executor
        batches = map_batches(runner, self._samples, executor, "evaluating", self._count)
        return list(chain.from_iterable(batches))

    def seconds(self, candidates: Sequence[Candidate]) -> list[float]:
        """Returns the time of a call: as the target estimates it, or else as measured here."""
        estimates = [each.model.estimated_seconds for each in candidates]
        if all(estimates):
            return [estimate() for estimate in estimates if estimate]
        sample = next(iter(self._samples))
        return timing.least_seconds([each.runner.prepared(sample) for each in candidates])

    def rows(self, candidates: Iterable[Candidate], chosen: Candidate) -> list[dict[str, Any]]:
        """Returns the report's rows: the float model's, then one for each scored candidate."""
        scored = [self.plain, *(each for each in candidates if each.is_scored)]
        rows = []
        for each, seconds in zip(scored, self.seconds(scored)):
            row = {"bytes": each.size, "ram_bytes": each.ram, "milliseconds": 1000 * seconds}
            found: dict[str, Any] = {"score": self.budget.float_score}
            if each is not self.plain:
                score, loss, margin, _ = each.outcomes.whole
                margin = self.budget.shown_margin(loss, margin)
                found = {"score": score, "margin": margin, "chosen": each is chosen}
            rows.append(row | found | each.facts)
        return rows


class Candidate:
    def __init__(self, bench: Bench, built: Quantization) -> None:
        self._bench, self.built = bench, built
        self.model = bench.load(built.module)
        assert self.model.runner, "a back end that offers auto runs its own files"
        self.runner = self.model.runner(bench.key)
        self.size, self.facts = len(self.runner.file), bench.quantizer.facts(built.module)

    @cached_property
    def ram(self) -> int | None:
        """Returns the bytes that it needs to run, if those have a limit."""
        measure = self.model.ram_bytes
        return measure() if measure and self._bench.goals.ram else None

    @property
    def excess(self) -> float:
        return self._bench.goals.excess(self.size, self.ram)

    @property
    def fits(self) -> bool:
        return self.excess <= 1

    @cached_property
    def outcomes(self) -> Outcomes:
        return self._bench.budget.judge_parts(self._bench.answers(self.runner))

    @property
    def is_scored(self) -> bool:
        return "outcomes" in vars(self)

    @property
    def holds(self) -> bool:
        """Returns whether it is within the budget on all samples, and on those kept to confirm."""
        _, confirming, whole = self.outcomes
        return self._bench.budget.holds(whole) and self._bench.budget.holds(confirming or whole)
