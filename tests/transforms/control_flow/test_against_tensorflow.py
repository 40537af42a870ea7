"""Loops and branches, from tf.function to LiteRT."""

import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import check, sample
from tensorkiln.dialects import tfl

X = sample(2, 3)
i32 = np.int32


def loops(module):
    return [op for op in module.walk() if isinstance(op, tfl.While)]


@pytest.mark.parametrize("shapes", [None, "dynamic"])
def test_loop_with_a_captured_value(shapes):
    def power(x, n):
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x + 1), (0, x))[1]

    module = check(power, X, i32(3), also=[(X, i32(0)), (X, i32(1))], shapes=shapes)
    assert [len(loop.initial) for loop in loops(module)] == [2]


def test_condition_on_the_data():
    def halve(x):
        return tf.while_loop(lambda y: tf.reduce_max(tf.abs(y)) > 0.1, lambda y: (y / 2,), (x,))

    check(halve, X, also=[(X * 100,), (X / 100,)])


def test_values_that_swap():
    def swap(x, y, n):
        return tf.while_loop(lambda i, a, b: i < n, lambda i, a, b: (i + 1, b, a), (0, x, y))

    check(swap, X, -X, i32(3), also=[(X, -X, i32(2))])


def test_body_that_gives_a_constant_and_a_captured_value():
    def overwrite(x, n):
        body = lambda i, a, b: (i + 1, tf.ones([2, 3]), x)  # noqa: E731
        return tf.while_loop(lambda i, a, b: i < n, body, (0, x, -x))

    check(overwrite, X, i32(2), also=[(X, i32(0))])


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_value_that_grows(rows):
    def grow(x, n):
        return tf.while_loop(
            lambda i, y: i < n,
            lambda i, y: (i + 1, tf.concat([y, x[:1] * tf.cast(i, tf.float32)], 0)),
            (0, x[:rows]),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, 3])),
        )[1]

    check(grow, X, i32(3), also=[(X, i32(0)), (X, i32(1))])


def test_nested_loops_and_branches():
    def nested(x, n):
        def inner(j, y):
            return j + 1, tf.cond(j % 2 == 0, lambda: y + x, lambda: tf.tanh(y))

        def outer(i, y):
            return i + 1, tf.while_loop(lambda j, _: j <= i, inner, (0, y))[1]

        return tf.while_loop(lambda i, _: i < n, outer, (0, x))[1]

    check(nested, X, i32(3), also=[(X, i32(0))])


def test_branches_of_different_shapes():
    check(lambda x, p: tf.cond(p, lambda: x[:1], lambda: x * 2), X, True, also=[(X, False)])


def test_branches_that_only_pass_values_on():
    def pick(x, p):
        return tf.cond(p, lambda: (x, tf.ones(2), x), lambda: (-x, tf.zeros(2), x))

    check(pick, X, True, also=[(X, False)])


def test_branch_on_a_shape_folds():
    module = check(
        lambda x: tf.cond(tf.shape(x)[0] > 1, lambda: tf.exp(x), lambda: x[5]),
        X[:, 0, None].repeat(3, 0),
    )
    assert op_names(module) == ["tfl.exp"]


def test_condition_that_is_a_number():
    check(lambda x, n: tf.raw_ops.ToBool(input=n), X, i32(2), also=[(X, i32(0))])


@pytest.mark.parametrize("count", [1, 2, 5])
def test_case(count):
    def choose(x, index):
        return tf.switch_case(index, [lambda n=n: x * (n + 2.0) for n in range(count)])

    check(choose, X, i32(0), also=[(X, i32(n)) for n in range(-2, count + 2)])


def test_half_precision_loop():
    def square(x):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * y), (0, x))[1]

    check(square, X.astype(np.float16), rtol=5e-3, atol=1e-3)
