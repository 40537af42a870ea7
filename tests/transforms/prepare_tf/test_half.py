import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("bfloat16", 1e-1)])
def test_half_network_casts_only_at_its_ends(dtype, tolerance):
    filter, bias = sample(3, 3, 2, 4, dtype=dtype), sample(4, dtype=dtype)

    def network(x):
        y = tf.nn.bias_add(tf.nn.conv2d(x, filter, 1, "SAME"), bias)
        return tf.nn.relu(tf.cast(tf.cast(y, tf.float32) * 0.5, dtype))

    module = check(network, sample(1, 4, 4, 2, dtype=dtype), rtol=tolerance, atol=tolerance)
    assert op_names(module) == ["tfl.cast", "tfl.conv_2d", "tfl.cast"]


def test_mixed_precision_needs_no_cast():
    def network(x):
        return tf.cast(tf.tanh(tf.cast(x, tf.float16) @ sample(3, 2, dtype="float16")), tf.float32)

    module = check(network, sample(2, 3), atol=2e-3)
    assert op_names(module) == ["tfl.fully_connected", "tfl.tanh"]


def test_rounding_for_its_own_sake_stays():
    check(lambda x: tf.cast(tf.cast(x, tf.float16), tf.float32) - x, sample(8), atol=0)


def test_a_bitcast_sees_the_half():
    check(lambda x: tf.bitcast(-x, tf.int16), np.float16([1, -2.5]))
