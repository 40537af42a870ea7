import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, converted, refusal, sample, traced
from tensorkiln.dialects import tfl

ops = tf.raw_ops
EXPLICIT = [[0, 0], [2, 0], [1, 1], [0, 0]]
PADDINGS = pytest.mark.parametrize("padding", ["SAME", "VALID", EXPLICIT])
DYNAMIC = pytest.mark.parametrize("shapes", [None, [[None, None, None, 4]]])


def check_image(function, shapes, **options):
    also = [[sample(1, 9, 6, 4)]] if shapes else []
    return check(function, sample(2, 7, 8, 4), shapes=shapes, also=also, **options)


@DYNAMIC
@PADDINGS
@pytest.mark.parametrize(
    ("strides", "dilations"), [(1, 1), ([2, 3], 1), (1, [2, 1]), ([2, 1], [1, 2])]
)
@pytest.mark.parametrize("depth", [4, 2, 1])
def test_conv_2d(padding, strides, dilations, depth, shapes):
    filter = sample(3, 2, depth, 8)
    module = check_image(
        lambda x: tf.nn.conv2d(x, filter, strides, padding, dilations=dilations), shapes
    )
    assert op_names(module)[-1] == ("tfl.depthwise_conv_2d" if depth == 1 else "tfl.conv_2d")


@DYNAMIC
@PADDINGS
@pytest.mark.parametrize(("stride", "multiplier"), [(1, 1), (2, 3)])
def test_depthwise(padding, stride, multiplier, shapes):
    filter = sample(2, 3, 4, multiplier)
    check_image(
        lambda x: tf.nn.depthwise_conv2d(x, filter, [1, stride, stride, 1], padding), shapes
    )


def test_filters_that_are_inputs():
    check(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), sample(1, 4, 4, 2), sample(3, 3, 2, 5))
    depthwise = lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME")  # noqa: E731
    check(depthwise, sample(1, 4, 4, 2), sample(3, 3, 2, 2))


@pytest.mark.parametrize("shapes", ["dynamic", [None]])
def test_unknown_channels(shapes):
    filter = sample(3, 3, 4, 2)
    check_image(
        lambda x: ops.Conv2D(input=x, filter=filter, strides=[1] * 4, padding="SAME"), shapes
    )


def test_weights_stay_views():
    source = traced(
        lambda x: tf.nn.conv2d(x, sample(3, 3, 4, 8), 1, "SAME") @ sample(8, 5), sample(1, 4, 4, 4)
    )
    given = [op.constant for op in source.walk() if op.constant is not None]
    filters = [op.filter.array for op in converted(source).walk() if isinstance(op, tfl.Linear)]
    assert len(filters) == 2
    assert all(any(np.shares_memory(filter, array) for array in given) for filter in filters)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("shapes", [None, [[None, None, None, None, 4]]])
def test_conv_3d(padding, shapes):
    filter = sample(2, 3, 2, 4, 3)
    x = sample(2, 4, 5, 6, 4)
    check(lambda x: tf.nn.conv3d(x, filter, [1, 2, 1, 3, 1], padding), x, shapes=shapes)


def test_grouped_conv_3d():
    filter = sample(2, 2, 2, 2, 6)

    def conv(x, filter=filter):
        return tf.nn.conv3d(x, filter, [1] * 5, "SAME")

    def by_groups(x):
        return tf.concat([conv(x[..., :2], filter[..., :3]), conv(x[..., 2:], filter[..., 3:])], -1)

    check(conv, sample(1, 3, 3, 3, 4), like=by_groups)


@DYNAMIC
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
@pytest.mark.parametrize(("size", "strides"), [(2, 2), ([3, 2], [1, 3]), (1, 2), (1, 1)])
def test_pool(pool, size, strides, padding, shapes):
    check_image(lambda x: pool(x, size, strides, padding), shapes)


def test_max_pool_pads_with_the_least_number():
    check(lambda x: tf.nn.max_pool2d(x, 3, 2, EXPLICIT), -abs(sample(1, 5, 5, 2)))


def test_max_pool_with_window_operands():
    window = {"ksize": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
    check_image(lambda x: ops.MaxPoolV2(input=x, **window), None)


def test_pooling_across_channels_is_refused():
    def pool(x):
        return ops.MaxPool(input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")

    assert "across the batch or the channels" in refusal(pool, sample(1, 2, 2, 4))


def adjoint(forward, shape):
    """The transposed convolution as a gradient, which TensorFlow has for more cases."""

    def backward(y):
        with tf.GradientTape() as tape:
            tape.watch(x := tf.zeros(shape))
            result = forward(x)
        return tape.gradient(result, x, y)

    return backward


@PADDINGS
@pytest.mark.parametrize("size", [(7, 8), (8, 7), (9, 9)])
@pytest.mark.parametrize(("strides", "dilations"), [(1, 1), (2, 1), ([3, 2], 1), (1, [2, 3])])
def test_transposed(padding, size, strides, dilations):
    filter, shape = sample(3, 2, 4, 5), (2, *size, 4)
    y = tf.nn.conv2d(sample(*shape), filter, strides, padding, dilations=dilations).numpy()

    def transposed(y):
        return tf.nn.conv2d_transpose(y, filter, shape, strides, padding, dilations=dilations)

    def forward(x):
        x = x if isinstance(padding, str) else tf.pad(x, padding)
        mode = padding if isinstance(padding, str) else "VALID"
        return tf.nn.convolution(x, filter, strides, mode, dilations=dilations)

    check(transposed, y, like=adjoint(forward, shape), atol=1e-4)


@pytest.mark.parametrize("is_short", [False, True])
def test_transposed_with_dynamic_sizes(is_short):
    def upsample(x):
        batch, height, width, _ = tf.unstack(tf.shape(x))
        sizes = [height * 2, width * 2] if is_short else [batch, height * 2, width * 2, 3]
        window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
        filter = sample(3, 3, 3, 4)
        return ops.Conv2DBackpropInput(input_sizes=sizes, filter=filter, out_backprop=x, **window)

    check_image(upsample, [[None, None, None, 4]])


def test_grouped_transposed():
    filter = sample(2, 2, 3, 4)

    def transposed(y, filter=filter, channels=6):
        return tf.nn.conv2d_transpose(y, filter, [1, 6, 6, channels], 2, "SAME")

    def by_groups(y):
        parts = zip(tf.split(y, 2, -1), tf.split(filter, 2, -1))
        return tf.concat([transposed(*part, 3) for part in parts], -1)

    check(transposed, sample(1, 3, 3, 4), like=by_groups)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("strides", [1, 2, [1, 3, 2]])
def test_transposed_3d(padding, strides):
    filter, shape = sample(2, 3, 2, 3, 4), (2, 5, 7, 6, 3)
    y = tf.nn.convolution(sample(*shape), filter, strides, padding).numpy()
    check(lambda y: tf.nn.conv3d_transpose(y, filter, shape, strides, padding), y, atol=1e-4)
