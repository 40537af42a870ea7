"""Ops that order, rank or thin out elements by their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import I32, Array, Element, Op, Shape, Tensor, Value


class ReverseSequence(Op):
    """Reverses the first `seq_lengths[i]` time steps of sequence i."""

    input: Value
    seq_lengths: Value
    seq_dim: int
    batch_dim: int = 0

    def compute(self, input: Array, lengths: Array) -> Any:
        axes = self.batch_dim, self.seq_dim
        rows = np.moveaxis(input, axes, (0, 1))
        steps, ends = np.arange(rows.shape[1]), lengths[:, None]
        sources = np.where(steps < ends, ends - 1 - steps, steps)
        return np.moveaxis(rows[np.arange(len(rows))[:, None], sources], (0, 1), axes)


class Unique(Op):
    """The distinct elements by first appearance, and each element's place among them."""

    input: Value

    @property
    def index_element(self) -> Element:
        """Returns the type of the indices. The dialects name this attribute differently."""
        raise NotImplementedError

    def infer(self) -> list[Tensor]:
        type = self.input.tensor
        return [type.with_shape([None]), Tensor(type.shape or [None], self.index_element)]

    def compute(self, input: Array) -> Any:
        values, first, places = np.unique(
            input, return_index=True, return_inverse=True, equal_nan=False
        )
        order = np.argsort(first)
        return values[order], np.argsort(order)[places]


class Bucketize(Op):
    """How many of the sorted `boundaries` each element reaches."""

    input: Value
    boundaries: tuple[float, ...] = ()

    def result_element(self) -> Element:
        return I32

    def compute(self, input: Array) -> Any:
        return np.searchsorted(np.array(self.boundaries, np.float32), input, "right")


class BroadcastArgs(Op):
    s0: Value
    s1: Value

    def result_shape(self) -> Shape:
        lengths = [(x.tensor.shape or [None])[0] for x in self.inputs]
        return (None if None in lengths else max(filter(None, lengths), default=0),)

    def compute(self, s0: Array, s1: Array) -> Any:
        return np.array(broadcast(tuple(s0.tolist()), tuple(s1.tolist())), s0.dtype)


def suppress_non_maxima(
    boxes: Array,
    scores: Array,
    limit: int,
    iou_threshold: float,
    score_threshold: float,
    sigma: float = 0.0,
    *,
    drops: Any = np.greater,
) -> tuple[Array, Array]:
    """Returns the indices and scores of the boxes that greedy selection keeps, best first.

    Each pick removes the boxes whose overlap with it `drops` against `iou_threshold`, and with
    `sigma` scales the other scores by exp(−overlap² / 2σ). Of equal scores, the first wins.
    """
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, scores = np.prod(high - low, 1), scores.copy()
    left = np.flatnonzero(scores > score_threshold)
    picked: list[int] = []
    while len(left) and len(picked) < limit:
        picked.append(best := left[np.argmax(scores[left])])
        left = left[left != best]
        sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
        shared = np.prod(np.maximum(sides, 0), 1)
        overlap = shared / np.where(shared > 0, areas[left] + areas[best] - shared, 1)
        if sigma > 0:
            scores[left] *= np.exp(-0.5 / sigma * overlap * overlap)
        left = left[~drops(overlap, iou_threshold) & (scores[left] > score_threshold)]
    return np.array(picked, np.int32), scores[picked]
