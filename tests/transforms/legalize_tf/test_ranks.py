"""Ops on more axes than LiteRT's kernels take."""

import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample

DYNAMIC = pytest.mark.parametrize("shapes", [None, "dynamic"])
BROADCASTS = [
    ((2, 3, 2, 1, 2, 2, 3), ()),
    ((2, 3, 2, 1, 2, 2, 3), (2, 3)),
    ((2, 3, 2, 1, 2, 2, 3), (2, 3, 2, 1, 2, 2, 3)),
    ((2, 1, 2, 1, 2, 1, 2), (1, 2, 1, 2, 1, 2, 1)),
    ((2, 1, 3, 1, 2), (4, 1, 2, 2)),
]


@DYNAMIC
@pytest.mark.parametrize(("left", "right"), BROADCASTS)
def test_broadcast(left, right, shapes):
    def arithmetic(x, y, of=tf):
        return [x + y, y - x, x * y, x / y, x < y, of.maximum(x, y), of.where(x > 0, x, y), x % y]

    def in_numpy(x, y):  # TensorFlow itself stops at five patterns of broadcasting.
        return arithmetic(x.numpy(), y.numpy(), np)

    x, y = sample(*left), sample(*right, seed=1)
    check(arithmetic, x, y, shapes=shapes, like=in_numpy)


def test_a_dynamic_size_may_turn_out_to_be_one():
    x, y = sample(2, 3, 1, 2, 2), sample(1, 3, 4, 2, 1)
    check(tf.less, x, y, shapes="dynamic", also=[[y, x], [x, x]])


def test_equal_shapes_need_no_reshape():
    x = sample(2, 2, 2, 2, 2, 2, 2)
    assert op_names(check(tf.less, x, -x)) == ["tfl.less"]


@DYNAMIC
@pytest.mark.parametrize("rank", [6, 7, 8, 9])
def test_transpose(rank, shapes):
    random = np.random.default_rng(rank)
    perms = [random.permutation(rank) for _ in range(3)] + [np.roll(np.arange(rank), 2)]
    x = sample(*random.integers(1, 4, rank).tolist())
    check(lambda x: [tf.transpose(x, perm) for perm in perms], x, shapes=shapes)


@DYNAMIC
def test_pad(shapes):
    amounts = [[0, 1], [0, 0], [2, 0], [0, 0], [0, 0], [1, 1]]
    x = sample(2, 1, 2, 3, 1, 2)
    check(lambda x: [tf.pad(x, amounts), tf.pad(x, amounts, constant_values=3)], x, shapes=shapes)


def test_pad_by_an_input():
    check(tf.pad, sample(2, 1, 2, 3, 1, 2), abs(sample(6, 2, dtype="int32")) % 2)


@DYNAMIC
def test_other_movement(shapes):
    def moved(x, of=tf):
        return [
            of.tile(x, [1, 2, 1, 1, 1, 1, 1, 1, 2]),
            of.broadcast_to(x, [2, 2, 3, 2, 1, 2, 1, 3, 1, 2]),
            of.squeeze(x, (1, -2)),
        ]

    check(
        moved, sample(2, 1, 2, 1, 2, 1, 3, 1, 2), shapes=shapes, like=lambda x: moved(x.numpy(), np)
    )


@DYNAMIC
@pytest.mark.parametrize(
    "function",
    [
        lambda x: [tf.reduce_sum(x, [1, 4]), tf.reduce_max(x, -1, True), tf.reduce_prod(x, 0)],
        lambda x: [tf.argmax(x, 2), tf.cumsum(x, 5)],
        lambda x: tf.concat([x, tf.exp(x)], -3),
        lambda x: tf.split(x, 3, 2),
        lambda x: x @ sample(3, 2) + sample(2),
    ],
)
def test_more_axes_than_xnnpack_takes(function, shapes):
    check(function, sample(2, 2, 3, 1, 2, 2, 3), shapes=shapes)


@DYNAMIC
@pytest.mark.parametrize("function", [tf.nn.softmax, tf.nn.log_softmax])
def test_softmax_of_more_axes_than_xnnpack_takes(function, shapes):
    def by_rows(x):  # With oneDNN, which some CPUs turn on, TensorFlow stops at rank 5.
        return tf.reshape(function(tf.reshape(x, [-1, 3])), x.shape)

    check(function, sample(2, 2, 3, 1, 2, 2, 3), shapes=shapes, like=by_rows)
