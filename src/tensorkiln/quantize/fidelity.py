"""Budgets for samples without labels: how near the float model's answers a file must stay."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.func import Signature
from tensorkiln.ir import Array
from tensorkiln.quantize.budget import Budget, Scoring
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.measures import Kind
from tensorkiln.verify.output_parts import before_reshapes
from tensorkiln.verify.scores import FAITHFUL, GOOD, Score, score_outputs

_LAYERS = "tfl.fully_connected", "tfl.conv_2d", "tfl.batch_matmul"


class Yardstick(NamedTuple):
    """A measure of loss that is a mean over samples, and the most of it that is allowed."""

    name: str
    allowed: float

    def score(self, loss: float) -> float:
        if self.name == "dB":
            return -10 * math.log10(max(loss, 1e-30))
        return 100 * (1 - loss) if self.name == "agreement" else 1 - loss

    def __str__(self) -> str:
        words = {"agreement": "at least {:g}% agreement", "cosine": "a cosine of at least {:g}"}
        text = words.get(self.name, "at least {:g} dB of signal to noise")
        return text.format(self.score(self.allowed))


AGREEMENT, COSINE, DECIBELS = map(Yardstick, ("agreement", "cosine", "dB"), (0.02, 0.01, 0.01))


class Fidelity(Budget):
    """Holds each output to the yardstick that suits it, or all real ones to `min_snr`.

    The loss is the greatest share of what is allowed. `others` are more answers of the float
    model, which show how the outputs vary.
    """

    limit = 1.0

    def __init__(
        self,
        signature: Signature,
        rights: Sequence[Arrays],
        others: Sequence[Arrays],
        min_snr: float | None,
    ) -> None:
        super().__init__(len(rights))
        self._signature, self._rights, self._others = signature, rights, others
        self._floor = None if min_snr is None else Yardstick("dB", 10 ** (-min_snr / 10))
        used = {stick for _, sticks in self._judged(rights) for stick in sticks}
        self._sticks = sorted(used) or [DECIBELS]  # The first is the one that is reported.
        self.name = self._sticks[0].name
        self.unit = 1 / AGREEMENT.allowed if AGREEMENT in used else None

    def __str__(self) -> str:
        return " and ".join(map(str, self._sticks))

    def shown_margin(self, loss: float, margin: float) -> float:
        stick = self._sticks[0]
        return stick.score(loss * stick.allowed) - stick.score((loss + margin) * stick.allowed)

    def _scoring(self, answers: Sequence[Arrays]) -> Scoring:
        columns = {stick: [np.zeros((self.count, 1))] for stick in self._sticks}
        is_suspect = False
        for score, sticks in self._judged(answers):
            for stick in sticks:
                losses = self._losses(score, stick, answers)[: score.unseen]
                # An answer of another shape has no score, and counts here as wholly lost.
                gap = (0, self.count - len(losses)), (0, 0)
                columns.setdefault(stick, []).append(np.pad(losses, gap, constant_values=1))
            if self._floor is None and not score.is_erratic:
                is_suspect |= bool(score.shortfall(GOOD, errors=0))
            if self.is_coarse and AGREEMENT in sticks and score.is_real:
                is_suspect |= bool(score.decibels[0] < FAITHFUL)  # Few classes agree by luck.
        shown = np.hstack(columns[self._sticks[0]])
        shares = np.hstack([x / stick.allowed for stick, each in columns.items() for x in each])
        return Scoring(
            lambda picked: self._sticks[0].score(float(shown[picked].mean(0).max())),
            lambda picked: round(float(shares[picked].mean(0).max()), 9),
            is_suspect,
        )

    def _judged(self, answers: Sequence[Arrays]) -> Iterator[tuple[Score, list[Yardstick]]]:
        pairs = zip([*answers, *self._others], [*self._rights, *self._others])
        scores = score_outputs(self._signature, pairs, self.count)
        has_reals = any(score.is_real for score in scores)
        for score in scores:
            if self._floor and has_reals:
                yield score, [self._floor] * score.is_real
            elif score.is_real or not has_reals or score.measure.kind is Kind.CLASSES:
                yield score, _yardsticks(score)

    def _losses(self, score: Score, stick: Yardstick, answers: Sequence[Arrays]) -> Array:
        """Returns [samples, parts]."""
        if stick != COSINE:
            return score.miss_shares()[:, None] if stick == AGREEMENT else score.noise_shares()
        pairs = ((a[score.output], b[score.output]) for a, b in zip(answers, self._rights))
        part = score.measure.part.of
        losses = [1 - _cosine(part(a), part(b)) for a, b in pairs if a.shape == b.shape]
        return np.array(losses).reshape(-1, 1)


def _yardsticks(score: Score) -> list[Yardstick]:
    """Returns agreement for classes, cosine for features, and dB for a few quantities.

    Many columns straight from a layer may be classes or an embedding, and so get both.
    """
    if score.is_choice:
        return [AGREEMENT]
    value = score.measure.part.value
    may_be_classes = score.measure.kind is Kind.LOGITS and len(value.tensor.shape or ()) <= 2
    if not score.measure.has_features:
        return [AGREEMENT if may_be_classes else DECIBELS]
    is_from_layer = (op := before_reshapes(value).op) is not None and op.name in _LAYERS
    return [AGREEMENT, COSINE] if may_be_classes and is_from_layer else [COSINE]


@np.errstate(all="ignore")
def _cosine(got: Array, right: Array) -> float:
    is_asked = np.isfinite(right)
    a, b = (x[is_asked].astype(np.result_type(x, np.float64)) for x in (got, right))
    cosine = np.vdot(a, b).real / (np.linalg.norm(a) * np.linalg.norm(b))
    return float(cosine if np.isfinite(cosine) else np.array_equal(a, b))
