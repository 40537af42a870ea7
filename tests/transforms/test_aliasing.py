import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample

SCALE = sample(3, 2)


def owned_elsewhere(x):
    """It lies in the memory of the sine."""
    return tf.sin(x) + x


def overwritten(a):
    return tf.cumsum(tf.reshape(a, [3, 2]) * SCALE)


@pytest.mark.parametrize("shapes", [None, "dynamic"])
@pytest.mark.parametrize(
    "read_later",
    [
        lambda a, c: tf.matmul(a, c),
        lambda a, c: tf.reshape(a, [6, 1]) * tf.reduce_sum(c),
        lambda a, c: tf.nn.softmax(tf.reshape(a, [1, 6])) @ tf.reshape(c, [6, 1]),
    ],
)
def test_a_tensor_outlives_its_overwritten_view(read_later, shapes):
    def function(x):
        a = owned_elsewhere(x)
        return read_later(a, overwritten(a))

    check(function, sample(2, 3), shapes=shapes)


def test_integers_too():
    def function(x):
        a = -x + x[::-1]
        return tf.matmul(a, tf.cumsum(tf.reshape(a, [3, 2]) * np.int32([[1, 2], [3, 4], [5, 6]])))

    check(function, sample(2, 3, dtype="int32"))


def test_nothing_is_repeated_for_a_tensor_that_owns_its_memory():
    module = check(lambda x: tf.matmul(a := tf.sin(x), overwritten(a)), sample(2, 3))
    assert op_names(module).count("tfl.sin") == 1


def test_nothing_is_repeated_for_an_earlier_reader():
    def function(x):
        a = owned_elsewhere(x)
        return tf.matmul(tf.cos(a), overwritten(a))

    assert op_names(check(function, sample(2, 3))).count("tfl.add") == 1
