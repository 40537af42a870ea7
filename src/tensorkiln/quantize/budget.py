"""How much worse than the float model a quantized one may be, and by what measure."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.errors import DataError, callers_code
from tensorkiln.ir import Array
from tensorkiln.runtime.values import Arrays

# From the labels and the outputs, samples along the first axis, to a score; higher is better.
# The outputs are one array, or for a model with several, a dict of them.
Metric = Callable[[Any, Any], float]

FEW_SAMPLES = 1000  # To count classes on.
FEW_MEASUREMENTS = 100  # To average a real error over.
SPREAD = 0.2  # n · margin², where 7% of the answers change between right and wrong.
UNSEEN_MISSES = 3  # A miss that n samples never show may still befall 3 in n others.
RESAMPLES = 100
STANDARD_ERRORS = 1.645  # The margin: 19 times in 20, as many other samples show no more loss.
# A few thousand samples cannot prove a drop of a point, so the full margin would allow no loss at
# all. Past half of the allowed drop, this many allowed drops of it are waived.
WAIVED = 0.75
SPARE = 0.25  # Of the limit: the most margin that is asked of a candidate that both halves pass.
CHANCE_ERRORS = 3  # Standard errors by which the float model must beat guessing.


class Outcome(NamedTuple):
    score: float
    loss: float  # To hold against the budget's limit.
    margin: float  # For the chance in which samples were drawn.
    is_suspect: bool = False  # Whether it strays so far from the float model that it had luck.


class Outcomes(NamedTuple):
    choosing: Outcome
    confirming: Outcome | None  # None if the samples are too few to split.
    whole: Outcome


class Scoring(NamedTuple):
    """One model's score and loss, as functions of the indices of samples."""

    score: Callable[[Array], float]
    loss: Callable[[Array], float]
    is_suspect: bool = False


class Budget:
    """A loss of up to `limit`. Subclasses say what is lost."""

    name: str
    limit: float
    float_score: float | None = None
    unit: float | None = None  # Where the loss counts classes: what it is if all are missed.

    def __init__(self, count: int) -> None:
        self.count = count

    @property
    def is_coarse(self) -> bool:
        """Returns whether a far noisier model may well score the same by chance."""
        return self.unit is not None and self.count < FEW_SAMPLES

    @cached_property
    def confirming(self) -> Array:
        """Returns a random half of the samples, or none if half would be too few to choose on."""
        half, unit = self.count // 2, self.unit or 0
        suffices = half >= FEW_MEASUREMENTS and half * self.limit**2 >= SPREAD * unit**2
        return np.random.default_rng(0).permutation(self.count)[: half * suffices]

    def judge_parts(self, answers: Sequence[Arrays]) -> Outcomes:
        scoring, everything = self._scoring(answers), np.arange(self.count)
        whole = _outcome(scoring, everything)
        if not self.confirming.size:
            return Outcomes(whole, None, whole)
        choosing = np.setdiff1d(everything, self.confirming)
        return Outcomes(_outcome(scoring, choosing), _outcome(scoring, self.confirming), whole)

    def holds(self, outcome: Outcome) -> bool:
        return outcome.loss <= self.limit and not outcome.is_suspect

    def confirms(self, outcomes: Outcomes) -> bool:
        """Returns whether the other half keeps to the limit too, and both with room to spare."""
        _, confirming, whole = outcomes
        spare = min(whole.margin, SPARE * self.limit)
        return not confirming or (self.holds(confirming) and whole.loss <= self.limit - spare)

    def aim(self, outcome: Outcome) -> float:
        """Returns the loss that a candidate must keep to on the samples that choose."""
        return self.limit - outcome.margin

    def samples_to_prove(self, outcome: Outcome) -> int | None:
        """Returns about how many would bring the margin inside the limit, if these do not.

        A margin falls with the square root of the count. No count proves a limit of 0.
        """
        if not self.limit:
            return None
        room = self.limit - max(outcome.loss, 0) or self.limit / 2
        needed = self.count * (outcome.margin / room) ** 2
        needed = max(needed, UNSEEN_MISSES * (self.unit or 0) / self.limit)
        if needed <= self.count:
            return None
        step = 10 ** max(int(math.log10(needed)) - 1, 0)
        return int(math.ceil(needed / step) * step)

    def shown_margin(self, loss: float, margin: float) -> float:
        """Returns a margin in the units of the score."""
        return margin

    def _scoring(self, answers: Sequence[Arrays]) -> Scoring:
        raise NotImplementedError


def _outcome(scoring: Scoring, samples: Array) -> Outcome:
    """Bootstraps a margin for any metric."""
    draws = np.random.default_rng(0).integers(0, len(samples), (RESAMPLES, len(samples)))
    losses = [each for picked in draws if math.isfinite(each := scoring.loss(samples[picked]))]
    margin = STANDARD_ERRORS * float(np.std(losses or [0.0]))
    return Outcome(scoring.score(samples), scoring.loss(samples), margin, scoring.is_suspect)


class MaxDrop(Budget):
    def __init__(
        self, right: Sequence[Arrays], limit: float, labels: Array | None, metric: Metric | None
    ) -> None:
        super().__init__(len(right))
        self.right, self.limit, self.labels = _stacked(right), limit, labels
        self.metric: Metric = metric or top_1
        self.name = "top-1" if metric is None else getattr(metric, "__name__", "metric")
        if labels is not None and len(labels) != self.count:
            raise DataError(f"there are {len(labels)} labels for {self.count} evaluation samples")
        self.unit = 100.0 if metric is None else 100 * (limit or 1)  # Taken to be as hard to prove.
        self.float_score = self.score_of(right)
        if metric is None and labels is not None:
            _refuse_chance(*_classes(labels, next(iter(self.right.values()))))

    def __str__(self) -> str:
        return f"{self.name} at most {self.limit:g} below the float model's {self.float_score:.2f}"

    def score_of(self, answers: Sequence[Arrays]) -> float:
        return self._score(_stacked(answers), np.arange(self.count))

    def _scoring(self, answers: Sequence[Arrays]) -> Scoring:
        outputs = _stacked(answers)

        def loss(picked: Array) -> float:
            return round(self._score(self.right, picked) - self._score(outputs, picked), 9)

        is_suspect = False
        if self.metric is top_1 and not self.confirming.size:
            (got,), (right,) = outputs.values(), self.right.values()
            is_suspect = expected_drop(got, right) > self.limit
        return Scoring(lambda picked: self._score(outputs, picked), loss, is_suspect)

    def _score(self, outputs: Arrays, picked: Array) -> float:
        taken = {name: array[picked] for name, array in outputs.items()}
        labels = None if self.labels is None else self.labels[picked]
        with callers_code():
            return float(
                self.metric(labels, taken if len(taken) > 1 else next(iter(taken.values())))
            )

    def aim(self, outcome: Outcome) -> float:
        """Returns the loss to keep to. A gain over float is luck, and offsets no margin."""
        if self.confirming.size:  # Samples that had no part in the choice are the safeguard.
            return self.limit
        margin = max(min(outcome.margin, self.limit / 2), outcome.margin - WAIVED * self.limit)
        return self.limit - margin if margin <= self.limit else -math.inf


def expected_drop(got: Array, right: Array) -> float:
    """Returns the points of top-1 that `got` loses, if the float model's probabilities are true.

    It needs no labels, and varies far less by chance than the drop that a few labels show.
    """
    if right.dtype.kind != "f":  # Classes alone: half of the changes are taken to be losses.
        return 50 * float(np.mean(got != right))
    is_probability = 0 <= right.min() <= right.max() <= 1
    if right.shape[1:] in ((), (1,)):
        pairs = (x.reshape(-1, 1) for x in (got, right))
        got, right = (np.hstack([1 - x if is_probability else 0 * x, x]) for x in pairs)
    chances = right if is_probability else np.exp(right - right.max(-1, keepdims=True))
    chances = chances / chances.sum(-1, keepdims=True).clip(1)
    chosen = np.take_along_axis(chances, got.argmax(-1)[..., None], -1)[..., 0]
    return 100 * float(np.mean(chances.max(-1) - chosen))


def _stacked(answers: Sequence[Arrays]) -> Arrays:
    """Stacks answers without their batch axis of 1; ragged ones into an array of arrays."""
    stacked = {}
    for name in answers[0]:
        arrays = [x[0] if (x := answer[name]).shape[:1] == (1,) else x for answer in answers]
        is_even = len({np.shape(array) for array in arrays}) == 1
        stacked[name] = np.stack(arrays) if is_even else np.fromiter(arrays, object)
    return stacked


def top_1(labels: Array, outputs: Array | Arrays) -> float:
    """Returns the percentage of right classes, from scores, one probability, or classes."""
    return 100 * float(np.mean(np.equal(*_classes(labels, outputs))))


def _refuse_chance(labels: Array, predicted: Array) -> None:
    """Refuses labels that the float model only guesses, on which no loss could show."""
    accuracy, known = np.mean(labels == predicted), np.unique(labels)
    chance = sum(np.mean(labels == each) * np.mean(predicted == each) for each in known)
    if len(known) == 1:  # Then any model is as good as one that ignores its input.
        chance = 1 / max(len(np.unique(predicted)), 2)
    luck = CHANCE_ERRORS * math.sqrt(chance * (1 - chance) / len(labels))
    if accuracy <= chance + min(luck, (1 - chance) / 2):
        raise DataError(
            f"the float model gets {accuracy:.1%} of the labels right; chance gets {chance:.1%}."
            " Check that the labels are in the samples' order and count from 0 (names count in"
            " sorted order, or as in --class-names), and that the samples are preprocessed as in"
            " training"
        )


def _classes(labels: Array, outputs: Array | Arrays) -> tuple[Array, Array]:
    """Returns the true classes and the predicted ones."""
    if isinstance(outputs, dict) or outputs.dtype == object:
        raise DataError("top-1 needs a model with one output, of fixed shape; pass `metric=`")
    if (
        labels.size == outputs.size
        and outputs.dtype.kind == "f"
        and outputs.shape[1:] in ((), (1,))
    ):
        classes, predicted = 2, outputs > (0.5 if 0 <= outputs.min() <= outputs.max() <= 1 else 0)
    elif outputs.dtype.kind == "f":
        classes, predicted = outputs.shape[-1], outputs.argmax(-1)
        if labels.size == outputs.size:
            if labels.dtype.kind not in "iubf" or not 0 <= labels.min() <= labels.max() <= 1:
                raise DataError(f"labels of shape {labels.shape} must be one-hot, but are not")
            labels = labels.reshape(outputs.shape).argmax(-1)
    else:
        classes, predicted = np.iinfo(np.int64).max, outputs
    if labels.size != predicted.size or labels.dtype.kind not in "iubf":
        raise DataError(f"labels of shape {labels.shape} do not suit outputs of {outputs.shape}")
    if (wrong := (labels < 0) | (labels >= classes) | (labels % 1 != 0)).any():
        raise DataError(f"the label {labels[wrong][0]} is no class of the model's; count from 0")
    return labels.ravel(), predicted.ravel()
