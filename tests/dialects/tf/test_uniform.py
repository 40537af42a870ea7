"""Cases that the quantizer does not write, against TensorFlow's kernels."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context, execute

from support.oracle import sample
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf as ours
from tensorkiln.ir import QINT8, QINT32


def computed(results):
    op = results[0].value.op
    return op.execute(None, [x.array for x in op.inputs])


def limits(role, dtype):
    return {f"{role}quantization_min_val": dtype.min, f"{role}quantization_max_val": dtype.max}


@pytest.mark.parametrize("bins", [0, 8, 512])
def test_aggregator(bins):
    x, method = sample(50, 7) * 3 + 1, 3 if bins else 1
    attributes = {"id": "a", "calibration_method": method, "num_bins": bins}
    flat = tuple(item for pair in attributes.items() for item in pair)
    right = execute.execute(b"CustomAggregator", 4, [tf.constant(x)], flat, context.context())
    for got, each in zip(computed(b.results(ours.CustomAggregator, x, **attributes)), right):
        np.testing.assert_array_equal(got, each)


def test_quantize_along_an_inner_axis():
    operands = sample(2, 3, 4) * 9, np.float32([0.1, 0.2, 0.05]), np.int32([-5, 0, 9])
    attributes = {"quantization_axis": 1, **limits("", tf.int8)}
    named = dict(zip(("input", "scales", "zero_points"), operands))
    right = tf.raw_ops.UniformQuantize(**named, Tout=tf.qint8, **attributes)
    (got,) = computed(b.results(ours.UniformQuantize, *operands, Tout=QINT8, **attributes))
    np.testing.assert_array_equal(got, right.numpy().view("i1"))


def test_convolution_with_channels_first_and_a_spread_input():
    x, kernel = sample(1, 2, 4, 5, dtype="int8"), sample(3, 2, 2, 3, dtype="int8")
    numbers = [np.float32(0.5), np.int32(2), np.float32(0.25), np.int32(-1)]
    numbers += [np.float32(0.125), np.int32(7)]
    attributes = {"padding": "SAME", "window_strides": [2, 1], "lhs_dilation": [1, 2]}
    attributes |= limits("lhs_", tf.int8) | limits("rhs_", tf.int8) | limits("output_", tf.int32)
    roles = (f"{x}_{y}" for x in ("lhs", "rhs", "output") for y in ("scales", "zero_points"))
    right = tf.raw_ops.UniformQuantizedConvolution(
        lhs=tf.bitcast(x, tf.qint8),
        rhs=tf.bitcast(kernel, tf.qint8),
        **dict(zip(roles, numbers)),
        Tout=tf.qint32,
        **attributes,
    )
    operands = b.tensor(x, QINT8), b.tensor(kernel, QINT8), *numbers
    (got,) = computed(
        b.results(ours.UniformQuantizedConvolution, *operands, Tout=QINT32, **attributes)
    )
    np.testing.assert_array_equal(got, right.numpy().view("i4"))
