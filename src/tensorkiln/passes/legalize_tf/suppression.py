"""Non-max suppression. The kernel pads its result, breaks ties at will, and tests with ≥."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tf, tfl
from tensorkiln.dialects.tf import builder as b
from tensorkiln.ir import F32, Value, const
from tensorkiln.passes.legalize_tf.elements import require_element
from tensorkiln.rewrite import rule

_Suppression = tf.NonMaxSuppression | tf.NonMaxSuppressionV2
_FLOAT = np.finfo(np.float32)
_NO_OVERLAP_REACHES = 2.0


@rule
def legalize_suppression(op: _Suppression) -> list[Value]:
    """nms(boxes, scores)  ->  the kernel's picks, up to its count of them"""
    require_element(tfl.NonMaxSuppressionV4, op.boxes.element)
    is_padded = isinstance(op, tf.NonMaxSuppressionV4) and op.pad_to_max_output_size
    limit = b.Expr(op.max_output_size)
    if not is_padded:  # Models say "no limit" with a huge one, and the kernel would allocate it.
        limit = b.minimum(limit, b.Expr(op.scores).size(0))
    if isinstance(op, tf.NonMaxSuppressionV5) and op.soft_nms_sigma.item > 0:
        *picks, count = _softly(op, limit)
    else:
        *picks, count = _by_rank(op, limit)
    if is_padded:
        picks = [b.where(b.arange(limit) < count, each, 0) for each in picks]
    else:
        picks = [b.op("Slice", each, [0], [count]) for each in picks]
    indices, scores = (each.value for each in picks)
    return [[indices], [indices, count.value], [indices, scores, count.value]][len(op.results) - 1]


def _softly(op: tf.NonMaxSuppressionV5, limit: b.Expr) -> list[b.Expr]:
    scalars = limit.value, const(_NO_OVERLAP_REACHES), op.score_threshold, op.soft_nms_sigma
    return list(map(b.Expr, tfl.NonMaxSuppressionV5(op.boxes, op.scores, *scalars).results))


def _by_rank(op: _Suppression, limit: b.Expr) -> list[b.Expr]:
    """The kernel is given each box's rank for a score, so that the first of equals wins."""
    scores = b.Expr(op.scores)
    total = scores.size(0)
    best, order = b.results("TopKV2", scores, total)
    ranks = b.cast(total - b.arange(total), F32)
    if isinstance(op, tf.NonMaxSuppressionV3):
        ranks = b.where(best > op.score_threshold, ranks, 0)
    just_above = b.tensor(op.iou_threshold, F32) * (1 + _FLOAT.eps) + _FLOAT.tiny
    operands = b.gather(b.Expr(op.boxes), order), ranks, limit, just_above, b.tensor(0.0)
    picked, count = tfl.NonMaxSuppressionV4(*(x.value for x in operands)).results
    return [b.gather(order, picked), b.gather(best, picked), b.Expr(count)]
