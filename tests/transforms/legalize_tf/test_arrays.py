"""The attributes of movement and reduction ops, with static and dynamic shapes."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, refusal, sample

ops = tf.raw_ops
BOTH = [False, True]

CASES = {
    "reduce": lambda x: [
        function(x, axes, keepdims)
        for function in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_prod)
        for axes in (None, [], [1, 2], [-1, 0], 3)
        for keepdims in BOTH
    ],
    "cumsum": lambda x: [tf.cumsum(x, -2, *flags) for flags in itertools.product(BOTH, BOTH)],
    "concat": lambda x: [tf.concat([x, x[:, :0], -x], 1), tf.concat([x[:0], x], -4)],
    "pack": lambda x: [tf.stack([x, -x], axis) for axis in (0, 4, -1, -5)] + [tf.stack([x])],
    "expand": lambda x: [tf.expand_dims(x, axis) for axis in (0, 4, -1, -5)],
    "mirror": lambda x: tf.pad(x, [[0, 2], [4, 1], [0, 0], [1, 1]], "SYMMETRIC"),
    "gather": lambda x: [
        tf.gather(x, 1, axis=-1),
        tf.gather(x, [[0, 3], [1, 1]], batch_dims=1),
        tf.gather(x, [[0, 3], [1, 1]], axis=2, batch_dims=1),
        ops.GatherV2(params=x, indices=[[0, 3], [1, 1]], axis=2, batch_dims=-1),
    ],
    "gather_nd": lambda x: [tf.gather_nd(x, [1, 2, 3, 0]), tf.gather_nd(x, [[[1]], [[0]]])],
    "mask": lambda x: tf.boolean_mask(x, x[:, :, 0, 0] > 0),
    "one_hot": lambda x: [tf.one_hot(tf.argmax(x, 1) - 1, 3, axis=axis) for axis in (0, 2, -1)],
    "range": lambda x: [tf.range(tf.shape(x)[2], 0, -2), tf.range(x[0, 0, 0, 0], 5.0, 0.7)],
    "top_k": lambda x: tuple(tf.math.top_k(tf.round(x), tf.shape(x)[0])),
    "shapes": lambda x: [*tf.shape_n([x, x[0]]), tf.shape(x, tf.int64), tf.size(x, tf.int64)],
    "broadcast_args": lambda x: ops.BroadcastArgs(s0=tf.shape(x), s1=[3, 1, 1, 1, 1]),
    "resize": lambda x: [
        op(images=x, size=size, align_corners=corners, half_pixel_centers=centers)
        for op in (ops.ResizeBilinear, ops.ResizeNearestNeighbor)
        for size in ([8, 12], [3, 11], [1, 1])
        for corners, centers in ((False, False), (True, False), (False, True))
    ],
    "resize_by_shape": lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2),
    "space_and_depth": lambda x: [tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2)],
    "space_to_batch": lambda x: [
        tf.space_to_batch(x, [2], [[1, 1]]),
        tf.space_to_batch(x, [3, 2], [[0, 2], [1, 1]]),
        tf.space_to_batch(x, [2, 3, 2], [[0, 0], [2, 1], [0, 0]]),
    ],
    "batch_to_space": lambda x: [
        tf.batch_to_space(x, [2], [[1, 2]]),
        tf.batch_to_space(x, [1, 2], [[0, 1], [2, 0]]),
        tf.batch_to_space(tf.tile(x, [4, 1, 1, 1]), [2, 1, 2], [[1, 0], [0, 2], [1, 1]]),
    ],
    "reverse_sequence": lambda x: tf.reverse_sequence(x, np.int64([0, 6, 1, 3]), 2, 3),
    "lrn": lambda x: [tf.nn.lrn(x), tf.nn.lrn(x, 1, 2.0, 0.3, 0.75)],
    "rfft2d": lambda x: [tf.signal.rfft2d(x, lengths) for lengths in ([4, 4], [8, 2], [1, 8])],
    "scalars": lambda x: [
        tf.tile(s := x[0, 0, 0, 0], np.int32([])),
        tf.pad(s, np.zeros((0, 2), np.int32)),
        tf.transpose(s),
        tf.reduce_sum(s),
        tf.broadcast_to(s, [2]),
    ],
}


@pytest.mark.parametrize("shapes", [None, "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_op(name, shapes):
    check(CASES[name], sample(2, 4, 6, 4), shapes=shapes)


def test_axes_that_are_inputs():
    def function(x, axis):
        return [tf.reduce_sum(x, axis, True), tf.cumsum(x, axis), tf.transpose(x, [axis, 1 - axis])]

    check(function, sample(3, 4), np.int32(1), also=[[sample(3, 4), np.int32(0)]])


def test_a_concatenation_needs_a_constant_axis():
    message = refusal(lambda x, axis: tf.concat([x, x], axis), sample(2, 2), np.int32(0))
    assert "tf.ConcatV2" in message
    assert "needs a constant" in message


def test_an_empty_result():
    check(lambda x: [tf.where(x > 9), x + 1], sample(4))


def test_the_zero_of_strings_is_empty():
    check(lambda x: ops.ZerosLike(x=x), np.array([b"a", b"bc"], object))
