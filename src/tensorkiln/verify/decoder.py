"""Holds a decoder's prefill and decode signatures to its uncached forward pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorkiln.dialects.common.functions import log_softmax
from tensorkiln.dialects.func import DEFAULT_SIGNATURE, Signature
from tensorkiln.errors import ModelError, VerificationError
from tensorkiln.ir import Array
from tensorkiln.runtime.chat.engines import LOGITS, TOKENS, Engine
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.reference import TOLERANCE, Call, Reference
from tensorkiln.verify.verdict import WAY_OUT, Verdict

if TYPE_CHECKING:
    from tensorkiln.verify.quantized import Model

DECODED = 2  # Tokens that verification decodes. The second reads what the first has cached.


class Text(NamedTuple):
    passages: Array
    origin: str  # "evaluation", "held-out" or "built-in".


class DecoderReference(Reference):
    """The forward pass's logits on each passage. A decoder has no state, so one call will do."""

    def _record(self, signature: Signature, samples: list[Arrays]) -> None:
        self.calls += (self._first_that_runs(signature, [sample]) for sample in samples)


def first_scored(passage: Array) -> int:
    """Returns where prefill ends. It gives no logits, so only the rest can be compared."""
    return passage.size // 2


def prefill_and_decode(engine: Engine, passage: Array) -> Iterator[Array]:
    """Yields the logits from `first_scored` on, after a long and a short prefill, both padded."""
    tokens, half = passage.ravel().tolist(), first_scored(passage)
    cut = half - (half - 1) // 4
    engine.prefill(tokens[:cut], 0)
    engine.prefill(tokens[cut:half], cut)
    for position in range(half, len(tokens)):
        yield engine.decode(tokens[position], position)


def verify_cached(call: Call, engine: Engine) -> Verdict:
    """Raises unless the float `engine` gives the logits that the forward pass gave."""
    passage = call.inputs[TOKENS]
    right = call.outputs[LOGITS][0, first_scored(passage) :][:DECODED]
    if not np.isfinite(right).all():
        raise ModelError("its logits are not finite, so its weights are damaged")
    got = np.stack([row for _, row in zip(right, prefill_and_decode(engine, passage))])
    error = Difference.between(got, right).relative
    if error > TOLERANCE:
        raise VerificationError(
            f"verification failed: after prefill and decode, the logits differ from the uncached "
            f"model's by {error:.1e} of the largest\n{WAY_OUT}"
        )
    return Verdict(2 + DECODED, error)


def divergences(right: Array, got: Array) -> Array:
    """Returns KL(softmax(right) ‖ softmax(got)) for each row, in nats."""
    p, q = log_softmax(right), log_softmax(got)
    found: Array = (np.exp(p) * (p - q)).sum(-1, dtype=np.float64)
    return found


def score_text(plain: Model, quantized: Model, text: Text) -> dict[str, Any]:
    """Returns the mean KL divergence and the top-1 agreement. Both models give scored logits."""
    samples = [{TOKENS: passage[None]} for passage in text.passages]
    found = [
        (divergences(right, got), right.argmax() == got.argmax())
        for ours, theirs in zip(*(x.run(DEFAULT_SIGNATURE, samples) for x in (quantized, plain)))
        for got, right in zip(ours[LOGITS], theirs[LOGITS], strict=True)
    ]
    kl, agreement = np.mean(found, 0).tolist()
    return {"kl": max(kl, 0.0), "agreement": agreement, "tokens": len(found), "origin": text.origin}
