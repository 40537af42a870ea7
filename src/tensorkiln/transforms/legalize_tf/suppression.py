"""Non-max suppression. The kernel differs from TensorFlow's in four ways.

It pads its result, breaks ties at will, and drops an overlap that equals the threshold. And it
picks a box again unless the box's overlap with itself drops it.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import F32, Value, const
from tensorkiln.rewrite import rule
from tensorkiln.transforms.legalize_tf.elements import require_element

_Suppression = tf.NonMaxSuppression | tf.NonMaxSuppressionV2
_FLOAT = np.finfo(np.float32)
_FAR = 2.0**50  # A coordinate that no real box has.


@rule
def legalize_suppression(op: _Suppression) -> list[Value]:
    """nms(boxes, scores)  ->  the kernel's picks, up to its count of them"""
    require_element(tfl.NonMaxSuppressionV4, op.boxes.element)
    is_padded = isinstance(op, tf.CountedSuppression) and op.is_padded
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
        # LiteRT's Python API fails to fetch an empty slice, but not an empty gather.
        picks = [b.gather(each, b.arange(count)) for each in picks]
    indices, scores = (each.value for each in picks)
    if isinstance(op, tf.NonMaxSuppressionV5):
        return [indices, scores, count.value]
    return [indices, count.value] if isinstance(op, tf.CountedSuppression) else [indices]


def _set_apart(boxes: b.Expr, can_overlap: b.Operand) -> b.Expr:
    """Replaces the boxes without area, or all, by boxes that overlap only themselves."""
    area = b.reduce_prod(boxes[:, 2:] - boxes[:, :2], 1, keep_dims=True)
    place = b.expand_dims(b.cast(b.arange(boxes.size(0)), F32), 1)
    apart = place * [2, 0, 2, 0] + [0, _FAR, 1, 2 * _FAR]
    return b.where(area * can_overlap == 0, apart, boxes)


def _softly(op: tf.NonMaxSuppressionV5, limit: b.Expr) -> list[b.Expr]:
    """Runs soft NMS at a threshold of 1, which drops only the picked box, unless it has a twin."""
    order, boxes = _without_twins(b.Expr(op.boxes))
    boxes, scores = _set_apart(boxes, 1), b.gather(b.Expr(op.scores), order)
    scalars = limit.value, const(1.0), op.score_threshold, op.soft_nms_sigma
    picked, *others = tfl.NonMaxSuppressionV5(boxes.value, scores.value, *scalars).results
    return [b.gather(order, picked), *map(b.Expr, others)]


def _without_twins(boxes: b.Expr) -> tuple[b.Expr, b.Expr]:
    """Returns an order and the boxes in it, with the nth copy of a box widened by n epsilons."""
    total = boxes.size(0)
    first, second = boxes[:, :2], boxes[:, 2:]
    # Equal boxes have equal keys, whichever corners name them. Others hardly ever do.
    mixed = (first + second) * [1, np.sqrt(2)] + abs(second - first) * [np.sqrt(3), np.sqrt(5)]
    keys, order = b.results(tf.TopKV2, b.reduce_sum(mixed, 1), total)
    _, groups = b.results(tf.Unique, keys)
    places = b.arange(total)
    nth = places - b.gather(b.op(tf.UnsortedSegmentMin, places, groups, total), groups)
    boxes = b.gather(boxes, order)
    left, right = boxes[:, 1:2], boxes[:, 3:]
    step = ((right - left) * 4 + b.sign(right - left) * abs(right)) * _FLOAT.eps
    return order, b.concat([boxes[:, :3], right + step * b.cast(nth[:, None], F32)], 1)


def _by_rank(op: _Suppression, limit: b.Expr) -> list[b.Expr]:
    """Runs the kernel with each box's rank for its score, so that the first of equals wins."""
    scores = b.Expr(op.scores)
    total = scores.size(0)
    best, order = b.results(tf.TopKV2, scores, total)
    ranks = b.cast(total - b.arange(total), F32)
    if isinstance(op, tf.NonMaxSuppressionV3):
        ranks = b.where(best > op.score_threshold, ranks, 0)
    threshold = b.tensor(op.iou_threshold, F32)
    just_above = b.minimum(threshold * (1 + _FLOAT.eps) + _FLOAT.tiny, 1)
    boxes = _set_apart(b.gather(b.Expr(op.boxes), order), b.cast(threshold < 1, F32))
    operands = boxes, ranks, limit, just_above, b.tensor(0.0)
    picked, count = tfl.NonMaxSuppressionV4(*(x.value for x in operands)).results
    return [b.gather(order, picked), b.gather(best, picked), b.Expr(count)]
