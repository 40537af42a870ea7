"""What `tf.GradientTape` writes for each kind of layer, with a fixed and a dynamic batch."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample, traced
from tensorkiln import pipeline
from tensorkiln.evaluate import Evaluator

nn = tf.nn


@pytest.fixture(params=["fixed", "dynamic"])
def check_gradients(request):
    def run(layer, x, *weights, like=None):
        shapes, also = None, []
        if request.param == "dynamic":
            shapes = [[None, *x.shape[1:]], *(w.shape for w in weights)]
            also = [(x[:1], *weights)]
        like = like and gradients_of(like)
        check(gradients_of(layer), x, *weights, shapes=shapes, also=also, like=like, atol=1e-4)

    return run


def gradients_of(layer):
    def gradients(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.add_n([tf.reduce_sum(tf.sin(y)) for y in tf.nest.flatten(layer(*inputs))])
        return [tf.convert_to_tensor(each) for each in tape.gradient(loss, inputs)]

    return gradients


def test_activations(check_gradients):
    functions = [nn.relu, nn.relu6, nn.leaky_relu, nn.elu, nn.selu, nn.softplus, nn.softsign]
    functions += [nn.sigmoid, nn.tanh, nn.gelu, nn.silu, nn.softmax, nn.log_softmax]
    functions += [lambda x: tf.math.reciprocal(abs(x) + 1)]
    check_gradients(lambda x: [f(x) for f in functions], sample(3, 8) * 4)


def test_dense_layers_and_broadcasting(check_gradients):
    def layer(x, w, bias):
        y = nn.bias_add(x @ w, bias)
        mean, variance = nn.moments(y, [1], keepdims=True)
        normal = (y - mean) * tf.math.rsqrt(variance + 1)
        return normal * bias, tf.maximum(y, x[:, :1]), y / tf.reduce_max(y * y + 1, 0), y * y[:1]

    check_gradients(layer, sample(3, 4), sample(4, 5), sample(5))


@pytest.mark.parametrize(
    ("first", "second"), [([2, 1], [2, 1]), ([1, 3], [3]), ([2, 1, 1], [2, 1, 4]), ([], [1, 2])]
)
def test_broadcast_axes(first, second):
    def axes(s0, s1):
        return list(tf.raw_ops.BroadcastGradientArgs(s0=s0, s1=s1))

    check(axes, np.int32(first), np.int32(second))


def test_slices(check_gradients):
    def layer(x):
        return (
            x[:, 1:4],
            x[0],
            x[-1:, ::-2, None, -1],
            x[..., 1::2],
            tf.slice(x, [0, 1, 1], [-1, 2, 2]),
        )

    check_gradients(layer, sample(3, 5, 4))


def test_rearrangements(check_gradients):
    def layer(x, table):
        pads = [(0, 0), (2, 1), (0, 3)]
        return [
            tf.concat([x, x[:, :2] * 2, x * 3], 1),
            tf.concat([x, x * 2], 0),
            *(tf.pad(x, pads, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
            tf.tile(x, [2, 1, 2]),
            tf.split(x, 2, -1)[1],
            tf.gather(table, tf.argmax(x, 1)),
            tf.gather(x, [2, 0, 2], axis=1),
        ]

    check_gradients(layer, sample(3, 5, 4), sample(5, 2))


def test_cross_entropies(check_gradients):
    def layer(x):
        labels = tf.argmin(x, 1)
        return [
            nn.sparse_softmax_cross_entropy_with_logits(labels, x),
            nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 5), x),
            nn.sigmoid_cross_entropy_with_logits(tf.one_hot(labels, 5), x),
        ]

    check_gradients(layer, sample(3, 5))


EXPLICIT = [(0, 0), (1, 2), (0, 1), (0, 0)]


@pytest.mark.parametrize(("stride", "padding"), [(2, "SAME"), (2, EXPLICIT)])
def test_convolutions(check_gradients, stride, padding):
    def layer(x, w):
        strides = [1, stride, stride, 1]
        return nn.conv2d(x, w, strides, padding), nn.depthwise_conv2d(x, w, strides, padding)

    check_gradients(layer, sample(2, 6, 7, 3), sample(3, 2, 3, 2) / 3)


def test_dilated_transposed_and_3d_convolutions(check_gradients):
    def layer(x, w):
        return [
            nn.conv2d(x, w, 1, "SAME", dilations=2),
            nn.conv2d_transpose(x, w, [tf.shape(x)[0], 8, 10, 2], 2),
            nn.conv3d(x[:, None], w[None], [1, 1, 2, 1, 1], "SAME"),
        ]

    check_gradients(layer, sample(2, 4, 5, 2), sample(3, 2, 2, 2) / 3)


def test_grouped_convolutions(check_gradients):
    def by_groups(x, w):
        parts = zip(tf.split(x, 2, -1), tf.split(w, 2, -1))
        return tf.concat([nn.conv2d(*part, 1, "SAME") for part in parts], -1)

    x, w = sample(2, 4, 5, 4), sample(2, 2, 2, 6) / 3
    check_gradients(lambda x, w: nn.conv2d(x, w, 1, "SAME"), x, w, like=by_groups)


def windowed_layers(x, w, layout="NCHW"):
    x, strides = (
        (x, [1, 1, 2, 2]) if layout == "NCHW" else (tf.transpose(x, [0, 2, 3, 1]), [1, 2, 2, 1])
    )
    return [
        nn.conv2d(x, w, strides, "SAME", layout),
        nn.depthwise_conv2d(x, w, strides, "SAME", layout),
        nn.max_pool2d(x, 3, 2, "SAME", layout),
        nn.avg_pool2d(x, 3, 2, "SAME", layout),
        tf.compat.v1.nn.fused_batch_norm(x, w[0, 0, :, 0], w[0, 0, :, 1], data_format=layout)[0],
    ]


CHANNELS_LAST = partial(windowed_layers, layout="NHWC")


def test_channels_first(check_gradients):
    check_gradients(windowed_layers, sample(2, 3, 6, 5), sample(2, 3, 3, 2) / 3, like=CHANNELS_LAST)


def test_a_saved_model_gets_its_channels_last():
    x, w = sample(2, 3, 6, 5), sample(2, 3, 3, 2) / 3
    module = traced(gradients_of(windowed_layers), x, w)
    pipeline.compile_for(module, "saved-model")
    assert not any(op.attributes.get("data_format") == "NCHW" for op in module.walk())
    expected = gradients_of(CHANNELS_LAST)(tf.constant(x), tf.constant(w))
    for got, right in zip(Evaluator(module)({"x0": x, "x1": w}).values(), expected, strict=True):
        np.testing.assert_allclose(got, right, atol=1e-4)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_pools(check_gradients, padding):
    def layer(x):
        volumes = tf.reshape(x, [-1, 3, 2, 7, 2])
        return [
            nn.max_pool2d(tf.round(x) + x - tf.stop_gradient(x), [3, 2], [2, 1], padding),  # Ties.
            nn.avg_pool2d(x, [3, 2], [2, 3], padding),
            nn.max_pool3d(volumes, 2, [1, 2, 2], padding),
            nn.avg_pool3d(volumes, 2, [1, 2, 2], padding),
        ]

    check_gradients(layer, np.round(sample(2, 6, 7, 2) * 4096) / 4096)


@pytest.mark.parametrize("is_training", [False, True])
def test_batch_norm(check_gradients, is_training):
    moments = () if is_training else (sample(3), abs(sample(3)) + 0.5)

    def layer(x, scale, offset):
        return tf.compat.v1.nn.fused_batch_norm(
            x, scale, offset, *moments, is_training=is_training
        )[0]

    check_gradients(layer, sample(2, 4, 5, 3), sample(3), sample(3, seed=1))


def test_resizes(check_gradients):
    def layer(x):
        old = tf.compat.v1.image
        return [
            *(tf.image.resize(x, [7, 3], method) for method in ("bilinear", "nearest", "bicubic")),
            tf.image.resize(x, [3, 7], "lanczos3", antialias=True),
            old.resize_bilinear(x, [9, 8], align_corners=True),
            old.resize_nearest_neighbor(x, [3, 8]),
        ]

    check_gradients(layer, sample(2, 4, 5, 2))


def test_response_normalization_and_a_second_gradient(check_gradients):
    slope = gradients_of(lambda x: nn.max_pool2d(x, 2, 2, "SAME"))
    check_gradients(lambda x: [nn.lrn(x, 1, 2.0, 0.5, 0.75), slope(x)], sample(2, 3, 4, 4))


def test_recurrent_layers(check_gradients):
    def layer(x, w):
        steps = tf.transpose(x, [1, 0, 2])
        return tf.scan(lambda state, step: tf.tanh(state @ w + step), steps, tf.zeros_like(x[:, 0]))

    check_gradients(layer, sample(2, 4, 3), sample(3, 3))


def test_images_of_any_size():
    def layer(x, w):
        y = nn.max_pool2d(nn.conv2d(x, w, 2, "SAME"), 2, 2, "SAME")
        y = nn.avg_pool2d(nn.depthwise_conv2d(y, w, [1, 2, 2, 1], "SAME"), 2, 1, "SAME")
        return tf.image.resize(y, tf.shape(x)[1:3])[:, 1:, ::2] / 4

    w = sample(3, 3, 2, 2) / 3
    shapes, also = [[None, None, None, 2], w.shape], [(sample(1, 8, 13, 2), w)]
    check(gradients_of(layer), sample(2, 11, 9, 2), w, shapes=shapes, also=also, atol=1e-4)
