"""The last stage of an object detector."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common import suppress_non_maxima
from tensorkiln.ir import F32, I32, Array, NotKnown, Op, Tensor, Value


class CombinedNonMaxSuppression(Op, name="tf.CombinedNonMaxSuppression"):
    """Suppresses within each class, then gives each image's best: boxes, scores, classes, count."""

    boxes: Value  # [batch, boxes, 1 or classes, 4]
    scores: Value  # [batch, boxes, classes]
    max_output_size_per_class: Value
    max_total_size: Value
    iou_threshold: Value
    score_threshold: Value
    pad_per_class: bool = False
    clip_boxes: bool = True

    def infer(self) -> list[Tensor]:
        batch = (self.scores.tensor.shape or [None])[0]
        try:
            size = self.max_total_size.item
            if self.pad_per_class:
                size = min(size, self.max_output_size_per_class.item * self.scores.dim(2))
        except NotKnown:
            size = None
        rows = Tensor((batch, size), F32)
        return [Tensor((batch, size, 4), F32), rows, rows, Tensor([batch], I32)]

    def compute(self, boxes: Array, scores: Array, *scalars: Array) -> Any:
        per_class, size, *thresholds = (scalar.item() for scalar in scalars)
        size = min(size, per_class * scores.shape[2]) if self.pad_per_class else size
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        table, counts = np.zeros((len(scores), size, 6), np.float32), []
        for image, rows in enumerate(table):
            found = []
            for label in range(scores.shape[2]):
                own = boxes[image, :, label]
                kept = suppress_non_maxima(own, scores[image, :, label], per_class, *thresholds)
                found += [(*own[index], score, label) for index, score in zip(*kept)]
            best = sorted(found, key=lambda row: -row[4])[:size]
            rows[: len(best)] = np.reshape(best, (-1, 6))
            counts.append(len(best))
        corners = np.clip(table[..., :4], 0, 1) if self.clip_boxes else table[..., :4]
        return corners, table[..., 4], table[..., 5], counts
