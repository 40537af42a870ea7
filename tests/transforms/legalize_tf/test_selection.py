import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample

DYNAMIC = pytest.mark.parametrize("shapes", [None, "dynamic"])


@DYNAMIC
def test_unique(shapes):
    def function(x):
        return [*tf.unique(x, tf.int64), *tf.unique_with_counts(x)]

    check(function, np.float32([4, 1, 4, 7, 1, 4]), shapes=shapes)


@DYNAMIC
def test_list_diff(shapes):
    inputs = np.int32([4, 1, 4, 7, 0]), np.int32([7, 9, 1])
    check(lambda x, y: tuple(tf.raw_ops.ListDiff(x=x, y=y)), *inputs, shapes=shapes)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("op", [tf.math.approx_max_k, tf.math.approx_min_k])
def test_approximate_top_k(op, axis):
    def function(x):
        return tuple(op(x, 2, reduction_dimension=axis))

    check(function, sample(4, 5), like=tf.function(function, jit_compile=True))
