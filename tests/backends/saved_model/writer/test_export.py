"""Float SavedModels, served by TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support.oracle import sample
from support.serving import check_served, served, traced
from support.tensorflow_files import save
from tensorkiln.backends.saved_model.writer import nodes
from tensorkiln.errors import ModelError

X = sample(2, 4)


def to_saved_model(model, **options):
    return tensorkiln.convert(model, to="saved-model", **options)


def reloaded(model, folder):
    to_saved_model(model).save(folder)
    return tf.saved_model.load(str(folder))


def test_attributes_of_each_kind(tmp_path):
    def function(x, words):
        values, places = tf.math.top_k(x, 2)
        return (
            *(values, places, *tf.split(x, 2, 1), *tf.unstack(x), tf.add_n([x, x, x])),
            tf.nn.leaky_relu(x, 1),
            tf.raw_ops.Bucketize(input=x, boundaries=[0, 1]),
            tf.pad(x, [[0, 0], [1, 2]], "REFLECT"),
            tf.cast(x, tf.float16) * np.float16(3),
            tf.argmax(x, 1, tf.int32),
            x[:, ::-2, None] + tf.ones([300]),
            tf.concat([words, [b"\xff", b""]], 0),
            x,
        )

    check_served(tmp_path, function, X, np.array([b"a"], object))


def test_loops_branches_and_lists(tmp_path):
    weights = sample(4, 40)

    def function(x, n):
        def turn(i, grown, steps):
            row = tf.cond(i % 2 == 0, lambda: x @ weights, lambda: -x @ weights)
            picked = tf.switch_case(i, [lambda: row, lambda: tf.math.top_k(row, 40)[0]])
            return i + 1, tf.concat([grown, x], 0), steps.write(i, picked)

        start = tf.constant(0), x, tf.TensorArray(tf.float32, n)
        shapes = tf.TensorShape([]), tf.TensorShape([None, 4]), tf.TensorShape(None)
        _, grown, steps = tf.while_loop(lambda i, *_: i < n, turn, start, shapes)
        return grown, tf.shape(grown), steps.stack()

    longer = sample(3, 4), np.int32(4)
    report = check_served(tmp_path, function, X, np.int32(1), shapes=[[None, 4], []], also=[longer])
    assert {"While", "If", "Case", "TensorListSetItem"} <= report["op_counts"].keys()


def test_signatures_keep_names_and_dynamic_sizes_and_share_weights(tmp_path):
    root = tf.Module()
    root.weights = tf.Variable(sample(4, 3000))
    source = save(
        tmp_path / "source",
        root,
        serving_default=(lambda x: {"z": x @ root.weights}, tf.TensorSpec([None, 4], name="x")),
        other=(
            lambda a, unused: {"a": a, "b": tf.tanh(a @ root.weights)},
            *(tf.TensorSpec([None, None, 4], name="a"), tf.TensorSpec(None, tf.int64, "unused")),
        ),
    )
    old, new = tf.saved_model.load(str(source)), reloaded(source, tmp_path / "out")
    assert new.signatures.keys() == old.signatures.keys()
    for key, right in old.signatures.items():
        got = new.signatures[key]
        assert got.structured_input_signature == right.structured_input_signature
        shapes = (
            {k: y.shape.as_list() for k, y in f.structured_outputs.items()} for f in (got, right)
        )
        assert next(shapes) == next(shapes)
    fed = {"a": tf.constant(sample(2, 3, 4)), "unused": tf.constant(0, tf.int64)}
    got, right = (model.signatures["other"](**fed)["b"] for model in (new, old))
    np.testing.assert_allclose(got, right, atol=1e-6)
    assert (tmp_path / "out/saved_model.pb").stat().st_size < 1.1 * root.weights.numpy().nbytes


def test_state_is_shared_by_signatures_but_not_by_loads(tmp_path):
    root = tf.Module()
    root.total = tf.Variable(10.0)

    def add(x):
        before = root.total + 0
        tf.while_loop(lambda i: i < 3, lambda i: (root.total.assign_add(x), [i + 1])[1], [0])
        return {"before": before}

    spec = tf.TensorSpec([], name="x")
    source = save(
        tmp_path / "source", root, add=(add, spec), read=(lambda: {"now": root.total + 0},)
    )
    first = reloaded(source, tmp_path / "out")
    assert [first.signatures["add"](x=tf.constant(1.0))["before"] for _ in range(2)] == [10, 13]
    second = tf.saved_model.load(str(tmp_path / "out"))
    assert [model.signatures["read"]()["now"] for model in (first, second)] == [16, 10]


def test_tables_and_ops_without_a_class(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    root = tf.Module()
    rows = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    root.table = tf.lookup.StaticHashTable(rows, -1)

    def look_up(x):
        return {"y": root.table.lookup(tf.strings.lower(x))}

    spec = tf.TensorSpec([None], tf.string, "x")
    result = to_saved_model(save(tmp_path / "source", root, serving_default=(look_up, spec)))
    result.save(tmp_path / "out")
    (tmp_path / "words.txt").unlink()
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    found = loaded.signatures["serving_default"](x=tf.constant(["DOG", "eel"]))["y"]
    assert found.numpy().tolist() == [1, -1]
    assert "StringLower" in result.report["verification"]["unchecked"][0]


def test_unknown_state_is_refused(tmp_path):
    root = tf.Module()
    root.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    root.table.insert(tf.constant([1], tf.int64), tf.constant([2], tf.int64))
    signature = (lambda x: {"y": root.table.lookup(x)}, tf.TensorSpec([1], tf.int64, "x"))
    with pytest.raises(ModelError, match=r"MutableHashTableV2.*no state"):
        to_saved_model(save(tmp_path, root, serving_default=signature))


def test_keras_model_loses_its_batch_norm(tmp_path):
    layers = keras.layers
    image = keras.Input((None, 6, 3), name="x0")
    x = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(4, 3, use_bias=False)(image)))
    x = layers.BatchNormalization()(layers.DepthwiseConv2D(2, depth_multiplier=2)(x))
    x = layers.BatchNormalization()(layers.Conv1D(5, 1)(layers.Reshape((-1, 24))(x)))
    model = keras.Model(image, layers.Dense(2, "elu", name="y0")(layers.LSTM(3)(x)))
    model.set_weights(
        [abs(sample(*w.shape, seed=n)) / 3 for n, w in enumerate(model.get_weights())]
    )
    model.save(tmp_path / "model.keras")
    result = to_saved_model(tmp_path / "model.keras")
    batch = sample(2, 7, 6, 3)
    np.testing.assert_allclose(served(result, tmp_path / "out")(batch)[0], model(batch), 1e-4)
    counts = result.report["op_counts"]
    assert counts["_FusedConv2D"] == 2
    assert not any("BatchNorm" in name or name == "Rsqrt" for name in counts)


def test_channels_first_runs_on_a_cpu(tmp_path):
    kernel, image = sample(2, 2, 3, 4), sample(1, 3, 5, 5)
    function = traced(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME", "NCHW"), image)
    (got,) = served(to_saved_model(function), tmp_path)(image)
    right = tf.nn.conv2d(image.transpose(0, 2, 3, 1), kernel, 1, "SAME")
    np.testing.assert_allclose(got.transpose(0, 2, 3, 1), right, atol=1e-5)


def test_fused_kernels_run_and_convert_again(tmp_path):
    def function(x):
        pads = [[0, 0], [1, 0], [2, 1], [0, 0]]
        padded = tf.nn.conv2d(x, sample(2, 2, 4, 4), 1, pads, dilations=2) + sample(4)
        grouped = tf.nn.bias_add(tf.nn.conv2d(x, sample(1, 1, 2, 6), 1, "SAME"), sample(6))
        product = tf.matmul(x[0, 0], sample(3, 5), transpose_a=True, transpose_b=True)
        return tf.nn.elu(padded), grouped, tf.nn.relu6(product + sample(3))

    image = sample(1, 5, 5, 4)
    counts = check_served(tmp_path, function, image)["op_counts"]
    assert (counts["_FusedConv2D"], counts["Conv2D"], counts["_FusedMatMul"]) == (1, 1, 1)
    assert tensorkiln.convert(tmp_path).report["verification"]["error"] < 1e-5


def test_names_from_the_model_become_legal_and_distinct(tmp_path):
    (tmp_path / "model.mlir").write_text("""
    func.func @main(%x: tensor<2xf32> {tf_saved_model.index_path = ["x0"]})
        -> (tensor<2xf32> {tf_saved_model.index_path = ["y0"]}) {
      %0 = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32> loc("^a:1 é")
      %1 = "tf.Exp"(%0) : (tensor<2xf32>) -> tensor<2xf32> loc("a_1__")
      %2 = "tf.Neg"(%1) : (tensor<2xf32>) -> tensor<2xf32> loc("y0")
      return %2 : tensor<2xf32>
    }""")
    call = served(to_saved_model(tmp_path / "model.mlir"), tmp_path / "out")
    np.testing.assert_allclose(call(sample(2))[0], -np.exp(-sample(2)), 1e-6)


def test_operands_that_tensorflow_would_refuse(tmp_path):
    (tmp_path / "model.mlir").write_text("""
    func.func @main(%x: tensor<1x2x2x1xf32>, %size: tensor<2xi64>) -> tensor<*xf32> {
      %0 = "tf.ResizeBilinear"(%x, %size) : (tensor<1x2x2x1xf32>, tensor<2xi64>) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }""")
    with pytest.raises(ModelError, match="takes int32 where this one has i64"):
        to_saved_model(tmp_path / "model.mlir", verify=False)


def test_weights_past_the_limit_of_protobuf(monkeypatch):
    monkeypatch.setattr(nodes, "MAX_BYTES", 1000)
    with pytest.raises(ModelError, match=r"2 GB.*--quantize weight-only"):
        to_saved_model(traced(lambda x: x @ sample(4, 40) + x @ sample(4, 40, seed=1), X))
