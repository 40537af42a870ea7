"""TF1's Switch, Merge and Enter, and its TensorArrays."""

import numpy as np
import pytest
import tensorflow as tf

from support.mlir import op_names
from support.oracle import converted, sample
from support.tensorflow_files import assert_answers, check_graph, v1, write_graph
from tensorkiln.errors import ModelError
from tensorkiln.frontends.selection import fix_input_shapes
from tensorkiln.frontends.tensorflow import import_graph_def

X = sample(4, 3)


def inputs(shape=(4, 3)):
    return v1.placeholder(tf.float32, shape, "x"), v1.placeholder(tf.int32, [], "n")


@pytest.fixture
def check(tmp_path):
    feeds = [{"x": X, "n": np.int32(n)} for n in range(4)]
    return lambda build, shape=(4, 3): check_graph(
        tmp_path / "graph.pb", lambda: build(*inputs(shape)), *feeds
    )


def test_results_that_share_work_share_one_branch(check):
    def build(x, n):
        def both():
            shared = tf.exp(x)
            return shared + 1, shared * x

        return tf.cond(n > 1, both, lambda: (x, tf.ones([4, 3])))

    ops = check(build)
    assert ops["tfl.if"] == ops["tfl.exp"] == 1


def test_one_condition_used_twice_in_a_row(check):
    def build(x, n):
        p = n > 1
        first = tf.cond(p, lambda: x + 1, lambda: x * 2)
        return tf.cond(p, lambda: first * first, lambda: first - x)

    check(build)


def test_nested_branches(check):
    def build(x, n):
        p = n > 2
        return tf.cond(n > 0, lambda: tf.cond(p, lambda: x + 1, lambda: -x), lambda: x * 3)

    check(build)


def test_case(check):
    check(lambda x, n: tf.case([(n < 1, lambda: x + 1), (n < 3, lambda: x * x)], lambda: -x))


def test_training_flag_that_nothing_feeds_folds(check):
    def build(x, n):
        training = v1.placeholder_with_default(False, [])
        return tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * tf.cast(n, tf.float32))

    assert "tfl.if" not in check(build)


def test_branch_that_is_meant_for_another_rank(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, None, "x")
        return tf.cond(tf.equal(tf.rank(x), 3), lambda: x[:, :, 0], lambda: -x)

    write_graph(tmp_path / "graph.pb", build)
    calls = [(None, {"x": X}, {"y0": -X})]
    assert_answers(import_graph_def(tmp_path / "graph.pb", {"x": (4, 3)}), calls)
    module = import_graph_def(tmp_path / "graph.pb")
    fix_input_shapes(module, {"x": (4, 3)})
    assert op_names(converted(module)) == ["tfl.neg"]


def test_loops_within_branches_within_loops(check):
    def build(x, n):
        def inner(y, i):
            return tf.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z * 0.5 + x), (0, y))[1]

        def outer(i, y):
            return i + 1, tf.cond(i > 0, lambda: inner(y, i), lambda: tf.tanh(y))

        return tf.while_loop(lambda i, _: i < n, outer, (0, x))

    check(build)


def test_loop_that_feeds_a_loop(check):
    def build(x, n):
        _, y = tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y + x), (0, x))
        return tf.while_loop(
            lambda i, _: i < 2, lambda i, z: (i + 1, z * y), (0, y), maximum_iterations=n
        )

    check(build)


@pytest.mark.parametrize("shape", [(4, 3), (None, None)])
def test_tensor_arrays(check, shape):
    def build(x, n):
        scale = tf.cast(n, tf.float32)
        grown = tf.while_loop(
            lambda i, _: i <= n,
            lambda i, rows: (i + 1, rows.write(i, x[i])),
            (0, tf.TensorArray(tf.float32, 0, dynamic_size=True)),
        )[1]
        mapped = tf.map_fn(lambda row: row * scale, x)
        return mapped, tf.scan(lambda a, row: a * 0.5 + row, x), grown.stack(), grown.size()

    check(build, shape)


def test_merge_of_unrelated_tensors_is_refused(tmp_path):
    write_graph(tmp_path / "graph.pb", lambda: tf.raw_ops.Merge(inputs=[inputs()[0], X])[0])
    with pytest.raises(ModelError, match=r"node 'Merge'.*does not end a loop or a branch"):
        import_graph_def(tmp_path / "graph.pb")
