import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample

NORMALIZED = ["add", "mean", "mean", "mul", "rsqrt", "squared_difference", "sub"]


def layer_norm(x, axis, scale=1.0, batch=1):
    shape = tf.shape(x)
    rows, size = tf.reduce_prod(shape[:axis]) // batch, tf.reduce_prod(shape[axis:])
    y, mean, _ = tf.compat.v1.nn.fused_batch_norm(
        tf.reshape(x, [batch, rows, size, 1]),
        tf.fill([rows], scale),
        tf.zeros([rows]),
        data_format="NCHW",
    )
    return tf.reshape(y, shape), mean


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 4), 2), ((None, None, 4), 2), ((None, 3, 4), 1)]
)
def test_it_needs_no_reshape_and_no_transpose(shape, axis):
    module = check(lambda x: layer_norm(x, axis)[0], sample(2, 3, 4), shapes=[shape])
    assert sorted(op_names(module)) == [f"tfl.{name}" for name in NORMALIZED]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: layer_norm(x, 2),
        lambda x: layer_norm(x, 2, scale=2.0)[0],
        lambda x: layer_norm(x, 2, batch=2)[0],
        lambda x: layer_norm(tf.reshape(x, [4, 6]), 1)[0],
    ],
)
def test_what_only_resembles_it_keeps_its_meaning(function):
    check(function, sample(2, 3, 4))
