import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float32", "bfloat16"),
        ("float32", "float16"),
        ("float64", "float32"),
        ("float64", "float16"),
        ("float64", "bfloat16"),
        ("float32", "float64"),
        ("float32", "int32"),
        ("complex64", "float16"),
        ("complex64", "bfloat16"),
    ],
)
def test_truncate_cuts_off_the_bits_that_do_not_fit(source, target):
    x = sample(64, dtype=source)
    if target != "int32":
        x[:3] = np.nan, np.inf, 1e-6

    def function(x):
        return tf.cast(tf.raw_ops.Cast(x=x, DstT=target, Truncate=True), tf.float32)

    check(function, x, rtol=0, atol=0)
