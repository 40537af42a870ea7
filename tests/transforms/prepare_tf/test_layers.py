import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample

ops = tf.raw_ops
FILTER = sample(3, 2, 4, 4)
MOMENTS = {
    "scale": sample(4),
    "offset": sample(4, seed=1),
    "mean": sample(4, seed=2),
    "variance": abs(sample(4, seed=3)),
}


@pytest.mark.parametrize("shapes", [None, "dynamic"])
@pytest.mark.parametrize("op", [ops.FusedBatchNorm, ops.FusedBatchNormV2, ops.FusedBatchNormV3])
@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("is_training", "rate"), [(False, 1.0), (True, 1.0), (True, 0.1)])
def test_batch_norm(op, data_format, is_training, rate, shapes):
    options = {"is_training": is_training, "exponential_avg_factor": rate, "epsilon": 0.01}

    def function(x):
        return op(x=x, **MOMENTS, **options, data_format=data_format)[: 3 if is_training else 1]

    check(function, sample(2, 4, 3, 4), shapes=shapes)


def test_batch_norm_folds_into_the_convolution():
    def function(x):
        y = tf.nn.bias_add(tf.nn.conv2d(x, FILTER, 1, "SAME"), sample(4))
        return tf.nn.relu6(ops.FusedBatchNormV3(x=y, **MOMENTS, is_training=False).y)

    assert op_names(check(function, sample(1, 5, 5, 4))) == ["tfl.conv_2d"]


def ordered(layout, batch, height, width, channels):
    return (
        [batch, height, width, channels] if layout == "NHWC" else [batch, channels, height, width]
    )


LAYERS = {
    "conv": lambda x, f: tf.nn.conv2d(x, FILTER, [2, 1], "SAME", f, [1, 2]),
    "explicit": lambda x, f: tf.nn.conv2d(
        x, FILTER, 1, ordered(f, [0, 0], [2, 0], [0, 1], [0, 0]), f
    ),
    "depthwise": lambda x, f: tf.nn.depthwise_conv2d(x, FILTER, [1] * 4, "VALID", f),
    "phased": lambda x, f: tf.nn.depthwise_conv2d(x, FILTER, [1] * 4, "SAME", f, [2, 3]),
    "transposed": lambda x, f: tf.nn.conv2d_transpose(
        x, FILTER, ordered(f, 2, 12, 8, 4), [2, 1], "SAME", f
    ),
    "max_pool": lambda x, f: tf.nn.max_pool2d(x, [2, 3], [2, 1], "SAME", f),
    "avg_pool": lambda x, f: tf.nn.avg_pool2d(x, [2, 3], [2, 1], "VALID", f),
    "bias": lambda x, f: tf.nn.bias_add(x, sample(4), f),
    "space_to_depth": lambda x, f: tf.nn.space_to_depth(x, 2, f),
    "depth_to_space": lambda x, f: tf.nn.depth_to_space(x, 2, f),
}


@pytest.mark.parametrize("shapes", [None, [[None, 4, None, None]]])
@pytest.mark.parametrize("name", LAYERS)
def test_channels_first(name, shapes):
    def by_channels_last(x):
        return tf.transpose(LAYERS[name](tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])

    check(
        lambda x: LAYERS[name](x, "NCHW"), sample(2, 4, 6, 8), shapes=shapes, like=by_channels_last
    )


def test_a_network_is_transposed_only_at_its_ends():
    def network(x, layout="NCHW"):
        for name in ("conv", "bias", "max_pool", "depthwise"):
            x = tf.nn.relu(LAYERS[name](x, layout))
        return x

    def by_channels_last(x):
        return tf.transpose(network(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])

    module = check(network, sample(1, 4, 16, 8), like=by_channels_last)
    assert op_names(module).count("tfl.transpose") == 2
