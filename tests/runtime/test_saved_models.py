"""Loops, state, tables and batch functions on the native engine, against TensorFlow."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support.oracle import assert_close, sample
from support.tensorflow_files import check_saved_model, save
from tensorkiln.api.engines import executor_for
from tensorkiln.api.loading import LoadedModel
from tensorkiln.api.source import Source
from tensorkiln.runtime.profile import Profile

ROWS, INDEX = tf.TensorSpec([None, 4], name="x"), tf.TensorSpec([], tf.int32, name="n")
WEIGHTS = sample(4, 4)


def assert_runs(folder, *calls, converts=True):
    """From the SavedModel and from its .tflite. Each call is a signature's key and its inputs."""
    sources = [(folder, 1), (folder, 2)]
    if converts:
        tensorkiln.convert(folder, verify=False).save(folder / "model.tflite")
        sources.append((folder / "model.tflite", 1))
    loaded = tf.saved_model.load(str(folder))
    right = [loaded.signatures[key](**tf.nest.map_structure(tf.constant, x)) for key, x in calls]
    for path, threads in sources:
        model = tensorkiln.load(path, engine="native", threads=threads)
        for (key, inputs), expected in zip(calls, right):
            for name, got in model.signature(key)(**inputs).items():
                assert_close(got, np.asarray(expected[name]), f"{name} of {path}", 1e-4, 1e-5)


def profiled(path):
    source, profile = Source(path), Profile()
    return LoadedModel(source, executor_for(source, 1, profile)), profile.seconds


IN_RUNS = {"tfl.fully_connected": 5, "tfl.tanh": 5, "tfl.add": 3}
IN_RUNS |= {"tfl.less": 6, "tfl.floor_mod": 5, "tfl.equal": 5}  # On the counter.


@pytest.mark.parametrize(("function", "expected"), [(tf.sin, {"tfl.while": 1}), (tf.sign, IN_RUNS)])
def test_a_loop_is_native_whole_or_else_in_runs(tmp_path, function, expected):
    def turns(x, n):
        def body(i, y):
            y = tf.tanh(y @ WEIGHTS)
            return i + 1, tf.cond(i % 2 == 0, lambda: y + x, lambda: function(y))

        return tf.while_loop(lambda i, _: i < n, body, (0, x))[1]

    calls = [
        ("f", {"x": sample(rows, 4), "n": np.int32(n)}) for rows, n in ((2, 3), (2, 0), (1, 2))
    ]
    assert_runs(save(tmp_path, f=(turns, ROWS, INDEX)), *calls)
    model, seconds = profiled(tmp_path / "model.tflite")
    model(x=sample(2, 4), n=5)
    runs = {
        op.name: len(x) for (_, ops, is_native), x in seconds.items() if is_native for op in ops
    }
    assert runs == expected


def test_lists_and_cases(tmp_path):
    def pick(x, n):
        sums = tf.scan(lambda total, row: total + row, x)
        return tf.switch_case(n, [lambda: sums, lambda: -sums, lambda: x])

    calls = [("f", {"x": sample(3, 4), "n": np.int32(n)}) for n in (0, 1, 7)]
    assert_runs(save(tmp_path, f=(pick, ROWS, INDEX)), *calls)


def test_signatures_share_variables_and_tables(tmp_path):
    root = tf.Module()
    root.total = tf.Variable(tf.ones([4]))
    words = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([1, 2], tf.int64))
    root.table = tf.lookup.StaticHashTable(words, -1)
    save(
        tmp_path,
        root,
        add=(lambda x: root.total.assign_add(tf.reduce_sum(x, 0)) + 0, ROWS),
        scale=(lambda x: x * tf.exp(root.total), ROWS),
        find=(lambda w: root.table.lookup(w), tf.TensorSpec([None], tf.string, name="w")),
    )
    one, two = {"x": sample(1, 4)}, {"x": sample(2, 4)}
    find = "find", {"w": np.array([b"b", b"z"], object)}
    assert_runs(tmp_path, ("scale", one), ("add", two), find, ("add", one), ("scale", one))


def test_ops_that_do_not_convert_still_run(tmp_path):
    doubles = tf.TensorSpec([3], tf.complex128, name="x")
    save(tmp_path, f=(lambda x: tf.math.cumsum(tf.tanh(x)), doubles))
    with pytest.raises(tensorkiln.ModelError):
        tensorkiln.convert(tmp_path)
    assert_runs(tmp_path, ("f", {"x": sample(3, dtype="complex128")}), converts=False)


@pytest.fixture(scope="module")
def batching(tmp_path_factory):
    def make(timeout_micros):
        root = tf.Module()
        root.weights = tf.Variable(WEIGHTS)

        @tf.nondifferentiable_batch_function(1, 4, timeout_micros, [2, 4], autograph=False)
        def layer(x):
            return tf.nn.relu(x @ root.weights)

        folder = tmp_path_factory.mktemp("batching")
        return save(folder, root, serving_default=(lambda x: layer(x) + 1, ROWS))

    return make


def test_a_batch_function_converts_as_a_call_and_runs_alone(batching):
    folder = batching(100)
    assert check_saved_model(folder, {"x": sample(3, 4)})["tfl.fully_connected"] == 1
    assert_runs(folder, *(("serving_default", {"x": sample(rows, 4)}) for rows in (1, 4)))


def test_a_batch_function_batches_concurrent_calls_into_one_native_run(batching):
    (model, seconds), x = profiled(batching(60_000_000)), sample(4, 1, 4)
    with ThreadPoolExecutor(4) as threads:
        answers = [answer["output_0"] for answer in threads.map(model, x)]
    np.testing.assert_allclose(answers, np.maximum(x @ WEIGHTS, 0) + 1, 1e-5)
    runs = {ops[0].name: len(x) for (_, ops, is_native), x in seconds.items() if is_native}
    assert runs == {"tfl.fully_connected": 1, "tfl.add": 4}
