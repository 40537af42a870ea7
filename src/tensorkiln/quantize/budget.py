"""How much worse than the float model a quantized one may be, and by what measure."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.errors import DataError, callers_code
from tensorkiln.formats.samples import load_arrays
from tensorkiln.ir import Array
from tensorkiln.runtime.values import Arrays

# From the labels and the outputs, samples along the first axis, to a score; higher is better.
# The outputs are one array, or for a model with several, a dict of them.
Metric = Callable[[Any, Any], float]

FEW_SAMPLES = 1000
RESAMPLES = 100
STANDARD_ERRORS = 1.645  # The margin: 19 times in 20, as many other samples show no more loss.
# A few thousand samples cannot prove a drop of a point, so the full margin would allow no loss at
# all. Past half of the allowed drop, this many allowed drops of it are waived.
WAIVED = 0.75
CHANCE_ERRORS = 3  # Standard errors by which the float model must beat guessing.


class Outcome(NamedTuple):
    score: float
    loss: float  # To hold against the budget's limit.
    margin: float  # For the chance in which samples were drawn.


class Budget:
    """A loss of up to `limit`. Subclasses say what is lost."""

    name: str
    limit: float
    float_score: float | None = None
    is_coarse = False  # Whether a far noisier model may well score the same by chance.

    def __init__(self, count: int) -> None:
        self.count = count

    def judge(self, answers: Sequence[Arrays]) -> Outcome:
        raise NotImplementedError

    def _resampled(self, score: float, loss: Callable[[Array], float]) -> Outcome:
        """Bootstraps a margin for any metric. `loss` takes indices of samples."""
        draws = np.random.default_rng(0).integers(0, self.count, (RESAMPLES, self.count))
        losses = [each for picked in draws if math.isfinite(each := loss(picked))]
        margin = STANDARD_ERRORS * float(np.std(losses or [0.0]))
        return Outcome(score, loss(np.arange(self.count)), margin)

    def aim(self, outcome: Outcome) -> float:
        """Returns the loss that a candidate must keep to on these samples."""
        return self.limit - outcome.margin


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
        self.is_coarse = self.count < FEW_SAMPLES
        self.float_score = self.score_of(right)
        if metric is None and labels is not None:
            _refuse_chance(*_classes(labels, next(iter(self.right.values()))))

    def __str__(self) -> str:
        return f"{self.name} at most {self.limit:g} below the float model's {self.float_score:.2f}"

    def score_of(self, answers: Sequence[Arrays]) -> float:
        return self._score(_stacked(answers), np.arange(self.count))

    def judge(self, answers: Sequence[Arrays]) -> Outcome:
        outputs = _stacked(answers)

        def loss(picked: Array) -> float:
            return round(self._score(self.right, picked) - self._score(outputs, picked), 9)

        return self._resampled(self.score_of(answers), loss)

    def _score(self, outputs: Arrays, picked: Array) -> float:
        taken = {name: array[picked] for name, array in outputs.items()}
        labels = None if self.labels is None else self.labels[picked]
        with callers_code():
            return float(
                self.metric(labels, taken if len(taken) > 1 else next(iter(taken.values())))
            )

    def aim(self, outcome: Outcome) -> float:
        """Returns the loss to keep to. A gain over float is luck, and offsets no margin."""
        margin = max(min(outcome.margin, self.limit / 2), outcome.margin - WAIVED * self.limit)
        return self.limit - margin if margin <= self.limit else -math.inf


class MinDecibels(Budget):
    """The signal to noise of the worst part of any real output. Its loss is that, negated.

    `noise` maps answers to [samples, parts]: each sample's noise, as a share of the part's signal.
    """

    name = "dB"

    def __init__(
        self, count: int, floor: float, noise: Callable[[Sequence[Arrays]], Array]
    ) -> None:
        super().__init__(count)
        self.limit, self._noise = -floor, noise

    def __str__(self) -> str:
        return f"at least {-self.limit:g} dB of signal to noise"

    def judge(self, answers: Sequence[Arrays]) -> Outcome:
        shares = self._noise(answers)

        def loss(picked: Array) -> float:
            return 10 * math.log10(max(shares[picked].mean(0).max(), 1e-30))

        return self._resampled(-loss(np.arange(self.count)), loss)


class MinAgreement(Budget):
    """The percentage of the float model's choices that the worst integer output keeps.

    `misses` maps answers to [samples, outputs]: the share of each sample's choices that differ.
    """

    name = "agreement"

    def __init__(
        self, count: int, floor: float, misses: Callable[[Sequence[Arrays]], Array]
    ) -> None:
        super().__init__(count)
        self.limit, self._misses, self.is_coarse = 100 - floor, misses, count < FEW_SAMPLES

    def __str__(self) -> str:
        return f"at least {100 - self.limit:g}% agreement with the float model"

    def judge(self, answers: Sequence[Arrays]) -> Outcome:
        shares = self._misses(answers)

        def loss(picked: Array) -> float:
            return 100 * float(shares[picked].mean(0).max())

        return self._resampled(100 - loss(np.arange(self.count)), loss)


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
            " Check that the labels are in the samples' order and count from 0, and that the"
            " samples are preprocessed as in training"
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


def read_labels(labels: Any) -> Array:
    """Reads an array, an .npy, an .npz of one, or text with a class or one-hot row a line."""
    if not isinstance(labels, str | os.PathLike):
        return np.atleast_1d(labels)
    path = Path(labels)
    if path.suffix.lower() in (".npy", ".npz"):
        loaded = load_arrays(path)
        arrays = list(loaded.values()) if isinstance(loaded, dict) else [loaded]
        if len(arrays) != 1:
            raise DataError(f"{path} holds {len(arrays)} arrays; the labels must be its only one")
        return np.atleast_1d(arrays[0])
    try:
        text = path.read_text(encoding="utf-8-sig")
        with warnings.catch_warnings(action="ignore"):  # Of an empty file, which counts 0 labels.
            rows = re.sub('[,;"]', " ", text).splitlines()
            numbers = np.loadtxt(rows, comments="# ", ndmin=1)  # Not #N/A.
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        cause = str(error).partition(";")[0].rstrip(".")
        raise DataError(
            f"{path}: {cause}. Labels are an .npy, or UTF-8 text with a class number on each line"
        ) from error
    is_whole = np.all(np.abs(numbers) < 2**53) and not np.any(numbers % 1)
    return numbers.astype(np.int64) if is_whole else numbers
