"""Scores a model's outputs against the float model's, and says which fall short of a bar."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects.func import Signature
from tensorkiln.ir import Array
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.measures import Kind, Measure, Tally, is_erratic
from tensorkiln.verify.output_parts import slices_of

Pair = tuple[Arrays, Arrays]  # A model's answer to a sample, and the float model's.

STANDARD_ERRORS = 1.645  # A shortfall must be this many, so that few samples refuse no good file.
STUDIED_SAMPLES, STUDIED_ELEMENTS = (8, 256), 1 << 22  # They tell what each output is for.
COLLAPSED, NOISY = 3.0, 10.0  # dB, where there is no mean to measure about. Zeros would have 0.
FAITHFUL = 20.0  # dB. Probabilities as near as this differ only in ties.
LOGITS_AGREE = 0.95  # Columns whose largest stays so often the same serve as a classifier.


class Bar(NamedTuple):
    agreement: float
    decibels: float  # Of a whole output, and of each quantity in it.
    feature_decibels: float  # Of a group of weak features.
    forgives_ties: bool


USABLE = Bar(0.90, 6.0, 3.0, forgives_ties=True)
GOOD = Bar(0.95, 15.0, 10.0, forgives_ties=False)


class Score:
    """One output's errors, or one slice's. The first `unseen` tallies are of unfitted samples."""

    def __init__(self, signature: Signature, name: str, measure: Measure) -> None:
        self.signature, self.output, self.measure = signature, name, measure
        self.tallies: list[Tally] = []
        self.unseen = 0
        self._difference = Difference()

    def add(self, got: Array, right: Array, is_unseen: bool) -> None:
        """Tallies an answer, unless it has another shape and so no elements to pair."""
        if got.shape == right.shape:
            self.tallies.append(self.measure.tally(got, right))
            if is_unseen:
                self.unseen += 1
                off = Difference.between(*map(self.measure.part.of, (got, right)))
                self._difference = self._difference.merge(off)

    @property
    def is_real(self) -> bool:
        return self.measure.kind not in (Kind.CLASSES, Kind.RANKING, Kind.EXACT)

    @property
    def is_choice(self) -> bool:
        return self.measure.kind not in (Kind.VALUES, Kind.LOGITS)

    @property
    def is_erratic(self) -> bool:
        return is_erratic(self.signature.outputs[self.output])

    def noise_shares(self) -> Array:
        """Returns [samples, parts]: each sample's noise, as a share of the mean signal.

        Every sample shows the signal, fitted or not. A part without any counts as exact.
        """
        signal = self._stacked("signal").mean(0)
        shares: Array = self._stacked("noise") / np.where(signal > 0, signal, np.inf)
        return shares

    def miss_shares(self, clear_only: bool = False) -> Array:
        """Returns each sample's misses, as a share of the mean number of decisions."""
        misses = self._stacked("clear_misses" if clear_only else "misses")
        shares: Array = misses / (self._stacked("decisions").mean() or 1)
        return shares

    @property
    def decibels(self) -> Array:
        """Returns each part's signal-to-noise ratio on the unseen samples."""
        return _decibels(self.noise_shares()[: self.unseen].mean(0))

    @property
    def agreement(self) -> float:
        """Returns the share of decisions that agree on the unseen samples."""
        misses, decisions = (self._stacked(x)[: self.unseen].sum() for x in ("misses", "decisions"))
        return float(1 - misses / (decisions or 1))

    def figures(self) -> dict[str, Any]:
        """Returns the report's entry. JSON has no infinity, so an infinite figure is None."""
        decibels = [float(x) if math.isfinite(x) else None for x in self.decibels]
        worst = int(self.decibels.argmin())
        column = {"name": self.measure.labels[worst], "decibels": decibels[worst]}
        rank = len(self.measure.part.value.tensor.shape or ())
        is_scores = self.measure.kind is Kind.LOGITS and rank <= 2  # Not a feature map.
        return {
            "signature": self.signature.key,
            "name": self.output + self.measure.part.label,
            **self._difference.figures(),
            "decibels": decibels[0] if self.is_real else None,
            "about_mean": self.measure.is_centred,
            "worst_columns": column if worst else None,
            "agreement": self.agreement if self.is_choice or is_scores else None,
        }

    def shortfall(self, bar: Bar, errors: float = STANDARD_ERRORS) -> str:
        """Returns how it misses `bar` by `errors` standard errors or more, or else ""."""
        kind, noise = self.measure.kind, self._least(self.noise_shares(), errors)
        if not self.is_choice:
            is_classifier = kind is Kind.LOGITS and 1 - self.miss_shares().mean() >= LOGITS_AGREE
            if is_classifier and _decibels(noise).min() >= COLLAPSED:
                return ""
            floor = bar.feature_decibels if self.measure.has_features else bar.decibels
            floors = np.full(len(noise), floor)
            floors[0] = bar.decibels if self.measure.is_centred else COLLAPSED
            return self._noise_finding(_decibels(noise) - floors)
        # A sigmoid or an integer may be a quantity, such as a pixel, and not a choice at all.
        excuses = {Kind.SIGMOID: max(bar.decibels, NOISY), Kind.EXACT: GOOD.decibels}
        excuses |= {Kind.SOFTMAX: FAITHFUL} if bar.forgives_ties else {}
        decibels = _decibels(self.noise_shares().mean(0))[0]
        if self.measure.is_centred and kind in excuses and decibels >= excuses[kind]:
            return ""
        if 1 - self._least(self.miss_shares(bar.forgives_ties), errors) >= bar.agreement - 1e-9:
            return ""
        agreement = min(self.agreement, 1 - self.miss_shares().mean())
        noise_too = f" has {decibels:.1f} dB of signal to noise, and" * self.is_real
        return f"{self._subject()}{noise_too} agrees with the float model on only {agreement:.1%}"

    def below(self, floor: float) -> str:
        """Returns how its worst part has less than `floor` dB on the unseen samples, or else ""."""
        return self._noise_finding(self.decibels - floor, self.decibels)

    def _noise_finding(self, surplus: Array, decibels: Array | None = None) -> str:
        if surplus[worst := int(surplus.argmin())] >= 0:
            return ""
        if decibels is None:
            decibels = np.minimum(self.decibels, _decibels(self.noise_shares().mean(0)))
        about = " about its mean" * self.measure.is_centred
        return f"{self._subject(worst)} has {decibels[worst]:.1f} dB of signal to noise{about}"

    def _subject(self, part: int = 0) -> str:
        return f"the output '{self.output}'{self.measure.part.label}{self.measure.labels[part]}"

    def _least(self, losses: Array, errors: float) -> Array:
        """Returns the least mean loss that the samples allow.

        Fitted samples flatter a model, so a loss that they show is real too, and they are many.
        """

        def bound(x: Array, errors: float) -> Array:
            least: Array = x.mean(0) - errors * x.std(0) / math.sqrt(max(len(x) - 1, 1))
            return np.where(x.max(0) > 1e30, x.mean(0), least)  # A NaN is never chance.

        unseen = bound(losses[: self.unseen], STANDARD_ERRORS)
        return np.asarray(np.maximum(unseen, bound(losses, errors)))

    def _stacked(self, field: str) -> Array:
        return np.array([getattr(tally, field) for tally in self.tallies])


def score_outputs(
    signature: Signature, pairs: Iterable[Pair], unseen: float, is_typical: bool = True
) -> list[Score]:
    """Scores the outputs of the float `signature`, keeping only the first few pairs in memory."""
    rest = iter(pairs)
    first, scores = _studied(rest), []
    for name, value in signature.outputs.items() if first else ():
        rights = [right[name] for _, right in first]
        for part in slices_of(value, rights):
            scores.append(Score(signature, name, Measure(part, rights, is_typical)))
    for number, (got, right) in enumerate(chain(first, rest)):
        for score in scores:
            score.add(got[score.output], right[score.output], number < unseen)
    return [score for score in scores if score.unseen]


def _studied(pairs: Iterator[Pair]) -> list[Pair]:
    first, elements, (least, most) = [], 0, STUDIED_SAMPLES
    for pair in pairs:
        first.append(pair)
        elements += sum(x.size for x in pair[1].values())
        if len(first) >= (least if elements > STUDIED_ELEMENTS else most):
            break
    return first


@np.errstate(divide="ignore")
def _decibels(noise_shares: Array) -> Array:
    decibels: Array = -10 * np.log10(np.maximum(noise_shares, 0))
    return decibels
