"""Tensor lists, from tf.function to LiteRT."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import list_ops

from support.mlir import op_names
from support.oracle import check, refusal, sample

X, LONGER = sample(4, 2, 3), sample(5, 3, 3)
SHAPES = pytest.mark.parametrize("shapes", [None, [[None, None, 3]]])


def check_sizes(function, shapes):
    return check(function, X, shapes=shapes, also=[(LONGER,), (X[:1, :1],)] if shapes else [])


def repeat(count, step, *state):
    return tf.while_loop(lambda i, *_: i < count, lambda i, *s: (i + 1, *step(i, *s)), (0, *state))[
        1:
    ]


@SHAPES
def test_map(shapes):
    check_sizes(lambda x: tf.map_fn(lambda row: tf.reduce_sum(row * row, 1), x), shapes)


@SHAPES
def test_nested_maps(shapes):

    def softmax_of_rows(matrix):
        return tf.map_fn(lambda row: tf.nn.softmax(row), matrix)

    check_sizes(lambda x: tf.map_fn(softmax_of_rows, x), shapes)


@SHAPES
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(shapes, reverse):
    check_sizes(lambda x: tf.scan(lambda a, row: tf.tanh(a) + row, x, reverse=reverse), shapes)


@SHAPES
def test_fold(shapes):
    check_sizes(lambda x: tf.foldl(lambda a, row: a * 0.5 + row, x), shapes)


@pytest.mark.parametrize("dtype", ["int32", "int64", "bool", "uint8"])
def test_element_types(dtype):
    check(lambda x: tf.map_fn(lambda row: row[::-1], x), sample(3, 4, dtype=dtype))


def test_scalar_items():
    check(lambda x: tf.map_fn(lambda row: tf.reduce_max(row), x), X)


@SHAPES
@pytest.mark.parametrize("is_carried", [True, False])
def test_only_the_last_step_is_kept(shapes, is_carried):
    def last(x):
        def step(i, state, steps):
            state = tf.tanh(state + x[i])
            return state, steps.write(i, state if is_carried else state * 2)

        count = tf.shape(x)[0]
        return repeat(count, step, x[0], tf.TensorArray(tf.float32, count))[1].stack()[-1]

    assert "tfl.dynamic_update_slice" not in op_names(check_sizes(last, shapes))


def test_last_row_is_not_the_last_step_of_a_shorter_loop():
    def last(x):
        steps = tf.TensorArray(tf.float32, 4, element_shape=[2, 3])
        return repeat(3, lambda i, steps: [steps.write(i, x[i])], steps)[0].stack()[-1]

    check(last, X)


@SHAPES
def test_list_that_grows_with_the_data(shapes):
    def positive_rows(x):
        def step(i, kept):
            keep = x[i, 0, 0] > 0
            return [tf.cond(keep, lambda: kept.write(kept.size(), x[i]), lambda: kept)]

        kept = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, -x[0])
        return repeat(tf.shape(x)[0], step, kept)[0].stack()

    check_sizes(positive_rows, shapes)


@SHAPES
def test_push_and_pop(shapes):
    def stack(x):
        empty = list_ops.empty_tensor_list(None, tf.float32)
        push = lambda i, items: [list_ops.tensor_list_push_back(items, x[i])]  # noqa: E731
        items, last = list_ops.tensor_list_pop_back(
            repeat(tf.shape(x)[0], push, empty)[0], tf.float32
        )
        items = list_ops.tensor_list_push_back(items, -last)
        return list_ops.tensor_list_stack(items, tf.float32), list_ops.tensor_list_length(items)

    check_sizes(stack, shapes)


def test_gather_scatter_resize_and_concat():
    def shuffle(x):
        items = list_ops.tensor_list_scatter(x, [4, 0, 2, 1], [2, 3])
        items = list_ops.tensor_list_scatter(-x[:2], [0, 1], input_handle=items)
        shorter, longer = (tf.raw_ops.TensorListResize(input_handle=items, size=n) for n in (2, 7))
        return (
            list_ops.tensor_list_gather(items, [3, 4, 0], tf.float32),
            list_ops.tensor_list_concat(shorter, tf.float32),
            list_ops.tensor_list_stack(longer, tf.float32),
            list_ops.tensor_list_element_shape(items, tf.int32),
        )

    check(shuffle, X)


def test_items_of_two_shapes_are_refused():
    def ragged(x):
        items = tf.TensorArray(tf.float32, 2, infer_shape=False)
        return items.write(0, x[:1]).write(1, x[1:]).concat()

    with pytest.raises(Exception, match=r"items of two shapes, \[1,2,3\] and \[3,2,3\]"):
        check(ragged, X)


@SHAPES
def test_pieces_of_different_lengths_are_concatenated(shapes):
    def prefixes(x):
        count = tf.shape(x)[0]
        pieces = tf.TensorArray(tf.float32, count, infer_shape=False)
        return repeat(count, lambda i, pieces: [pieces.write(i, x[: i + 1])], pieces)[0].concat()

    check_sizes(prefixes, shapes)


def test_pieces_written_out_of_order_are_refused():
    def prefixes(x):
        pieces = tf.TensorArray(tf.float32, 4, infer_shape=False)
        return repeat(4, lambda i, pieces: [pieces.write(3 - i, x[: i + 1])], pieces)[0].concat()

    assert "not known to have one shape" in refusal(prefixes, np.float32(X))


def test_no_items():
    def double(x):
        return tf.map_fn(lambda row: row * 2, x)

    check(double, X, shapes=[[None, 2, 3]], also=[(X[:0],), (X,)], like=lambda x: x * 2)
