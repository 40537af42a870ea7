"""`--quantize auto`: finds the smallest or fastest file that keeps the budget and the limits."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any

from tensorkiln.errors import VerificationError
from tensorkiln.ir import Module
from tensorkiln.quantize.candidates import Bench, Candidate
from tensorkiln.quantize.evaluation import Evaluation
from tensorkiln.quantize.goals import footprint
from tensorkiln.quantize.options import io_types
from tensorkiln.quantize.quantizer import Quantization, Quantizer
from tensorkiln.quantize.recipe import Recipe
from tensorkiln.quantize.search import ladder, smallest_within
from tensorkiln.verify.quantized import Model

FLOAT_ACTIVATIONS = "dynamic", "weight-only", "float16"
CLEARLY = 1.05  # A smaller ratio of sizes or times is a tie, which the earlier candidate wins.
SLOWER = 1.1  # Than float, from where it is remarked on.


class Search:
    """`quantizer` is calibrated already.

    Modes that take no samples come from an `uncalibrated` one, so that their recipes replay.
    """

    def __init__(
        self,
        plain: Module,
        quantizer: Quantizer,
        uncalibrated: Callable[[], Quantizer],
        evaluation: Evaluation,
        load: Callable[[Module], Model],
    ) -> None:
        self._quantizer, self._uncalibrated = quantizer, cache(uncalibrated)
        self._bench = bench = Bench(plain, quantizer, evaluation, load)
        self._budget, self._goals = bench.budget, bench.goals
        self._has_integer_io = io_types(evaluation.options) is not None
        self._tried: dict[Recipe, Candidate] = {}
        self._layers = quantizer.sensitivities()
        self._rungs = ladder(self._layers, cautious=self._budget.is_coarse)
        self._int8 = self._rungs[-1]
        self.warnings: list[str] = []
        self.facts: dict[str, Any] = {}

    def run(self) -> tuple[Recipe, Quantization]:
        finalists = [x for x in dict.fromkeys(self._finalists()) if self._file(x).fits]
        for recipe in self._best_first(finalists):
            if self._file(recipe).holds:
                self._report(self._file(recipe))
                return recipe, self._file(recipe).built
        raise VerificationError(self._nearest_miss(finalists))

    def _file(self, recipe: Recipe) -> Candidate:
        if recipe not in self._tried:
            has_samples = any(each.activations for each in recipe.precisions)
            quantizer = self._quantizer if has_samples else self._uncalibrated()
            self._tried[recipe] = Candidate(self._bench, quantizer.build(recipe))
        return self._tried[recipe]

    def _finalists(self) -> Iterator[Recipe]:
        """Yields the recipes that could be best, in the order in which they win ties."""
        int8 = self._file(self._int8)
        integers = [*self._with_int4(), self._int8]
        yield from reversed(integers) if self._goals.prefers_speed else integers
        is_lost = int8.fits and not int8.holds
        if is_lost:  # int16x8 is neither smaller nor faster than int8.
            yield (wide := Recipe("int16x8"))
            is_lost = not self._file(wide).holds
        for mode in () if self._has_integer_io else FLOAT_ACTIVATIONS:
            recipe = self._uncalibrated().recipe_for(mode)
            is_quantized = self._file(recipe).facts["weights"].keys() != {"float32"}
            if is_quantized or (is_lost and mode == "float16"):
                yield recipe

    def _with_int4(self) -> Iterator[Recipe]:
        """Yields the smallest mix within the budget, and the nearest to it within the limits."""
        rungs, goals, file = self._rungs, self._goals, self._file
        if goals.size and file(self._smallest).size > goals.size:
            return
        if goals.prefers_speed and file(self._int8).fits:
            int4, int8 = self._bench.seconds([file(rungs[0]), file(self._int8)])
            if CLEARLY * int4 >= int8:
                return

        def is_confirmed(recipe: Recipe) -> bool:
            return file(recipe).holds and self._budget.confirms(file(recipe).outcomes)

        least = smallest_within(
            self._budget, rungs, lambda x: file(x).outcomes.choosing, is_confirmed
        )
        if least is None:
            return
        yield least
        if (size := goals.size) and (goals.prefers_speed or file(least).size > size):
            too_large = bisect_left(rungs, True, key=lambda x: file(x).size > size)
            yield rungs[too_large - 1] if too_large else self._smallest
        if (ram := goals.ram) and (file(least).ram or 0) > ram:  # Kernels unpack int4 in the arena.
            start, end = rungs.index(least), len(rungs) - 1
            yield rungs[
                bisect_left(rungs, True, start, end, key=lambda x: (file(x).ram or 0) <= ram)
            ]

    @cached_property
    def _smallest(self) -> Recipe:
        return ladder(self._layers)[0] if self._budget.is_coarse else self._rungs[0]

    def _best_first(self, recipes: list[Recipe]) -> Iterator[Recipe]:
        files = [*map(self._file, recipes)]
        costs = self._bench.seconds(files) if self._goals.prefers_speed else [x.size for x in files]
        left: dict[Recipe, float] = dict(zip(recipes, costs))
        while left:
            best = next(x for x, cost in left.items() if cost <= CLEARLY * min(left.values()))
            del left[best]
            yield best

    def _report(self, chosen: Candidate) -> None:
        budget, (_, confirming, whole) = self._budget, chosen.outcomes
        rows = self._bench.rows(self._tried.values(), chosen)
        ours, plain = next(x for x in rows if x.get("chosen")), rows[0]
        ratio = ours["milliseconds"] / (plain["milliseconds"] or 1)
        needed = budget.samples_to_prove(whole)
        self.facts = {
            "metric": budget.name,
            "budget": str(budget),
            "samples": budget.count,
            "confirmed_on": len(budget.confirming) if confirming else None,
            "samples_to_prove": needed,
            "prefer": "speed" if self._goals.prefers_speed else "size",
            "times": "estimated" if chosen.model.estimated_seconds else "measured",
            "slower_than_float": ratio if ratio > SLOWER else None,
            "candidates": sorted(rows, key=lambda row: row["bytes"]),
        }
        if needed and not confirming:
            self.warnings.append(
                f"the budget holds on these {budget.count:,} samples, but they are too few to "
                f"promise it on others; about {needed:,} --eval samples would prove it"
            )

    def _nearest_miss(self, fitting: list[Recipe]) -> str:
        budget, goals, file = self._budget, self._goals, self._file
        if fitting:
            nearest = min(fitting, key=lambda x: file(x).outcomes.whole.loss)
            within = f" within {goals.flags}" if goals.flags else ""
            finding = f"no precision up to float16 meets the budget ({budget}){within}"
        else:
            nearest = min(self._tried, key=lambda x: file(x).excess)
            finding = f"no precision meets {goals.flags}"
        best = file(nearest)
        weights = " and ".join(best.facts["weights"])
        finding += (
            f". The nearest file has {weights} weights, takes {footprint(best.size, best.ram)}, "
            f"and scores {best.outcomes.whole.score:.4g} ({budget.name})"
        )
        if fitting and budget.holds(best.outcomes.whole._replace(is_suspect=False)):
            finding += ", but strays too far from the float model for that to hold on other samples"
        if good := [x for x in self._tried.values() if x.is_scored and x.holds and x is not best]:
            least = min(good, key=lambda x: x.excess)
            finding += f". One of {footprint(least.size, least.ram)} keeps the budget"
        change = "use --io-type float32" if self._has_integer_io else "omit --quantize"
        advice = "Raise the limit" if not fitting else f"Allow more, or {change}"
        return f"{finding}.\nNothing was written. {advice}."
