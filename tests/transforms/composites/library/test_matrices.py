import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample


@pytest.mark.parametrize("shapes", [None, "dynamic"])
def test_roll_along_computed_axes(shapes):
    def function(x, shift, axes):
        return tf.roll(x, shift, axes), tf.roll(x, 2, axes[0])

    x, shift = sample(2, 4, 3), np.int64([1, -7, 2])
    also = [[x, shift, np.int32([-1, 0, 1])]]
    check(function, x, shift, np.int32([1, 2, -2]), shapes=shapes, also=also)
