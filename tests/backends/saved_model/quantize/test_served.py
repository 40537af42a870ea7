"""Quantized SavedModels of each op set, served by TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support.oracle import sample
from support.serving import served, traced
from tensorkiln.errors import DataError, UsageError, VerificationError
from tensorkiln.formats.tf_protos import read_message
from tensorkiln.verify.difference import Difference

each_op_set = pytest.mark.parametrize("op_set", ["tf", "xla", "uniform-quantized"])


def quantized(function, samples, shapes=None, **options):
    model = traced(function, *(x[0] for x in samples), shapes=shapes)
    calibration = {f"x{place}": x for place, x in enumerate(samples)}
    options = {"quantize": "int8", "calibration": calibration} | options
    return tensorkiln.convert(model, to="saved-model", **options)


def assert_near_float(result, folder, function, inputs, decibels=25):
    """TensorFlow's answers are near the float ones, and all but equal to the evaluator's."""
    answers = served(result, folder)(*inputs)
    fed = {f"x{place}": x for place, x in enumerate(inputs)}
    evaluated = tensorkiln.load(folder, engine="reference")(**fed)
    for place, right in enumerate(tf.nest.flatten(function(*map(tf.constant, inputs)))):
        assert Difference.between(answers[place], right.numpy()).decibels > decibels, place
        assert Difference.between(answers[place], evaluated[f"y{place}"]).decibels > 45, place


def stored_bytes(folder):
    """By TensorFlow's name for the type."""
    sizes = {}
    graph = read_message("SavedModel", folder / "saved_model.pb").meta_graphs[0].graph_def
    for node in [*graph.node, *(x for each in graph.library.function for x in each.node_def)]:
        if node.op == "Const":
            name = tf.as_dtype(node.attr["dtype"].type).name.removeprefix("q")
            sizes[name] = sizes.get(name, 0) + len(node.attr["value"].tensor.tensor_content)
    return sizes


def convolutions(x):
    uneven = sample(3, 3, 4, 6) * np.float32([0.02, 0.1, 0.2, 0.3, 0.3, 0.5])
    y = tf.nn.relu6(tf.nn.conv2d(x, uneven, 2, "SAME") + sample(6))
    pads = [[0, 0], [2, 0], [1, 1], [0, 0]]
    return (
        tf.nn.relu(tf.nn.depthwise_conv2d(y, sample(3, 2, 6, 1), [1] * 4, "SAME") + sample(6)),
        tf.nn.depthwise_conv2d(y, sample(2, 2, 6, 2), [1] * 4, "VALID") + sample(12),
        tf.nn.conv2d(x, sample(2, 2, 4, 3), 1, pads, dilations=2),
        tf.nn.conv2d(x, sample(1, 2, 2, 6), 1, "SAME"),
        tf.nn.relu(tf.nn.conv3d(x[:, None], sample(2, 2, 2, 4, 3), [1] * 5, "SAME")),
        y,
    )


@each_op_set
def test_convolutions_with_dynamic_sizes(tmp_path, op_set):
    samples = sample(16, 2, 7, 8, 4) + 1
    result = quantized(convolutions, [samples], [[None, None, None, 4]], op_set=op_set)
    facts, counts = result.report["quantization"], result.report["op_counts"]
    assert (facts["left_in_float"], [*facts["weights"]]) == ([], ["int8"])
    kind = {"xla": "XlaConvV2", "uniform-quantized": "UniformQuantizedConvolution"}.get(op_set)
    assert kind is None or counts[kind] == 6
    for inputs in (samples[0], samples[1, :1, :6, :5]):
        assert_near_float(result, tmp_path, convolutions, [inputs])


def products(x, ids):
    rows = tf.nn.relu(x[0] @ sample(6, 5) + sample(5))
    return (
        tf.matmul(rows, sample(3, 5), transpose_b=True),
        tf.matmul(x[1], sample(4, 3), transpose_a=True),
        tf.nn.relu6(x @ sample(6, 7) + sample(7)),
        x @ sample(2, 6, 3),
        x @ sample(1, 6, 2),
        tf.einsum("btd,hdk->bhtk", x, sample(3, 6, 2)) + sample(2),
        tf.gather(sample(10, 6), ids) @ sample(6, 2),
        tf.gather(sample(3, 10), ids, axis=1),
        tf.matmul(x, x, transpose_b=True),
    )


@each_op_set
def test_matmuls_and_tables(tmp_path, op_set):
    samples = [sample(24, 2, 4, 6) - 0.5, abs(sample(24, 5, dtype="int32"))]
    result = quantized(products, samples, op_set=op_set, calibration_method="min-max")
    reasons = [op["reason"] for op in result.report["quantization"]["left_in_float"]]
    assert len(reasons) == (5 if op_set == "uniform-quantized" else 1)
    assert "computed" in reasons[-1]
    assert result.report["op_counts"].get("XlaDotV2", 0) == (7 if op_set == "xla" else 0)
    assert_near_float(result, tmp_path, products, [x[0] for x in samples])


def dense(x):
    hidden = tf.nn.relu(tf.matmul(x, sample(40, 50), name="hidden") + sample(50))
    return tf.matmul(hidden, sample(50, 30), name="last")


ROWS = sample(40, 3, 40)


@each_op_set
@pytest.mark.parametrize("mode", ["int8", "weight-only"])
def test_weights_are_stored_as_int8(tmp_path, mode, op_set):
    result = quantized(dense, [ROWS], quantize=mode, op_set=op_set)
    assert_near_float(result, tmp_path, dense, [ROWS[0]])
    sizes = stored_bytes(tmp_path)
    assert sizes["int8"] == 40 * 50 + 50 * 30
    assert sizes["float32"] < 1500


@each_op_set
def test_a_weight_only_table_is_gathered_as_integers(tmp_path, op_set):
    table = sample(100, 20) * np.float32([1, 1000, 0, *[1] * 97])[:, None]

    def function(ids):
        """The large row must not coarsen the others."""
        return tf.gather(table, ids), tf.gather(table.T + 0, ids, axis=-1)

    ids = np.int32([[99, 0, 2, 7]])
    result = quantized(function, [ids], quantize="weight-only", calibration=None, op_set=op_set)
    assert_near_float(result, tmp_path, function, [ids[0]], decibels=35)
    assert stored_bytes(tmp_path)["int8"] == 4000
    assert "Identity" not in result.report["op_counts"]


@pytest.mark.parametrize("key", ["composite_matmul_fn_1", "composite_matmul_fn_*", "last"])
def test_a_recipe_selects_a_function_or_a_layer(tmp_path, key):
    (recipe := tmp_path / "recipe.toml").write_text(f'version = 1\n[layers]\n"{key}" = "float32"')
    facts = quantized(dense, [ROWS], recipe=recipe).report["quantization"]
    assert facts["weights"] == {"int8": 2000, "float32": 1500}
    assert facts["functions"]["composite_matmul_with_bias_and_relu_fn_1"] == "hidden"


def test_a_recipe_that_does_not_fit(tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text('version = 1\n[layers]\nfirst = "float32"')
    with pytest.raises(DataError, match="'first' matches no layer"):
        quantized(dense, [ROWS], recipe=recipe)
    recipe.write_text('version = 1\n[layers]\nlast = "int4"')
    with pytest.raises(UsageError, match=r"int4 is for \.tflite files"):
        quantized(dense, [ROWS], recipe=recipe)


def test_fitted_weights_err_less():
    mixing = sample(6, 40)
    rows = sample(200, 3, 6) @ mixing
    fitted, nearest = (
        quantized(dense, [rows], calibration_method=method).report["quantization"]["outputs"][0]
        for method in ("fitted", "min-max")
    )
    assert fitted["decibels"] > nearest["decibels"]


@each_op_set
def test_trained_ranges_need_no_samples(tmp_path, op_set):
    def function(x):
        fake = tf.quantization.fake_quant_with_min_max_args
        kernel = fake(sample(2, 2, 3, 4) / 3, -1, 1, narrow_range=True)
        y = fake(tf.nn.relu(tf.nn.conv2d(fake(x, -3, 3), kernel, 1, "SAME") + sample(4)), -1, 5)
        y = tf.reshape(tf.nn.max_pool2d(y, 2, 2, "VALID"), [-1, 16])
        return fake(y @ fake(sample(16, 3) / 4, -0.5, 0.8), -9, 9)

    images = sample(1, 8, 4, 4, 3)
    result = quantized(function, [images], calibration=None, op_set=op_set)
    assert result.report["quantization"]["left_in_float"] == []
    assert_near_float(result, tmp_path, function, [images[0]], decibels=30)


@each_op_set
def test_trained_ranges_around_a_matmul_that_stays_in_float(tmp_path, op_set):
    def function(x):
        fake = tf.quantization.fake_quant_with_min_max_args
        scores = fake(tf.matmul(fake(x, -3, 4), fake(x, -1, 4), transpose_b=True), -30, 60)
        weights = fake(sample(3, 5) / 3, -1, 1, narrow_range=True)
        return fake(tf.einsum("ab,bc->ca", scores, weights), -60, 60)

    result = quantized(function, [ROWS], calibration=None, op_set=op_set)
    assert "computed" in result.report["quantization"]["left_in_float"][0]["reason"]
    assert_near_float(result, tmp_path, function, [ROWS[0]], decibels=35)


def test_a_recipe_mixes_precisions(tmp_path):
    layers = 'hidden = "int8-per-tensor"\nlast = "weight-only"'
    (recipe := tmp_path / "recipe.toml").write_text(f"version = 1\n[layers]\n{layers}")
    result = quantized(dense, [ROWS], recipe=recipe)
    assert (result.report["op_counts"]["XlaDotV2"], result.report["op_counts"]["MatMul"]) == (1, 1)
    assert_near_float(result, tmp_path / "out", dense, [ROWS[0]])
    assert stored_bytes(tmp_path / "out")["int8"] == 3500


@each_op_set
def test_a_layer_inside_a_loop(tmp_path, op_set):
    def function(x):
        def turn(i, state):
            return i + 1, tf.tanh(state @ (sample(40, 40) / 8) + sample(40))

        return tf.while_loop(lambda i, _: i < 3, turn, (0, x))[1]

    result = quantized(function, [ROWS], op_set=op_set)
    assert_near_float(result, tmp_path, function, [ROWS[0]])
    assert stored_bytes(tmp_path)["int8"] == 1600


def test_a_collapsed_output_fails():
    def function(x):
        return (x @ np.float32([[1, 0], [0, 1]]))[:, 1]

    with pytest.raises(VerificationError, match="collapsed"):
        quantized(function, [sample(20, 8, 2) * np.float32([1e4, 1])])
