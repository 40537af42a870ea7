import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample
from support.serving import check_served

LOGITS, LENGTHS = sample(12, 4, 5) * 2, np.int32([12, 7, 3, 10])
SHAPES = pytest.mark.parametrize("shapes", [None, "dynamic"])


def parts(decoded, scores):
    return [(each.indices, each.values, each.dense_shape) for each in decoded], scores


@SHAPES
@pytest.mark.parametrize(("merge", "blank"), [(True, None), (False, 0)])
def test_greedy_decoder(shapes, merge, blank):
    def decode(logits, lengths):
        decoded, scores = tf.nn.ctc_greedy_decoder(logits, lengths, merge, blank)
        return parts(decoded, scores), tf.sparse.to_dense(decoded[0], -1)

    silence = LOGITS + 99 * np.eye(5, dtype="f4")[-1 if blank is None else blank]
    also = [(silence, LENGTHS), (LOGITS, LENGTHS * np.int32([1, 0, 1, 1]))]
    check(decode, LOGITS, LENGTHS, shapes=shapes, also=also)


@pytest.mark.parametrize(
    ("width", "paths", "merge", "shapes"),
    [(1, 1, False, None), (4, 3, False, "dynamic"), (8, 8, True, None), (100, 2, False, None)],
)
def test_beam_search(width, paths, merge, shapes):
    """Flat distributions make a narrow beam evict often."""

    @tf.function  # A function names its results by output argument.
    def decode(*x):
        return parts(*tf.compat.v1.nn.ctc_beam_search_decoder(*x, width, paths, merge))

    also = [(sample(12, 4, 5, seed=seed), LENGTHS) for seed in range(1, 10 if width < 100 else 1)]
    check(decode, LOGITS, LENGTHS, shapes=shapes, also=also)


def sparse_loss(logits, labels, lengths, **options):
    with tf.GradientTape() as tape:
        tape.watch(logits)
        indices = tf.where(labels >= 0)
        loss, _ = tf.raw_ops.CTCLoss(
            inputs=logits,
            labels_indices=indices,
            labels_values=tf.gather_nd(labels, indices),
            sequence_length=lengths,
            **options,
        )
    return tf.minimum(loss, 1e9), tape.gradient(loss, logits)


LABELS = np.int32([[0, 1, 1, 3, 0], [2, 2, 2, -1, -1], [1, -1, -1, -1, -1], [3, 0, 4, 4, -1]])


@pytest.mark.parametrize(
    ("collapse", "merge", "shapes"),
    [(False, True, None), (True, True, "dynamic"), (False, False, None)],
)
def test_loss_and_gradient(collapse, merge, shapes):
    def loss(*x):
        return sparse_loss(*x, preprocess_collapse_repeated=collapse, ctc_merge_repeated=merge)

    check(loss, LOGITS, LABELS, LENGTHS, shapes=shapes, atol=1e-4)


def test_labels_that_do_not_fit():
    """The rows have too many labels, no room for their blanks, and no frames."""

    def loss(*x):
        return sparse_loss(*x, ignore_longer_outputs_than_inputs=True)

    check(loss, LOGITS, LABELS, np.int32([4, 4, 0, 10]), atol=1e-4)


def test_loss_of_dense_labels():
    def loss(logits, labels, lengths):
        return tf.nn.ctc_loss(labels, logits, [5, 3, 1, 2], lengths, blank_index=4)

    check(loss, LOGITS, np.maximum(LABELS, 0), LENGTHS, atol=1e-4)


def test_a_saved_model_names_each_path(tmp_path):
    def decode(logits, lengths):
        return tf.nest.flatten(parts(*tf.nn.ctc_beam_search_decoder(logits, lengths, 4, 2)))

    check_served(tmp_path, decode, LOGITS, LENGTHS)
