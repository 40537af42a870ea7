"""The steps of a random graph, weighted toward what the optimizer rewrites.

A move is given the graph, for its dice, and the shapes of its operands. It gives a function of
tensors, or None if it does not apply.
"""

import numpy as np
import tensorflow as tf

MOVES = {}


def move(weight):
    return lambda function: MOVES.setdefault(function, weight) and function


def sizes_of(x):
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def _divide(x, y):
    return x / (abs(y) + 0.5)


def _arithmetic(g):
    common = [tf.add, tf.subtract, tf.multiply] * 3
    return g.pick(*common, _divide, _divide, tf.maximum, tf.minimum, tf.math.squared_difference)


@move(22)
def with_constant(g, shape):
    op, c = _arithmetic(g), g.constant(shape)
    return (lambda x: op(x, c)) if g.chance(0.6) else (lambda x: op(c, x))


@move(10)
def with_value(g, shape, other):
    op = _arithmetic(g)
    return op if g.chance(0.5) else (lambda x, y: op(y, x))


@move(10)
def clamp(g, shape):
    low, high = g.pick((0, 6), (-1, 1), (0, 1), (-0.5, 2), (0, 3))
    return g.pick(
        *(tf.nn.relu, tf.nn.relu, tf.nn.relu6),
        lambda x: tf.clip_by_value(x, low, high),
        lambda x: tf.minimum(tf.maximum(x, low), high),
    )


@move(7)
def activation(g, shape):
    slope, slopes = g.pick(0.1, 1.5, -0.3), g.constant(shape)
    return g.pick(
        *(tf.tanh, tf.sigmoid, tf.negative, tf.abs, tf.square, tf.exp, tf.nn.elu, tf.nn.softplus),
        lambda x: tf.nn.gelu(x, approximate=slope > 1),
        lambda x: x * tf.sigmoid(x),
        lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
        lambda x: x * (tf.nn.relu6(x + 3) / 6),
        lambda x: tf.nn.leaky_relu(x, slope),
        lambda x: tf.maximum(x, x * slope),
        lambda x: tf.nn.relu(x) - slopes * tf.nn.relu(-x),
        lambda x: tf.where(x > 0, x, x * slopes),
        lambda x: 1 / (1 + tf.exp(-x)),
        lambda x: 1 / tf.sqrt(x * x + 1),
        lambda x: (abs(x) + 1) ** {0.1: 0.5, 1.5: 2.0, -0.3: -0.5}[slope],
    )


@move(3)
def normalize(g, shape):
    if not shape:
        return None
    axis, axes, keep = g.pick(-1, g.axis(shape)), g.pick(-1, None, g.axes(shape)), g.chance(0.8)

    def standardize(x):
        mean, variance = tf.nn.moments(x, [axis], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 0.1)

    return g.pick(
        standardize,
        lambda x: tf.nn.softmax(x, axis),
        lambda x: tf.nn.log_softmax(x, axis),
        lambda x: tf.math.l2_normalize(abs(x) + 0.1, axes),
        lambda x: (e := tf.exp(tf.tanh(x))) / tf.reduce_sum(e, axis, keep),
    )


@move(12)
def convolve(g, shape):
    if len(shape) not in (3, 4):
        return None
    window = [g.pick(1, 2, 3, 3) for _ in shape[1:-1]]
    filter, padding = g.weights(*window, shape[-1], g.size()), g.pick("SAME", "VALID")
    stride, rate = g.pick((1, 1), (1, 1), (2, 1), (1, 2))
    if len(shape) == 4 and g.chance(0.35):
        if padding == "VALID" and any((n - 1) * rate >= size for n, size in zip(window, shape[1:])):
            return None  # oneDNN's kernel answers where TensorFlow's own refuses.
        strides, filter = [1, stride, stride, 1], filter[..., : g.pick(1, 2)]
        return lambda x: tf.nn.depthwise_conv2d(x, filter, strides, padding, dilations=[rate] * 2)

    def function(x):
        if x.shape[-1] not in (None, shape[-1]):
            raise ValueError("XNNPACK cannot change the number of groups between calls")
        return tf.nn.convolution(x, filter, stride, padding, dilations=rate)

    return function


@move(2)
def convolve_transposed(g, shape):
    if len(shape) != 4:
        return None
    filter, stride = g.weights(g.pick(2, 3), g.pick(1, 3), g.size(), shape[-1]), g.pick(1, 2)

    def function(x):
        batch, height, width, _ = sizes_of(x)
        sizes = [batch, height * stride, width * stride, filter.shape[2]]
        return tf.nn.conv2d_transpose(x, filter, sizes, stride, "SAME")

    return function


@move(4)
def pool(g, shape):
    op = g.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)
    window = g.pick(1, 2, 3, list(shape[1:3])), g.pick(1, 2), g.pick("SAME", "VALID")
    return (lambda x: op(x, *window)) if len(shape) == 4 else None


@move(3)
def batch_norm(g, shape):
    if len(shape) != 4:
        return None
    scale, offset, mean, variance = g.array([4, shape[-1]])
    moments = mean, abs(variance) + 0.1
    return lambda x: tf.compat.v1.nn.fused_batch_norm(
        x, scale, offset, *moments, is_training=False
    )[0]


@move(11)
def dense(g, shape):
    if len(shape) < 2:
        return None
    flip_x, flip_w = g.chance(0.15), g.chance(0.3)
    batch = g.pick([], [], [], [1], shape[:-2])
    if g.chance(0.15):
        w = g.weights(*batch, g.size(), shape[-2 + flip_x])
        return lambda x: tf.matmul(w, x, False, flip_x)
    w = g.weights(*batch, shape[-1 - flip_x], g.size())
    if g.chance(0.2):
        return lambda x: tf.tensordot(x, w, [[-1], [-2]])
    return lambda x: tf.matmul(x, w.mT if flip_w else w, flip_x, flip_w)


@move(3)
def matmul(g, shape, other):
    flips = g.chance(0.5), g.chance(0.5)
    return (lambda x, y: tf.matmul(x, y, *flips)) if min(len(shape), len(other)) > 1 else None


@move(7)
def pad(g, shape):
    amounts = [[g.pick(0, 0, 1, 2), g.pick(0, 1)] for _ in shape]
    if len(shape) == 4 and g.chance(0.7):
        amounts = [[0, 0], *[g.pick([1, 1], [0, 1], [1, 0], [2, 2])] * 2, [0, 0]]
    mode, value = g.pick(*[("CONSTANT", 0)] * 4, ("CONSTANT", -1), ("SYMMETRIC", 0))
    return (lambda x: tf.pad(x, amounts, mode, value)) if shape else None


@move(9)
def transpose(g, shape):
    axes = list(range(len(shape)))
    to_first, to_last = axes[:1] + axes[1:][-1:] + axes[1:-1], axes[:1] + axes[2:] + axes[1:2]
    perm = g.pick(g.random.permutation(axes).tolist(), to_first, to_last, axes[:-2] + axes[:-3:-1])
    return (lambda x: tf.transpose(x, perm)) if shape else None


@move(9)
def reshape(g, shape):
    place, part = int(g.random.integers(len(shape) + 1)), g.pick(1, 2, 3)
    ones = [axis for axis, size in enumerate(shape) if size == 1 and g.chance(0.7)]
    shuffled = g.random.permutation(np.int32(shape))

    def split_axis(x):
        sizes = sizes_of(x)
        return tf.reshape(x, [*sizes[:place], part, -1, *sizes[place + 1 :]])

    return g.pick(
        split_axis,
        lambda x: tf.reshape(x, [*sizes_of(x)[:place], -1, *sizes_of(x)[place + 2 :]]),
        lambda x: tf.reshape(x, [*sizes_of(x)[:1], -1]),
        lambda x: tf.reshape(x, [-1, *shape[place:]]),
        lambda x: tf.reshape(x, shuffled),
        lambda x: tf.expand_dims(x, place),
        lambda x: tf.squeeze(x, ones) if ones else x[..., None],
    )


@move(1)
def reshape_like(g, shape, other):
    return lambda x, y: tf.reshape(x, tf.shape(y))


@move(6)
def reduce(g, shape):
    op = g.pick(tf.reduce_sum, tf.reduce_mean, tf.reduce_mean, tf.reduce_max, tf.reduce_min)
    axes, keep = g.pick(g.axes(shape), [1, 2], [-1]), g.chance(0.5)
    return lambda x: op(x, axes, keep)


@move(4)
def cut(g, shape):
    if not shape:
        return None
    axis = g.axis(shape) % len(shape)
    size, before = shape[axis], [slice(None)] * axis
    item = g.pick(0, -1, slice(1, None), slice(None, size), slice(None, -1), slice(None, None, -2))
    places = g.random.integers(size, size=g.pick((), (2,), (size,), (1, 2)))
    return g.pick(
        lambda x: x[*before, item],
        lambda x: x[*before, item],
        lambda x: tf.gather(x, places, axis=axis),
        lambda x: tf.split(x, [1, -1], axis)[1],
        lambda x: tf.reverse(x, [axis]),
        lambda x: tf.cumsum(x, axis),
    )


@move(3)
def join(g, shape, other):
    op, axis = g.pick(tf.concat, tf.concat, tf.stack), g.axis(shape or [1])
    return (lambda x, y: op([x, y], axis)) if shape and len(shape) == len(other) else None


@move(2)
def regroup(g, shape):
    if not shape:
        return None
    source, target, step = g.axis(shape), g.axis(shape), g.pick(1, 1, -1)
    target, count = g.pick(source, target), shape[source]
    return g.pick(
        lambda x: tf.stack(tf.unstack(x, count, source)[::step], target),
        lambda x: tf.concat(tf.split(x, count, source)[::step], target),
    )


@move(3)
def repeat(g, shape):
    multiples = np.int32([g.pick(1, 1, 2, 3) for _ in shape])
    wider = [g.size() if size == 1 else size for size in g.pick(shape, (1, *shape))]
    return g.pick(lambda x: tf.tile(x, multiples), lambda x: tf.broadcast_to(x, np.int32(wider)))


@move(2)
def select(g, shape, other):
    mask = g.constant(shape) > 0
    return g.pick(lambda x, y: tf.where(mask, x, y), lambda x, y: tf.where(mask, y * 0 + 1, x))
