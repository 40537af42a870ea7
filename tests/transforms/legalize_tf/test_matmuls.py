import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample

SHAPES = [
    ((3, 4), (4, 5)),
    ((1, 1), (1, 1)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (3, 4, 1)),
    ((2, 1, 2, 1, 3, 4), (4, 5)),
    ((2, 1, 2, 1, 3, 4), (3, 1, 2, 4, 5)),
]


@pytest.mark.parametrize(("left", "right"), SHAPES)
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("kind", ["inputs", "dynamic inputs", "weights", "int32"])
def test_matmul(left, right, flips, kind):
    dtype = "int32" if kind == "int32" else "float32"
    x, y = (sample(*shape, dtype=dtype) for shape in (left, right))
    x, y = (array.mT if flip else array for array, flip in zip((x, y), flips))
    if kind == "weights":
        check(lambda x: tf.matmul(x, y, *flips), x)
    else:
        check(
            lambda x, y: tf.matmul(x, y, *flips),
            x,
            y,
            shapes="dynamic" if "dynamic" in kind else None,
        )


@pytest.mark.parametrize("shape", [(None, 4), (None, None, 4), None])
def test_a_matmul_with_weights_is_one_layer(shape):
    x = sample(*(size or 3 for size in shape or (2, 2, 2, 4)))
    product = lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=sample(4, 5))  # noqa: E731
    assert op_names(check(product, x, shapes=[shape])) == ["tfl.fully_connected"]


def test_narrow_integers_accumulate_in_the_result_type():
    x = np.full((1, 2, 3), 100, np.int8)
    check(lambda x: tf.matmul(x, x, adjoint_b=True, output_type=tf.int32), x)


def test_first_batch_matmul():
    check(lambda x: tf.raw_ops.BatchMatMul(x=x, y=x, adj_x=True), sample(2, 3, 4))


def test_tied_weights_are_stored_once():
    table = tf.constant(sample(300, 256))

    def function(ids):
        return tf.matmul(tf.tanh(tf.gather(table, ids)) * 0.3 + 1, [table], transpose_b=True)

    module = check(function, np.int32([[1, 2]]), atol=1e-4)
    assert [array.size for _, array in module.arrays() if array.size > 1] == [300 * 256]
