import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample

FILTER = sample(3, 2, 4, 5)


def phased(x, block, paddings, crops, between=lambda y: y, strides=1):
    y = tf.nn.conv2d(tf.space_to_batch(x, block, paddings), FILTER, strides, "VALID")
    return tf.batch_to_space(between(y), block, crops)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("rates", [[2], [3], [2, 2], [3, 1], [1, 2], [2, 1, 2]])
def test_dilated_convolution_is_one_op(rates, padding, is_dynamic):
    axes = len(rates)
    filter = sample(*[3, 2, 2][:axes], 4, 5)
    module = check(
        lambda x: tf.nn.convolution(x, filter, padding=padding, dilations=rates),
        sample(2, *[9, 8, 5][:axes], 4),
        shapes=[[None] * (axes + 1) + [4]] if is_dynamic else None,
        also=[[sample(1, *[10, 7, 6][:axes], 4)]] if is_dynamic else [],
    )
    reshapes = ("tfl.reshape", "tfl.expand_dims", "tfl.squeeze")
    ops = [name for name in op_names(module) if name not in reshapes]
    assert ops == ["tfl.conv_3d" if axes == 3 else "tfl.conv_2d"]


@pytest.mark.parametrize("shapes", [None, [[None, None, None, 4]]])
def test_depthwise(shapes):
    def function(x):
        return tf.nn.depthwise_conv2d(x, FILTER, [1] * 4, "SAME", dilations=[2, 3])

    assert op_names(check(function, sample(1, 7, 8, 4), shapes=shapes)) == ["tfl.depthwise_conv_2d"]


def test_uneven_padding_stays_a_pad():
    def causal(x):
        return phased(x, [2, 2], [[4, 1], [2, 0]], [[0, 1], [0, 0]])

    assert op_names(check(causal, sample(1, 7, 8, 4))) == ["tfl.pad", "tfl.conv_2d"]


def test_a_bias_and_a_pad_that_is_cropped():
    def between(y):
        return tf.nn.bias_add(tf.pad(y, [[0, 0], [0, 1], [0, 0], [0, 0]]), sample(5))

    def function(x):
        return phased(x, [2, 2], [[0, 0], [0, 0]], [[0, 2], [0, 0]], between)

    assert op_names(check(function, sample(1, 8, 8, 4))) == ["tfl.conv_2d"]


@pytest.mark.parametrize(
    "options",
    [
        {"crops": [[1, 0], [0, 0]]},
        {"strides": 2},
        {"between": lambda y: tf.pad(y, [[0, 0], [0, 1], [0, 0], [0, 0]])},
    ],
)
def test_what_is_no_dilation_stays(options):
    given = {"block": [2, 2], "paddings": [[0, 0], [0, 0]], "crops": [[0, 0], [0, 0]]} | options
    module = check(lambda x: phased(x, **given), sample(1, 8, 8, 4))
    assert "tfl.space_to_batch_nd" in op_names(module)


def test_padding_that_depends_on_the_size_stays():
    def function(x):
        odd = tf.shape(x)[1] % 2
        return phased(x, [2, 2], [[0, odd], [0, 0]], [[0, 0], [0, 0]])

    module = check(function, sample(1, 7, 8, 4), shapes=[[1, None, 8, 4]])
    assert "tfl.space_to_batch_nd" in op_names(module)
