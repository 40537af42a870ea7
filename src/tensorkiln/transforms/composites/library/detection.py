"""Suppression over many classes, from the builtin for one."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.loops import map_loop
from tensorkiln.dialects.sizes import differs, sizes_in, smaller
from tensorkiln.ir import F32, I32
from tensorkiln.transforms.composites.library.registry import composite

_UNROLLED_IMAGES, _UNROLLED_CLASSES = 2, 128  # More of either, or a dynamic number, take a loop.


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
    batch, classes = scores.size(0), scores.size(2)
    (slots,), (size,) = sizes_in(max_per_class.value), sizes_in(max_total.value)
    best = smaller(size, slots * classes)

    def image_candidates(image: Expr) -> Expr:
        image_boxes, image_scores = b.gather(boxes, image), b.gather(scores, image)

        def class_candidates(label: Expr) -> Expr:
            """Returns a row of [*box, score] for each slot. An empty one scores −∞."""
            own = b.gather(image_boxes, 0 if boxes.shape[2] == 1 else label % boxes.size(2), 1)
            marks, limits = b.gather(image_scores, label, 1), (iou_threshold, score_threshold)
            kept, count = b.results(
                tf.NonMaxSuppressionV4, own, marks, slots, *limits, pad_to_max_output_size=True
            )
            kept_marks = b.where(b.arange(slots) < count, b.gather(marks, kept), -np.inf)
            return b.concat([b.gather(own, kept), kept_marks[:, None]], 1)

        return map_loop(classes, class_candidates, [slots, 5], _UNROLLED_CLASSES)

    found = map_loop(batch, image_candidates, [classes, slots, 5], _UNROLLED_IMAGES)
    table = b.reshape(found, [batch, classes * slots, 5])
    top, places = b.results(tf.TopKV2, table[..., 4], best)
    is_valid, corners = top > -np.inf, b.gather(table, places, 1, 1)[..., :4]
    columns = [
        b.where(is_valid[..., None], b.clip(corners, 0, 1) if clip_boxes else corners, 0),
        b.where(is_valid, top, 0),
        b.where(is_valid, b.cast(places // slots, F32), 0),
    ]
    if differs(size - best, 0) and not pad_per_class:
        columns = [b.pad(x, [(0, 0), (0, size - best), (0, 0)][: x.rank]) for x in columns]
    return [*columns, b.reduce_sum(b.cast(is_valid, I32), 1)]
