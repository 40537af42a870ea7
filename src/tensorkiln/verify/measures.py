"""What an output is for, and so how a sample's error in it is counted."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import Array, Op, Value
from tensorkiln.verify.output_parts import (
    MAX_QUANTITIES,
    Slice,
    before_reshapes,
    column_groups,
    columns_label,
    varying,
)

MIN_ROWS = 8  # Fewer cannot show a column's mean.
NEAR_TIE = 0.75  # A class with this share of the best one's probability is about as good.
RANKS_COMPARED = 5
ALIKE = 4  # Logits deviate alike, to within this factor.
MAX_MAJORITY = 0.8  # Columns of which one nearly always leads are no classifier's logits.
_SIGMOIDS = "tfl.logistic", "tf.Sigmoid", "stablehlo.logistic"
_REORDERING = "non_max_suppression", "NonMaxSuppression", "Detection_PostProcess"


class Kind(Enum):
    CLASSES = auto()  # The result of an arg-max.
    RANKING = auto()  # The indices of a top-k.
    EXACT = auto()  # Other integers, flags and strings.
    SOFTMAX = auto()  # Probabilities of exclusive classes, or their logarithms.
    SIGMOID = auto()  # Probabilities of independent classes.
    LOGITS = auto()  # Columns that could be class scores, or else quantities that are alike.
    VALUES = auto()


class Tally(NamedTuple):
    """One sample's errors. Stacked, each field has the samples along its first axis."""

    noise: Array  # Σ error², of the whole and then of each group of columns.
    signal: Array  # Σ (right − its column's mean)², likewise.
    decisions: Array  # How many classes or indices it chose.
    misses: Array  # How many of them differ from the float model's.
    clear_misses: Array  # Those that were no near tie.


class Measure:
    """A metric that is fitted to the float model's answers, and then tallies any sample."""

    def __init__(self, part: Slice, answers: Sequence[Array], is_typical: bool = True) -> None:
        """Studies `answers`. Only typical inputs, not seeded ones, show how an output varies."""
        self.part, rights = part, [part.of(x) for x in answers]
        widths = {x.shape[-1] if x.ndim else 1 for x in rights}
        self._width = (widths.pop() or 1) if len(widths) == 1 else 1
        rows = np.concatenate([self._rows(x) for x in rights])
        rows = rows[np.isfinite(rows).all(1)]
        self.is_centred = is_typical and len(rows) >= MIN_ROWS and bool(varying(rows).any())
        self._mean = rows.mean(0) if self.is_centred else 0.0
        self.kind = _kind(part.value, rights[0].dtype, rows)
        has_columns = self.is_centred and self.kind in (Kind.LOGITS, Kind.VALUES)
        self._groups = column_groups(rows) if has_columns else []
        self.has_features = self._width > MAX_QUANTITIES
        self.labels = ["", *map(columns_label, self._groups)]
        self._members = np.zeros((self._width, len(self.labels)))
        for place, columns in enumerate([np.arange(self._width), *self._groups]):
            self._members[columns, place] = 1

    @np.errstate(all="ignore")
    def tally(self, got: Array, right: Array) -> Tally:
        """Counts errors, except where the right value is not finite: runtimes differ there."""
        got, right = self.part.of(got), self.part.of(right)
        a, b = self._rows(got), self._rows(right)
        is_asked = np.isfinite(b)
        # An infinite error is held to a huge one, which a zero weight can still leave out.
        error = np.nan_to_num(np.where(is_asked, a - b, 0), nan=1e60, posinf=1e60, neginf=1e60)
        centred = np.where(is_asked, b - self._mean, 0)
        noise, signal = (np.square(x).sum(0) @ self._members for x in (error, centred))
        misses, is_clear = self._misses(*((a, b) if right.dtype.kind == "f" else (got, right)))
        counts = misses.size, misses.sum(), np.sum(misses & is_clear)
        return Tally(noise, signal, *map(np.asarray, counts))

    def _rows(self, array: Array) -> Array:
        """Reshapes to rows, with two for a complex number and none for a string."""
        if array.dtype == object or array.size % self._width:
            return np.empty((0, self._width))
        real = np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
        return np.asarray(real, np.float64).reshape(-1, self._width)

    def _misses(self, got: Array, right: Array) -> tuple[Array, Array | bool]:
        """Returns which decisions differ, and which of them were clear."""
        match self.kind:
            case Kind.VALUES:
                return np.empty(0, bool), True
            case Kind.LOGITS:
                return got.argmax(1) != right.argmax(1), True
            case Kind.SOFTMAX:
                chances = np.exp(right) if right.min(initial=0) < 0 else right
                chosen = np.take_along_axis(chances, got.argmax(1)[:, None], 1)[:, 0]
                return chosen < chances.max(1), chosen < NEAR_TIE * chances.max(1)
            case Kind.SIGMOID:  # Of many, most are plainly negative, and would agree by default.
                counted = (np.maximum(got, right) > 0.5) | (right.size == 1)
                return ((got > 0.5) != (right > 0.5))[counted], True
            case Kind.RANKING:  # Neighbours may change places.
                got, right = got[..., :RANKS_COMPARED], right[..., :RANKS_COMPARED]
                return (right[..., None] != got[..., None, :]).all(-1), True
        return np.asarray(got != right), True


@np.errstate(all="ignore")
def _kind(value: Value, dtype: np.dtype[np.generic], rows: Array) -> Kind:
    producer = _producer(value)
    if isinstance(producer, common.ArgReduction):
        return Kind.CLASSES
    if dtype.kind not in "fc":
        return Kind.RANKING if _is_top_k(producer) and value.tensor.shape else Kind.EXACT
    if dtype.kind == "c" or not len(rows):
        return Kind.VALUES
    if producer and producer.name in _SIGMOIDS and rows.min() < 0.5 < rows.max():
        return Kind.SIGMOID
    if rows.shape[1] == 1:
        return Kind.VALUES
    if any(x.min() >= 0 and np.allclose(x.sum(1), 1, 0, 1e-3) for x in (rows, np.exp(rows))):
        return Kind.SOFTMAX
    deviations, majority = rows.std(0), np.bincount(rows.argmax(1)).max() / len(rows)
    is_alike = deviations.max() <= ALIKE * deviations.min()
    return Kind.LOGITS if is_alike and majority <= MAX_MAJORITY else Kind.VALUES


def _producer(value: Value) -> Op | None:
    while (op := before_reshapes(value).op) and op.name in ("tfl.cast", "tf.Cast", "tf.Identity"):
        value = op.inputs[0]
    return op


def _is_top_k(op: Op | None) -> bool:
    return isinstance(op, common.TopK) or (op is not None and op.name == "chlo.top_k")


def is_erratic(output: Value) -> bool:
    """Returns whether `output` is random, or is ordered by scores. A near tie that falls the other
    way then shuffles it, which looks like collapse though nothing is lost."""
    own, seen, waiting = _producer(output), {output}, [output]
    while waiting:
        if (op := (value := waiting.pop()).op) is None:
            continue
        if _is_top_k(op) and op is not own and not value.element.is_float:
            return True
        if any(_reorders(each) or each.is_random for each in op.walk()):
            return True
        waiting += (operands := {*op.inputs, *op.captures()} - seen)
        seen |= operands
    return False


def _reorders(op: Op) -> bool:
    name = str(op.custom_code) if isinstance(op, tfl.Custom) else op.name
    return any(word in name for word in _REORDERING)
