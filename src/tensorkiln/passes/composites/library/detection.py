"""Suppression over many classes, from the builtin for one."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr
from tensorkiln.ir import F32, I32
from tensorkiln.passes.composites.library.registry import composite
from tensorkiln.rewrite import require

_MAX_SUPPRESSIONS = 4096


@composite("CombinedNonMaxSuppression")
def combined_suppression(
    boxes: Expr,
    scores: Expr,
    max_per_class: Expr,
    max_total: Expr,
    iou_threshold: Expr,
    score_threshold: Expr,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Expr]:
    batch, classes = scores.value.dim(0), scores.value.dim(2)
    require(0 < batch * classes <= _MAX_SUPPRESSIONS, "it has too many images and classes")
    slots, size, box_sets = max_per_class.value.item, max_total.value.item, boxes.value.dim(2)
    best = min(size, slots * classes)

    def candidates(image: int, label: int) -> Expr:
        """A row of [*box, score] for each slot. An empty one scores −∞."""
        own, marks = boxes[image, :, label % box_sets], scores[image, :, label]
        limits = slots, iou_threshold, score_threshold
        kept, count = b.results(
            "NonMaxSuppressionV4", own, marks, *limits, pad_to_max_output_size=True
        )
        kept_marks = b.where(b.arange(slots) < count, b.gather(marks, kept), -np.inf)
        return b.concat([b.gather(own, kept), kept_marks[:, None]], 1)

    found = [candidates(image, label) for image in range(batch) for label in range(classes)]
    table = b.reshape(b.concat(found, 0), [batch, classes * slots, 5])
    top, places = b.results("TopKV2", table[..., 4], best)
    is_valid, corners = top > -np.inf, b.gather(table, places, 1, 1)[..., :4]
    columns = [
        b.where(is_valid[..., None], b.clip(corners, 0, 1) if clip_boxes else corners, 0),
        b.where(is_valid, top, 0),
        b.where(is_valid, b.cast(places // slots, F32), 0),
    ]
    if size > best and not pad_per_class:
        columns = [b.pad(x, [(0, 0), (0, size - best), (0, 0)][: x.rank]) for x in columns]
    return [*columns, b.reduce_sum(b.cast(is_valid, I32), 1)]
