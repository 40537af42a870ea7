import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, refusal, sample

NUMERATORS, DENOMINATORS = [7, -7, 2**31 - 1, 0, 6, 5, -5, 9], [2, 2, 3, 5, -3, 2, -2, -4]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_ratio_of_integers(dtype):
    def function(m, n):
        ratios = m / n, m / 4, tf.floor(m / n), tf.math.ceil(m / n), tf.round(m / n)
        return [tf.cast(ratio, dtype) for ratio in ratios for dtype in (tf.int32, tf.float32)]

    check(function, np.array(NUMERATORS, dtype), np.array(DENOMINATORS, dtype), rtol=2e-7)


def test_arithmetic_with_small_constants():
    def function(n):
        whole = tf.cast(tf.floor(0.375 * (n / -2) + 0.5), tf.int32)
        return [tf.cast(n / 255 * 2 - 1, tf.float32), whole]

    check(function, np.int32([*NUMERATORS, 127, 128]), rtol=2e-7, atol=0)


def test_a_central_crop_of_any_size():
    also = [[sample(size, 33, 1)] for size in (15, 16, 17)]
    shapes = [[None, None, 1]]
    check(lambda x: tf.image.central_crop(x, 0.875), sample(40, 9, 1), shapes=shapes, also=also)


@pytest.mark.parametrize("function", [lambda n: n / 49 * 49, lambda n: n / 1 * 0.1])
def test_a_whole_result_that_rounding_could_tip_is_refused(function):
    assert "float64" in refusal(lambda n: tf.cast(function(n), tf.int32), np.int32([1]))
