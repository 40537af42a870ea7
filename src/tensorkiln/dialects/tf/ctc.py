"""Connectionist temporal classification: its loss, and decoders that return sparse labels.

Inputs are [time, batch, classes]. A path has a class for each frame, and stands for the labels
that remain once repeats are merged and blanks are dropped.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects.common.functions import log_softmax
from tensorkiln.ir import I64, Array, Op, Tensor, Value

_SPARSE = Tensor((None, 2), I64), Tensor([None], I64), Tensor([2], I64)

_Labels = tuple[int, ...]
_Beams = dict[_Labels, tuple[float, float]]  # The log probabilities of ending in a blank, and not.


def _sparse(rows: Sequence[Sequence[int]]) -> tuple[Any, Any, Any]:
    """Returns the indices, values and shape of ragged rows."""
    indices = [(row, column) for row, labels in enumerate(rows) for column in range(len(labels))]
    shape = len(rows), max(map(len, rows), default=0)
    return np.reshape(indices, (-1, 2)), np.array([*itertools.chain(*rows)]), np.array(shape)


def _merged(labels: Iterable[int], merge: bool) -> list[int]:
    return [label for label, _ in itertools.groupby(labels)] if merge else list(labels)


def _sequences(inputs: Array, lengths: Array) -> list[Array]:
    if lengths.shape != inputs.shape[1:2] or not np.all((lengths >= 0) & (lengths <= len(inputs))):
        raise ValueError(f"each of its sequences needs a length from 0 to {len(inputs)}")
    return [inputs[:length, row] for row, length in enumerate(lengths)]


def _batch_size(inputs: Value) -> int | None:
    return (inputs.tensor.shape or (None, None))[1]


class CTCGreedyDecoder(Op, name="tf.CTCGreedyDecoder"):
    """Returns the labels of the path of best classes, and the negated sum of their scores."""

    logits: Value
    sequence_length: Value
    merge_repeated: bool = False
    blank_index: int = -1

    def infer(self) -> list[Tensor]:
        return [*_SPARSE, Tensor((_batch_size(self.logits), 1), self.logits.element)]

    def compute(self, logits: Array, lengths: Array) -> Any:
        blank, sequences = self.blank_index % logits.shape[2], _sequences(logits, lengths)
        paths = [_merged(frames.argmax(1), self.merge_repeated) for frames in sequences]
        scores = np.reshape([-frames.max(1).sum() for frames in sequences], (-1, 1))
        return *_sparse([[label for label in path if label != blank] for path in paths]), scores


class CTCBeamSearchDecoder(Op, name="tf.CTCBeamSearchDecoder"):
    """Returns the best labellings' indices, then values, then shapes, then log probabilities.

    The blank is the last class. `merge_repeated` merges even the repeats that a blank parted.
    """

    logits: Value
    sequence_length: Value
    beam_width: int
    top_paths: int
    merge_repeated: bool = True

    def infer(self) -> list[Tensor]:
        if not 0 < self.top_paths <= min(self.beam_width, 1 << 16):
            raise ValueError(f"it cannot return {self.top_paths} of {self.beam_width} beams")
        scores = Tensor((_batch_size(self.logits), self.top_paths), self.logits.element)
        return [*(part for part in _SPARSE for _ in range(self.top_paths)), scores]

    def compute(self, logits: Array, lengths: Array) -> Any:
        paths: list[list[list[int]]] = [[] for _ in range(self.top_paths)]
        scores = np.zeros((len(lengths), self.top_paths))
        for row, frames in enumerate(_sequences(log_softmax(logits), lengths)):
            beams: _Beams = {(): (0.0, -np.inf)}
            for frame in frames:
                beams = self._advanced(beams, frame.astype(np.float64))
            if len(beams) < self.top_paths:
                raise ValueError(f"a sequence has fewer than {self.top_paths} labellings")
            for rank, (labels, ends) in zip(range(self.top_paths), beams.items()):
                paths[rank].append(_merged(labels, self.merge_repeated))
                scores[row, rank] = np.logaddexp(*ends)
        return *itertools.chain(*zip(*map(_sparse, paths))), scores

    def _advanced(self, beams: _Beams, frame: Array) -> _Beams:
        """Returns the beams after one more frame, best first.

        As in TensorFlow, the beams grow in turn and evict the worst as they go. One that is
        already evicted when its parent reaches it does not grow.
        """
        grown, new = {}, {}
        for labels, (blank, label) in beams.items():
            grown[labels] = np.logaddexp(blank, label) + frame[:-1]
            if labels:
                grown[labels][labels[-1]] = blank + frame[labels[-1]]
        for labels, (blank, label) in beams.items():
            repeated = label + frame[labels[-1]] if labels else -np.inf
            if labels and labels[:-1] in beams:
                repeated = np.logaddexp(repeated, grown[labels[:-1]][labels[-1]])
            new[labels] = np.logaddexp(blank, label) + frame[-1], repeated
        heap = sorted((np.logaddexp(*ends), labels) for labels, ends in new.items())
        barren = set()
        for labels in beams:
            for label, score in enumerate([] if labels in barren else grown[labels].tolist()):
                if (child := (*labels, label)) in new:
                    continue
                is_full = len(heap) == self.beam_width
                if score > (heap[0][0] if is_full else -np.inf):
                    if is_full:
                        del new[heapq.heappop(heap)[1]]
                    heapq.heappush(heap, (score, child))
                    new[child] = -np.inf, score
                elif child in beams:
                    barren.add(child)
        return {labels: new[labels] for _, labels in sorted(heap, reverse=True)}


class CTCLoss(Op, name="tf.CTCLoss"):
    """Returns −log P(labels) for each sequence, and its gradient. The blank is the last class."""

    logits: Value
    labels_indices: Value
    labels_values: Value
    sequence_length: Value
    preprocess_collapse_repeated: bool = False
    ctc_merge_repeated: bool = True
    ignore_longer_outputs_than_inputs: bool = False

    def infer(self) -> list[Tensor]:
        return [Tensor([_batch_size(self.logits)], self.logits.element), self.logits.tensor]

    def compute(self, logits: Array, indices: Array, values: Array, lengths: Array) -> Any:
        blank = logits.shape[2] - 1
        loss, gradient = np.zeros(len(lengths)), np.zeros(logits.shape)
        for row, frames in enumerate(_sequences(log_softmax(logits.astype(float)), lengths)):
            given = values[indices[:, 0] == row]
            labels = _merged(given[given < blank], self.preprocess_collapse_repeated)
            is_ignored = self.ignore_longer_outputs_than_inputs and len(given) > len(frames)
            if is_ignored or not len(frames):
                continue
            states = np.full(2 * len(labels) + 1, blank)
            states[1::2] = labels
            emitted = frames[:, states]
            forward = self._forward(emitted, states)
            backward = self._forward(emitted[::-1, ::-1], states[::-1])[::-1, ::-1]
            loss[row] = -np.logaddexp.reduce(forward[-1, -2:])
            gradient[: len(frames), row] = np.exp(frames)
            if np.isfinite(loss[row]):
                visits = np.exp(forward + backward - emitted + loss[row])
                np.subtract.at(gradient[: len(frames), row].T, states, visits.T)
        return loss, gradient

    def _forward(self, emitted: Array, states: Array) -> Array:
        """Returns the log probability of each frame's being in each state: a label or a blank."""
        is_label = np.arange(len(states)) % 2 == 1
        may_stay = ~is_label | self.ctc_merge_repeated
        may_skip = is_label & ((states != np.roll(states, 2)) | (not self.ctc_merge_repeated))
        history = [np.where(np.arange(len(states)) == 0, 0, -np.inf)]
        for frame in emitted:
            last = np.pad(history[-1], (2, 0), constant_values=-np.inf)
            ways = np.where(may_stay, last[2:], -np.inf), np.where(may_skip, last[:-2], -np.inf)
            history.append(np.logaddexp.reduce([*ways, last[1:-1]]) + frame)
        return np.array(history[1:])
