"""Segments, scatters, matrices and statistics against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from support.oracle import check, sample

pytestmark = pytest.mark.parametrize("shapes", [None, "dynamic"])
IDS = np.array([0, 0, 2, 2, 2, 4], "i4")


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_sorted_segments_have_their_length_from_the_ids(dtype, shapes):
    ops = tf.math.segment_mean, tf.math.segment_max, tf.math.segment_min, tf.math.segment_prod
    x = sample(6, 2, dtype=dtype)
    check(lambda *x: [op(*x) for op in ops], x, IDS, also=[(x, IDS // 2)], shapes=shapes)


@pytest.mark.parametrize("count", [None, 7])
def test_sparse_segments(count, shapes):
    ops = tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n
    inputs = sample(4, 3), np.array([3, 0, 1, 1, 2, 0]), IDS
    check(lambda *x: [op(*x, num_segments=count) for op in ops], *inputs, shapes=shapes)


def test_counts(shapes):
    def count(x, weights):
        return (
            tf.math.bincount(x),
            tf.math.bincount(x, weights, maxlength=6),
            tf.math.bincount(x, weights, minlength=12, axis=-1),
            tf.math.bincount(x, maxlength=5, axis=-1, binary_output=True, dtype=tf.float32),
        )

    check(count, abs(sample(3, 8, dtype="int32")), sample(3, 8), shapes=shapes)


@pytest.mark.parametrize("how", ["update", "add", "sub", "max", "min"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_scatters_with_repeated_positions(how, dtype, shapes):
    indices = np.array([[[2, 1], [0, 3]], [[2, 1], [1, 0]]])
    inputs = sample(3, 4, 2, dtype=dtype), indices, sample(2, 2, 2, dtype=dtype)
    shapes = shapes and [[None] * 3, [None, None, 2], [None] * 3]
    check(getattr(tf, f"tensor_scatter_nd_{how}"), *inputs, shapes=shapes)


def test_inverts_a_permutation(shapes):
    check(tf.math.invert_permutation, np.array([2, 0, 3, 1]), shapes=shapes)


@pytest.mark.parametrize("dtype", ["float32", "int32", "bool"])
def test_bands(dtype, shapes):
    bounds = (-1, 0), (0, -1), (1, 2), (0, 0)
    x = sample(2, 4, 5, dtype=dtype)
    check(lambda x: [tf.linalg.band_part(x, *each) for each in bounds], x, shapes=shapes)


def test_diagonals(shapes):
    def diagonals(x):
        square = tf.linalg.tensor_diag(x[0])
        parts = [tf.linalg.diag_part(x, k=k) for k in (0, 2, -1)]
        aligned = ("LEFT_RIGHT", "RIGHT_LEFT")
        bands = [tf.linalg.diag_part(x, k=(-2, 3), padding_value=7, align=a) for a in aligned]
        return square, tf.linalg.tensor_diag_part(square + 1), parts, bands

    check(diagonals, sample(2, 3, 4), shapes=shapes)


def test_cross_and_roll(shapes):
    def function(x, y, shift):
        rolled = tf.roll(x, [1, -7, 3], [0, -1, 0]), tf.roll(x, 4, 0), tf.roll(x, shift, 1)
        return tf.linalg.cross(x, y), rolled

    check(function, sample(4, 3), sample(4, 3, seed=1), np.int32(-2), shapes=shapes)


def test_linear_space(shapes):
    ends = np.float32(0.3), np.float32(-2)
    check(
        lambda a, b, n: tf.raw_ops.LinSpace(start=a, stop=b, num=n),
        *(*ends, np.int32(7)),
        also=[(*ends, np.int32(1))],
        shapes=shapes,
    )


def test_norms(shapes):
    def norms(x):
        return tf.nn.l2_loss(x), tf.math.reduce_euclidean_norm(x, 1, keepdims=True)

    check(norms, sample(3, 4), shapes=shapes)


@pytest.mark.parametrize("scan", [tf.math.cumprod, tf.math.cumulative_logsumexp])
def test_scans(scan, shapes):
    def every_way(x):
        return [
            scan(x, 1, exclusive, reverse)
            for exclusive in (False, True)
            for reverse in (False, True)
        ]

    x = sample(3, 5, 2) * np.array([1, 200], "f4")
    check(every_way, x, shapes=shapes and [[None, 5, None]])
    if shapes:
        check(every_way, x, shapes=shapes, also=[(x[:, :1],), (x[:2, :4],)])


@pytest.mark.parametrize("length", [5, 100])
def test_searches(length, shapes):
    def search(*x):
        return tf.searchsorted(*x, "left"), tf.searchsorted(*x, "right", tf.int64)

    ordered, values = np.sort(sample(2, length).round(1)), (sample(2, 30) * 2).round(1)
    check(search, ordered, values, shapes=shapes)


def test_ranks(shapes):
    def ranks(x, targets):
        nth = [tf.raw_ops.NthElement(input=x[:4], n=1, reverse=flag) for flag in (False, True)]
        return tf.math.in_top_k(targets, x, 2), nth

    x = sample(8, 4).round()
    x[7, 0] = np.inf
    check(ranks, x, np.array([0, 1, 2, 3, 4, -1, 2, 0], "i4"), shapes=shapes)


def test_cross_entropies(shapes):
    def losses(x, labels, classes):
        dense = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=x, labels=labels)
        return dense, tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=classes)

    check(losses, sample(3, 4) * 50, abs(sample(3, 4)), np.array([3, 0, 1]), shapes=shapes)


def test_updates_slices_and_rows(shapes):
    def update(x, value):
        sliced = tf.raw_ops.TensorStridedSliceUpdate(
            input=x, begin=[1, -1], end=[2, 0], strides=[1, -2], value=value, shrink_axis_mask=1
        )
        return sliced, tf.raw_ops.InplaceUpdate(x=x + 1, i=[2, 0], v=x[:2])

    check(update, sample(3, 5, 2), sample(2, 2), shapes=shapes)


def test_positions(shapes):
    def function(x):
        counts = tf.histogram_fixed_width(tf.cast(x, tf.float32), [-4.0, 8.0], 6)
        return counts, tf.unravel_index(x + 9, [2, 5, 3])

    check(function, sample(20, dtype="int32"), shapes=shapes)


def test_a_dynamic_slice_stays_inside(shapes):
    def function(x, start):
        return xla.dynamic_slice(x, start, [2, 3])

    x, compiled = sample(4, 5), tf.function(function, jit_compile=True)
    also = [[x, np.int32([-1, 9])]]
    check(
        function,
        x,
        np.int32([1, 1]),
        shapes=shapes and [[None, None], [2]],
        also=also,
        like=compiled,
    )
