"""Losses."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.indexing import gather_along
from tensorkiln.frontends.onnx.node import (
    Maybe,
    only,
    translates,
)
from tensorkiln.ir import (
    BOOL,
    I32,
)


@translates("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Expr,
    target: Expr,
    weight: Maybe = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Expr:
    only("reduction", reduction, "none", "sum", "mean")
    counts = b.fill(target.sizes, True, BOOL) if ignore_index is None else target != ignore_index
    labels = b.cast(b.where(counts, target, 0), I32)
    picked = b.squeeze(gather_along(x, b.expand_dims(labels, 1), 1), 1)
    weights = b.where(
        counts, b.tensor(1, x.element) if weight is None else b.gather(weight, labels), 0
    )
    losses = b.where(counts, -picked * weights, 0)
    if reduction == "none":
        return losses
    total = b.reduce_sum(losses, range(losses.rank))
    return total if reduction == "sum" else total / b.reduce_sum(weights, range(losses.rank))


@translates("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Expr,
    labels: Expr,
    weights: Maybe = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Expr, Expr]:
    """The largest score's 1 stays out of the sum, so that a small loss keeps its digits."""
    shifted = scores - b.reduce_max(scores, 1, True)
    is_peak = shifted == 0
    ties = b.reduce_sum(b.cast(is_peak, scores.element), 1, True) - 1
    others = b.reduce_sum(b.where(is_peak, 0, b.exp(shifted)), 1, True)
    logs = shifted - b.op(tf.Log1p, others + ties)
    loss = negative_log_likelihood(
        logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs
