"""CTC's decoders and loss, for a whole batch at once, with a loop over time."""

from __future__ import annotations

import itertools

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.loops import for_loop, while_loop, with_row
from tensorkiln.ir import F32, I32, I64
from tensorkiln.transforms.composites.library.registry import composite

_LOG_ZERO = -1e30  # It is finite, so that differences of it are not NaN.


def _is_possible(log_probability: Expr) -> Expr:
    return log_probability > _LOG_ZERO / 2


def _log_sum(*terms: Expr) -> Expr:
    stacked = b.stack(terms)
    greatest = b.reduce_max(stacked, 0)
    return b.maximum(greatest + b.log(b.reduce_sum(b.exp(stacked - greatest), 0)), _LOG_ZERO)


def _count(flags: Expr, axis: int) -> Expr:
    return b.reduce_sum(b.cast(flags, I32), axis)


def _delayed(rows: Expr, distance: int, filler: float) -> Expr:
    """Shifts each row to the right."""
    return b.pad(rows, [(0, 0), (distance, 0)], filler)[:, :-distance]


def _sparse(labels: Expr, is_kept: Expr, merge_repeated: bool) -> list[Expr]:
    """Returns the indices, values and shape of the kept labels, moved to the left of their rows."""
    if merge_repeated:
        is_kept = is_kept & (labels != _delayed(labels, 1, -1))
    batch, width = labels.sizes
    places = b.cast(b.squeeze(b.op(tf.Where, b.reshape(is_kept, [-1])), 1), I32)
    columns = b.op(tf.Cumsum, b.cast(is_kept, I32), 1, exclusive=True)
    rows = b.broadcast_to(b.arange(batch)[:, None], [batch, width])
    indices = b.reshape(b.cast(b.stack([rows, columns], 2), I64), [-1, 2])
    shape = b.cast(b.vector([batch, b.reduce_max(_count(is_kept, 1), 0)]), I64)
    return [
        b.gather(indices, places),
        b.gather(b.reshape(b.cast(labels, I64), [-1]), places),
        shape,
    ]


@composite("CTCGreedyDecoder")
def greedy_decoder(
    logits: Expr, lengths: Expr, *, merge_repeated: bool, blank_index: int
) -> list[Expr]:
    logits = b.move_axis(logits, 0, 1)
    best = b.op(tf.ArgMax, logits, 2, output_type=I32)
    is_inside = b.arange(logits.size(1)) < lengths[:, None]
    scores = b.reduce_sum(b.where(is_inside, b.reduce_max(logits, 2), 0), 1, keep_dims=True)
    is_label = is_inside & (best != blank_index % logits.size(2))
    return [*_sparse(best, is_label, merge_repeated), -scores]


def _log_probabilities(logits: Expr) -> Expr:
    return b.maximum(b.op(tf.LogSoftmax, logits), _LOG_ZERO)


def _fertile_children(stayed: Expr, children: Expr, birth: Expr) -> Expr:
    """Returns `children`, [batch, beams, labels], less those of beams that TensorFlow skips.

    It visits the children in order, and skips a beam that was evicted before its own place among
    them, `birth`, was visited. Only earlier beams decide that, so iterating reaches the answer.
    """
    batch, width, labels = children.sizes
    parents = b.maximum(birth, 0) // labels
    is_later = (birth >= 0) & (parents < b.arange(width))
    room = width - _count(stayed[:, None] > stayed[..., None], 2)
    is_earlier = b.arange(width * labels) < birth[..., None]
    is_ahead = is_earlier & (b.reshape(children, [batch, 1, -1]) > stayed[..., None])
    ahead = _count(b.reshape(is_ahead, [batch, width, width, labels]), 3)

    def refine(_: Expr, grows: Expr) -> list[Expr]:
        is_evicted = b.reduce_sum(ahead * grows[:, None], 2) >= room
        new = 1 - b.cast(is_later & is_evicted, I32) * b.gather(grows, parents, 1, 1)
        return [b.reduce_any(new != grows, [0, 1]), new]

    initial = [b.tensor(True), b.fill([batch, width], 1)]
    _, grows = while_loop(lambda has_changed, _: has_changed, refine, initial)
    return b.where(grows[..., None] > 0, children, _LOG_ZERO)


@composite("CTCBeamSearchDecoder")
def beam_search_decoder(
    logits: Expr, lengths: Expr, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[Expr]:
    """Runs a prefix beam search.

    A beam is a row of labels padded with −1, and the log probabilities that its paths end in a
    blank and in its last label. `shared` is the length of the prefix that two beams have in common.
    """
    time, batch, classes = logits.sizes
    labels, slots = classes - 1, b.arange(beam_width)
    is_inside = (b.arange(time)[:, None] < lengths)[..., None]
    sure_blank = b.where(b.arange(classes) == labels, 0.0, _LOG_ZERO)  # It changes no beam.
    frames = b.where(is_inside, _log_probabilities(logits), sure_blank)

    def advance(t: Expr, texts: Expr, shared: Expr, blank: Expr, label: Expr) -> list[Expr]:
        frame, total, size = b.gather(frames, t), _log_sum(blank, label), _count(texts >= 0, 2)
        last = b.gather(texts, b.maximum(size - 1, 0), 2, 2)
        is_repeat = last[..., None] == b.arange(labels)
        children = b.where(is_repeat, blank[..., None], total[..., None]) + frame[:, None, :-1]
        children = b.reshape(children, [batch, beam_width * labels])

        # A beam whose parent is a beam too is one of these children, and absorbs it.
        is_alive = _is_possible(total)
        is_parent = (shared == size[:, None]) & (shared + 1 == size[..., None])
        is_parent = is_parent & is_alive[:, None] & is_alive[..., None]
        birth = b.reduce_max(b.where(is_parent, slots * labels + last[..., None], -1), 2)
        absorbed = b.where(birth >= 0, b.gather(children, b.maximum(birth, 0), 1, 1), _LOG_ZERO)
        label = _log_sum(label + b.gather(frame, b.maximum(last, 0), 1, 1), absorbed)
        blank = b.maximum(total + frame[:, -1:], _LOG_ZERO)
        stayed = _log_sum(blank, label)
        children = b.reshape(children, [batch, beam_width, labels])
        is_beam = b.cast(b.transpose(is_parent, [0, 2, 1]), F32) @ b.cast(is_repeat, F32) > 0
        children = _fertile_children(stayed, b.where(is_beam, _LOG_ZERO, children), birth)

        candidates = b.concat([stayed, b.reshape(children, [batch, beam_width * labels])], 1)
        scores, picks = b.results(tf.TopKV2, candidates, beam_width)
        is_new, child = picks >= beam_width, b.maximum(picks - beam_width, 0)
        sources = b.where(is_new, child // labels, picks)
        texts, size, blank, label, shared = (
            b.gather(x, sources, 1, 1) for x in (texts, size, blank, label, shared)
        )
        is_written = b.arange(time + 1) == b.where(is_new, size, -1)[..., None]
        texts = b.where(is_written, (child % labels)[..., None], texts)
        shared = b.gather(shared, sources, 2, 1)
        following = b.gather(texts, shared, 2, 2)
        agrees = (following >= 0) & (following == b.transpose(following, [0, 2, 1]))
        ends = b.where(is_new, _LOG_ZERO, blank), b.where(is_new, scores, label)
        return [texts, shared + b.cast(agrees, I32), *ends]

    impossible = b.fill([batch, beam_width], _LOG_ZERO)
    initial = [
        b.fill([batch, beam_width, time + 1], -1),
        b.fill([batch, beam_width, beam_width], 0),
        b.where(slots == 0, 0, impossible),
        impossible,
    ]
    texts, _, blank, label = for_loop(time, advance, initial)
    best = [texts[:, rank] for rank in range(top_paths)]
    parts = zip(*(_sparse(text, text >= 0, merge_repeated) for text in best))
    return [*itertools.chain(*parts), _log_sum(blank, label)[:, :top_paths]]


def _forward(emitted: Expr, states: Expr, merge_repeated: bool) -> Expr:
    """Returns the log probability of each frame's being in each state: [time, batch, states]."""
    time, batch, count = emitted.sizes
    is_label = b.arange(count) % 2 == 1
    may_skip = is_label & (states != _delayed(states, 2, -1)) if merge_repeated else is_label

    def advance(t: Expr, last: Expr, history: Expr) -> list[Expr]:
        stayed = last if merge_repeated else b.where(is_label, _LOG_ZERO, last)
        skipped = b.where(may_skip, _delayed(last, 2, _LOG_ZERO), _LOG_ZERO)
        new = _log_sum(stayed, _delayed(last, 1, _LOG_ZERO), skipped) + b.gather(emitted, t)
        return [new, with_row(history, t, new)]

    start = b.where(b.arange(count) == 0, 0, b.fill([batch, count], _LOG_ZERO))
    return for_loop(time, advance, [start, b.zeros_like(emitted)])[1]


@composite("CTCLoss")
def loss_and_gradient(
    logits: Expr,
    indices: Expr,
    values: Expr,
    lengths: Expr,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> list[Expr]:
    """Runs the forward-backward algorithm. The states are the labels, with a blank around each."""
    time, batch, classes = logits.sizes
    blank, indices = classes - 1, b.cast(indices, I32)
    width = b.reduce_max(b.pad(indices, [(1, 0), (0, 0)])[:, 1], 0) + 1
    labels = b.op(tf.SparseToDense, indices, b.vector([batch, width]), values, -1)
    is_kept = (labels >= 0) & (labels < blank)
    if preprocess_collapse_repeated:
        is_kept = is_kept & (labels != _delayed(labels, 1, -1))
    _, order = b.results(tf.TopKV2, b.cast(is_kept, I32) * (width - b.arange(width)), width)
    packed = b.gather(b.where(is_kept, labels, blank), order, 1, 1)
    pairs = b.pad(packed[..., None], [(0, 0), (0, 0), (1, 0)], blank)
    states = b.pad(b.reshape(pairs, [batch, 2 * width]), [(0, 0), (0, 1)], blank)
    used, places = 2 * _count(is_kept, 1) + 1, b.arange(2 * width + 1)

    def reversed_(x: Expr, sizes: Expr, axis: int, batch_axis: int) -> Expr:
        return b.op(tf.ReverseSequence, x, sizes, seq_dim=axis, batch_dim=batch_axis)

    def mirrored(x: Expr) -> Expr:
        return reversed_(reversed_(x, b.maximum(lengths, 1), 0, 1), used, 2, 1)

    frames = _log_probabilities(logits)
    emitted = b.move_axis(b.gather(b.move_axis(frames, 0, 1), states, 2, 1), 1, 0)
    forward = _forward(emitted, states, ctc_merge_repeated)
    backward = mirrored(
        _forward(mirrored(emitted), reversed_(states, used, 1, 0), ctc_merge_repeated)
    )

    final = b.gather(b.move_axis(forward, 0, 1), b.maximum(lengths - 1, 0), 1, 1)
    ends = b.gather(final, used - 1, 1, 1), b.gather(_delayed(final, 1, _LOG_ZERO), used - 1, 1, 1)
    likelihood, is_scored = _log_sum(*ends), lengths > 0
    if ignore_longer_outputs_than_inputs:
        is_scored = is_scored & (_count(labels >= 0, 1) <= lengths)
    is_inside = ((b.arange(time)[:, None] < lengths) & is_scored)[..., None]
    is_visited = is_inside & (places < used[:, None]) & _is_possible(likelihood)[:, None]
    visits = b.where(is_visited, b.exp(forward + backward - emitted - likelihood[:, None]), 0)
    of_class = b.cast(states[..., None] == b.arange(classes), visits.element)
    expected = b.move_axis(b.move_axis(visits, 0, 1) @ of_class, 1, 0)
    loss = b.where(_is_possible(likelihood), -likelihood, np.inf)
    return [b.where(is_scored, loss, 0), b.where(is_inside, b.exp(frames) - expected, 0)]
