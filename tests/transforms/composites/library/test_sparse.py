import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, refusal, sample

pytestmark = pytest.mark.parametrize("shapes", [None, "dynamic"])
LENGTHS = np.array([2, 0, 3, 0], "i4")


@pytest.mark.parametrize("adjoint", [False, True])
def test_sparse_matmul(adjoint, shapes):
    def product(indices, values, y):
        sparse = tf.SparseTensor(indices, values, [4, 4])
        return tf.sparse.sparse_dense_matmul(sparse, y, adjoint, adjoint)

    check(product, np.array([[0, 1], [2, 0], [2, 3]]), sample(3), sample(4, 4), shapes=shapes)


def test_fills_empty_rows_of_unordered_entries(shapes):
    def fill(indices, values):
        return tf.raw_ops.SparseFillEmptyRows(
            indices=indices, values=values, dense_shape=[5, 3], default_value=7.0
        )

    check(fill, np.array([[3, 1], [1, 2], [3, 0]]), sample(3), shapes=shapes)


def test_embeds_a_bag_of_ids(shapes):
    def embed(ids):
        return tf.nn.safe_embedding_lookup_sparse(sample(5, 2), tf.sparse.from_dense(ids))

    ids = np.array([[[1, 4], [0, 0]], [[-1, 3], [2, 0]]])
    check(embed, ids, also=[(ids % 2,)], shapes=shapes)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_ragged_ranges(dtype, shapes):
    def ranges(limits):
        return [
            tf.raw_ops.RaggedRange(starts=-limits, limits=limits, deltas=limits[0] * sign)
            for sign in (1, -1)
        ]

    check(ranges, np.array([2, 0, -3, 5, 0], dtype), shapes=shapes)


def test_ragged_rows_are_padded_or_cut(shapes):
    def densify(x, lengths):
        by_splits = tf.RaggedTensor.from_row_lengths(x, lengths, validate=False)
        ids = tf.repeat(tf.range(4), lengths)
        by_ids = tf.RaggedTensor.from_value_rowids(x[:, 0], ids, 4, validate=False)
        return (
            by_splits.to_tensor(),
            by_ids.to_tensor(9.0, shape=[5, 2]),
            by_ids.to_tensor(shape=[2, None]),
        )

    inputs = sample(5, 2), LENGTHS
    check(densify, *inputs, also=[(inputs[0], np.array([1, 1, 2, 1], "i4"))], shapes=shapes)


def test_two_ragged_axes_are_refused(shapes):
    def densify(x):
        return tf.RaggedTensor.from_nested_row_splits(x, [[0, 1, 2], [0, 1, 3]]).to_tensor()

    assert "only one ragged axis" in refusal(densify, sample(3), shapes=shapes)
