from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support.mlir import op_names
from support.oracle import check, refusal, sample
from tensorkiln.transforms.legalize_tf.double import NOTE
from tensorkiln.transforms.notes import notes_of


def double(*shape, seed=0):
    return sample(*shape, dtype="float64", seed=seed)


def test_a_network_casts_only_at_its_ends():
    module = check(lambda x: tf.tanh(x @ double(3, 4) + double(4)), double(2, 3))
    assert op_names(module) == ["tfl.cast", "tfl.fully_connected", "tfl.tanh", "tfl.cast"]
    assert notes_of(module) == [NOTE]


FUNCTIONS = {
    "convolution": lambda x: tf.nn.conv2d(x[None, ..., None], double(2, 2, 1, 3), 1, "SAME"),
    "composites": lambda x: [tf.math.erf(x), tf.math.softplus(x), tf.einsum("ab,cb->ac", x, x)],
    "decisions": lambda x: [tf.argmax(x, 1), x > 0.1, tf.cast(x * 3, tf.int32)],
    "mask": lambda x: tf.nn.softmax(x + tf.cast(x < 0, tf.float64) * tf.float64.min),
    "loop": lambda x: tf.while_loop(lambda y: tf.reduce_max(y) < 9, lambda y: [y * 1.5], [x]),
    "list": lambda x: tf.map_fn(lambda row: row / tf.norm(row), x),
    "complex": lambda x: tf.abs(tf.signal.rfft(x)),
    "ratio": lambda x: tf.argmax(x, 1) / 3,
}


@pytest.mark.parametrize("shapes", [None, [[None, 4]]])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64_is_computed_in_float32(name, shapes):
    x = np.float64([[0.5, -1, 2, -0.25], [-3, 0.75, 0.2, 1.1]])
    assert notes_of(check(FUNCTIONS[name], x, shapes=shapes)) == [NOTE]


def test_what_only_moves_float64_stays_exact():
    module = check(lambda x: tf.concat([tf.transpose(x), x], 0), double(3, 3), rtol=0, atol=0)
    assert notes_of(module) == []


def test_arithmetic_on_integers_stays_exact_beside_it():
    check(lambda x, n: [x * x, tf.cast(n / 3, tf.int32)], double(2), np.int32([2**30 + 5]))
    assert "float64" in refusal(
        lambda x, n: [x * x, tf.cast(n / 49 * 49, tf.int32)], double(2), np.int32([1])
    )


def test_the_summary_says_so_and_the_result_is_verified():
    function = tf.function(lambda x: tf.exp(x), input_signature=[tf.TensorSpec([3], tf.float64)])
    report = tensorkiln.convert(function).report
    assert NOTE in report["notes"]
    assert 0 < report["verification"]["error"] < 1e-5


def test_a_float64_parameter_of_a_float32_op_needs_no_note():
    solve = partial(tf.linalg.lstsq, fast=False)
    assert notes_of(check(solve, sample(4, 2), sample(4, 1), atol=1e-4)) == []
    assert notes_of(check(solve, double(4, 2), double(4, 1), atol=1e-4)) == [NOTE]
