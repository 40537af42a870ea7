import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample

REDUCTIONS = tf.reduce_sum, tf.reduce_prod, tf.reduce_max, tf.reduce_min, tf.reduce_mean
CASES = {
    "matmul": (lambda x, y: [x @ y, tf.matmul(y, x, True, True) + 1], (3, 0), (0, 4)),
    "dense": (lambda x: tf.nn.relu(x @ sample(0, 4) + sample(4)), (3, 0)),
    "no columns": (lambda x: x @ sample(4, 0), (3, 4)),
    "no rows": (lambda x: x @ sample(4, 2), (2, 0, 4)),
    "batches": (lambda x, y: x @ y, (2, 1, 3, 0), (5, 0, 4)),
    "einsum": (lambda x, y: tf.einsum("abc,dbc->ad", x, y), (3, 2, 0), (4, 2, 0)),
    "tensordot": (lambda x, y: tf.tensordot(x, y, [[1], [1]]), (3, 0, 2), (4, 0)),
    "reductions": (lambda x: [f(x, 1) for f in REDUCTIONS], (3, 0, 2)),
    "kept axes": (lambda x: [f(x, [0, 1], True) for f in REDUCTIONS], (3, 0, 2)),
    "other axis": (lambda x: [f(x, 2) for f in REDUCTIONS], (3, 0, 2)),
    "logical": (lambda x: [tf.reduce_all(x > 0, 1), tf.reduce_any(x > 0, 1)], (3, 0)),
    "integers": (lambda x: [f(tf.cast(x, tf.int32), 1) for f in REDUCTIONS[:4]], (3, 0)),
    # With oneDNN, TensorFlow gives an empty convolution its input's channels, so these agree.
    "no images": (lambda x: tf.nn.conv2d(x, sample(2, 2, 3, 3), 1, "SAME"), (0, 5, 5, 3)),
    "no pixels": (lambda x: tf.nn.conv2d(x, sample(2, 2, 3, 3), 1, "SAME"), (2, 0, 5, 3)),
    "depthwise": (
        lambda x: tf.nn.depthwise_conv2d(x, sample(2, 2, 3, 1), [1] * 4, "SAME"),
        (2, 0, 5, 3),
    ),
    "softmax": (lambda x: tf.nn.softmax(x), (3, 0)),
}


@pytest.mark.parametrize("dynamic_batch", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_an_empty_axis_gives_what_tensorflow_gives(name, dynamic_batch):
    function, *shapes = CASES[name]
    told = [(None, *shape[1:]) if dynamic_batch and shape[0] else shape for shape in shapes]
    check(function, *(np.zeros(shape, np.float32) for shape in shapes), shapes=told)
