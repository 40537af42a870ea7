import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from support.mlir import op_names
from support.oracle import check, sample

DYNAMIC = pytest.mark.parametrize("shapes", [None, "dynamic"])


@DYNAMIC
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_segment_sum_with_gaps(dtype, shapes):
    check(tf.math.segment_sum, sample(4, 3), np.array([1, 1, 4, 5], dtype), shapes=shapes)


@DYNAMIC
@pytest.mark.parametrize("kind", ["sum", "prod", "max", "min"])
def test_unsorted_segments(kind, shapes):
    function = getattr(tf.math, f"unsorted_segment_{kind}")
    ids = np.int64([[3, 0, -1], [0, 3, 1]])
    check(function, sample(2, 3, 2), ids, np.int32(5), shapes=shapes)


@DYNAMIC
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_scatter_adds_repeats(dtype, shapes):
    indices, shape = (
        np.array([[[1, 0], [2, 1]], [[1, 0], [0, 0]]], dtype),
        np.array([3, 2, 4], dtype),
    )
    check(tf.scatter_nd, indices, sample(2, 2, 4), shape, shapes=shapes)


@pytest.mark.parametrize("rank", [1, 2, 4, 5])
def test_sparse_to_dense(rank):
    indices = np.int64([[0] * rank, [1] * rank, [2] * rank])
    to_dense = tf.compat.v1.sparse_to_dense
    check(lambda i, x: to_dense(i, np.int64([3] * rank), x, -1.0), indices, sample(3))


@DYNAMIC
def test_long_segment_sum(shapes):
    inputs = sample(2, 3, 2, dtype="int64") << 40, np.int32([[3, 0, -1], [0, 3, 1]]), np.int32(5)
    check(tf.math.unsorted_segment_sum, *inputs, shapes=shapes)


@DYNAMIC
def test_partition(shapes):
    parts = np.int32([[0, 2, 0], [2, 2, 0]])
    check(lambda x, p: tf.dynamic_partition(x, p, 3), sample(2, 3, 2), parts, shapes=shapes)


@DYNAMIC
def test_stitch_lets_the_last_win(shapes):
    inputs = np.int32([[3, 0], [1, 4]]), np.int32([2, 0]), sample(2, 2, 3), sample(2, 3)
    check(lambda i, j, x, y: tf.dynamic_stitch([i, j], [x, y]), *inputs, shapes=shapes)


@pytest.mark.parametrize("align", ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"])
@pytest.mark.parametrize("k", [0, 2, -1, (-1, 1), (1, 2), (-2, 0)])
@pytest.mark.parametrize("size", [(4, 4), (3, 5), (5, 4)])
def test_diagonals(size, k, align):
    x = sample(2, *size)
    band = tf.linalg.diag_part(x + 1, k=k, align=align).numpy()

    def function(x, band):
        return [
            tf.linalg.set_diag(x, band, k=k, align=align),
            tf.linalg.diag(band, k=k, align=align),
            tf.linalg.diag(band, "", k, *size, padding_value=7.0, align=align),
        ]

    check(function, x, band)


def test_the_main_diagonal_is_one_builtin():
    assert op_names(check(tf.linalg.diag, sample(2, 3), shapes="dynamic")) == ["tfl.matrix_diag"]


def test_update_slice_clamps_its_start():
    compiled = tf.function(xla.dynamic_update_slice, jit_compile=True)
    check(xla.dynamic_update_slice, sample(4, 5), sample(2, 2), np.int32([3, 1]), like=compiled)
