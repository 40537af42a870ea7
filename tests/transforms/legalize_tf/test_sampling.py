"""The sequences differ from TensorFlow's, so these hold the distributions."""

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import converted, refusal, traced
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.evaluate import Evaluator
from tensorkiln.runtime.litert import LiteRT

DRAWS = np.int32(20_000)
ODDS = tf.math.log([[0.1, 0.2, 0.7]]).numpy()


@pytest.mark.parametrize(
    ("function", "mean", "deviation"),
    [
        (lambda n: tf.random.uniform([n], 1, 3, seed=1), 2, 3**-0.5),
        (lambda n: tf.random.uniform([n], dtype=tf.float16, seed=1), 0.5, 12**-0.5),
        (lambda n: tf.random.normal([n], 1, 2, seed=1), 1, 2),
        (lambda n: tf.random.uniform([n], -2, 3, tf.int64, seed=1), 0, 2**0.5),
        (lambda n: tf.random.categorical(ODDS, n, seed=1), 1.6, 0.44**0.5),
        (lambda n: tf.random.categorical(ODDS, n, tf.int32, seed=1), 1.6, 0.44**0.5),
        (lambda n: tf.random.normal([n], seed=1) - tf.random.normal([n], seed=2), 0, 2**0.5),
    ],
)
def test_distribution(function, mean, deviation):
    source, right = traced(function, DRAWS), function(DRAWS).numpy()
    for engine in (Evaluator(source), LiteRT(export_tflite(converted(source)).to_bytes())):
        drawn = engine({"x0": np.asarray(DRAWS)})["y0"]
        assert (drawn.shape, drawn.dtype) == (right.shape, right.dtype)
        assert drawn.mean(dtype=float) == pytest.approx(mean, abs=0.05)
        assert drawn.std(dtype=float) == pytest.approx(deviation, abs=0.05)


def test_a_range_too_wide_for_float32_is_refused():
    assert "at most" in refusal(lambda n: tf.random.uniform([n], 0, 2**30, tf.int32), DRAWS)
