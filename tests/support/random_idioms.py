"""More moves: the phrases of several ops that the optimizer looks for, and their near misses."""

import numpy as np
import tensorflow as tf

from support.random_moves import MOVES as MOVES
from support.random_moves import batch_norm, convolve, dense, move, sizes_of, transpose


def _chain(g, shape, *moves):
    """Each move's function on the one before's result."""
    functions, example = [], tf.zeros(shape)
    for each in moves:
        if (function := each(g, tuple(example.shape))) is None:
            return None
        try:
            example = function(example)
        except (tf.errors.OpError, ValueError):
            return None
        if 0 in example.shape:
            return None
        functions.append(function)

    def chained(x):
        for function in functions:
            x = function(x)
        return x

    return chained


def _flatten(g, shape):
    return lambda x: tf.reshape(x, [-1, int(np.prod(shape[1:]))])


@move(6)
def layers_in_a_row(g, shape):
    rows = (transpose, _flatten, dense), (convolve, batch_norm, _flatten, dense), (dense, dense)
    return _chain(g, shape, *g.pick(*rows, (transpose, convolve, transpose)))


@move(8)
def padded_window(g, shape):
    if len(shape) != 4:
        return None
    size, stride, value = g.pick(2, 3, 3, 5), g.pick(1, 1, 2), g.pick(0, 0, 0, -200)
    same = [(size - 1) // 2, size // 2]
    amounts = [[0, 0], *(g.pick(same, same, same, [0, 1], same[::-1]) for _ in "hw"), [0, 0]]
    filter, before = g.weights(size, size, shape[-1], 2), g.pick(tf.identity, tf.nn.relu)
    window = g.pick(
        lambda x: tf.nn.conv2d(x, filter, stride, "VALID"),
        lambda x: tf.nn.depthwise_conv2d(x, filter, [1, stride, stride, 1], "VALID"),
        lambda x: tf.nn.max_pool2d(x, size, stride, "VALID"),
        lambda x: tf.nn.avg_pool2d(x, size, stride, "VALID"),
    )
    return lambda x: window(
        tf.raw_ops.PadV2(input=before(x), paddings=amounts, constant_values=1.0 * value)
    )


@move(4)
def algebra(g, shape, other):
    return g.pick(
        lambda x, y: x + -y,
        lambda x, y: x - -y,
        lambda x, y: x * (1 / (abs(y) + 0.5)),
        lambda x, y: tf.square(x - y),
        lambda x, y: (d := x - y) * d,
        lambda x, y: tf.cast(tf.cast(x, tf.float64), tf.float32) + y,
        lambda x, y: tf.compat.v1.where(x > 0, tf.nn.relu(x), tf.zeros_like(x)) * y,
    )


@move(5)
def spelled_out(g, shape):
    if not shape:
        return None
    axis, other = g.pick(-1, g.axis(shape)), g.pick(-1, -1, g.axis(shape))
    count, start = g.pick(shape[axis], shape[axis], 2), [0] * len(shape)
    return g.pick(
        lambda x: tf.nn.softmax(x - tf.reduce_max(x, other, True), axis),
        lambda x: (t := tf.tanh(x)) - tf.math.log(tf.reduce_sum(tf.exp(t), axis, True)),
        lambda x: tf.reduce_sum(x, axis) / count,
        lambda x: x - tf.expand_dims(tf.reduce_mean(x, axis), other),
        lambda x: tf.slice(x, start, tf.shape(x)),
        lambda x: tf.squeeze(tf.transpose(tf.expand_dims(x, axis)), -1 - axis),
    )


@move(2)
def look_up(g, shape):
    table, values = g.weights(3, g.size()), g.pick((1.0, 0.0), (1.0, 0.0), (0.9, 0.1))
    ids = g.random.integers(-1, 4, shape, np.int32)

    def function(x):
        unknown_zeros = tf.cast(x > 1000, tf.int32)
        return tf.one_hot(ids + unknown_zeros, 3, *values) @ table + 1

    return function if shape else None


@move(2)
def upscale(g, shape):
    if len(shape) != 4:
        return None
    times, method = g.pick(2, 2, 3), g.pick("nearest", "nearest", "bilinear")

    def resized(x):
        return tf.image.resize(x, tf.shape(x)[1:3] * times, method)

    return g.pick(
        resized,
        lambda x: resized(resized(x)),
        lambda x: tf.repeat(tf.repeat(x, times, 1), 2, 2),
        lambda x: tf.gather(x, np.arange(shape[1] * times) // times, axis=1),
    )


@move(3)
def attention(g, shape):
    if len(shape) < 2:
        return None
    query, key, heads = g.weights(shape[-1], 4), g.weights(shape[-1], 4), g.pick(1, 2)

    def by_head(x):
        *batch, steps, _ = range(len(shape))
        split = tf.reshape(x, [*sizes_of(x)[:-1], heads, 4 // heads])
        return tf.transpose(split, [*batch, steps + 1, steps, steps + 2])

    def merged(x):
        return tf.reshape(x, [-1, *sizes_of(x)[-2:]])

    def batched(x):
        scores = tf.matmul(merged(x @ query), merged(x @ key), transpose_b=True)
        return tf.reshape(scores, [*sizes_of(x)[:-1], sizes_of(x)[-2]])

    return g.pick(
        batched,
        lambda x: tf.matmul(by_head(x @ query), by_head(x @ key), transpose_b=True) * 0.5,
        lambda x: tf.einsum("...ic,...jc->...ji", x @ query, x @ key),
    )
