import math

import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, refusal

COUNTS = np.concatenate([np.arange(1, 3000), 2 ** np.arange(12, 25), 3 ** np.arange(8, 16)])


def truncated(n):
    return tf.cast(tf.math.log(n / 8) / math.log(16) * 8, n.dtype)


def rounded_up_in_float32(n):
    logarithm = tf.cast(tf.math.log(n / 128), tf.float32)
    return tf.math.ceil(logarithm / math.log(511 / 128) * 127)


def falling(n):
    return tf.cast(tf.floor(3 - tf.math.log(n / 5 + 1)), tf.float32)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(truncated, "i4"), (truncated, "i8"), (rounded_up_in_float32, "i4"), (falling, "i8")],
)
def test_each_step_is_where_tensorflow_has_it(function, dtype):
    module = check(function, COUNTS.astype(dtype), shapes="dynamic")
    assert op_names(module) == ["tfl.bucketize", "tfl.gather"]


def test_what_is_not_a_number_stays_so():
    check(falling, np.int32([-(2**31), -9, -6, -4, 0, 2**31 - 1]))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: tf.cast(tf.sqrt(n / 2), tf.int32),  # Too many steps.
        lambda n: tf.cast(tf.math.log(5 - tf.sqrt(n / 2)), tf.int32),
        lambda n: tf.cast(tf.math.log(n / 2) * (n / 3), tf.int32),
        lambda n: tf.cast(tf.math.log(n / 2) * np.array([1.0, 2.0]), tf.int32),
    ],
)
def test_other_functions_are_refused(function):
    assert "float64" in refusal(function, np.int32([1, 2]))
