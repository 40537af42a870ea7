"""`--to stablehlo`, from files to XLA."""

import sys
from functools import partial

import jax
import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support import commands
from support.commands import DIGITS, MNIST, succeed
from support.jax_programs import exported, floats, on_xla
from support.tensorflow_files import save
from support.xla import run_on_xla
from tensorkiln.text import parse

PICTURES = floats(24, 8, 8, 3)


@pytest.fixture(scope="module")
def digits():
    shape = tensorkiln.convert(MNIST, verify=False).report["signatures"]["serving_default"]
    ((name, described),) = shape["inputs"].items()
    x = np.load(DIGITS)[:4].reshape(-1, *described["shape"][1:]).astype("f4")
    return name, x, *tensorkiln.load(MNIST)(**{name: x}).values()


@pytest.mark.parametrize(
    ("name", "options", "start"),
    [
        ("a.stablehlo", [], b"module"),
        ("a.StableHLO.mlir", [], b"module"),
        ("a.txt", ["--to", "stablehlo"], b"module"),
        ("a.mlirbc", [], b"ML\xefR"),
        ("a.mlirbc", ["--to", "stablehlo"], b"ML\xefR"),
    ],
)
def test_each_suffix_runs_and_converts_back(tmp_path, digits, name, options, start):
    (input, x, right), path = digits, tmp_path / name
    succeed("convert", MNIST, "-o", path, *options)
    assert path.read_bytes().startswith(start)
    np.testing.assert_allclose(run_on_xla(path.read_bytes(), x)[0], right, 1e-4, 1e-5)
    np.testing.assert_allclose(*tensorkiln.load(path)(**{input: x}).values(), right, 1e-4, 1e-5)


def test_input_fixes_every_shape(digits):
    name, x, _ = digits
    text = tensorkiln.convert(MNIST, to="stablehlo", inputs={name: x.shape}).to_bytes()
    assert b"?" not in text and b"dynamic" not in text


def test_a_quantized_tflite_gets_a_float_interface(tmp_path, digits):
    _, x, right = digits
    options = "--quantize", "int8", "--calibration", DIGITS, "--io-type", "int8"
    succeed("convert", MNIST, "-o", tmp_path / "a.tflite", *options)
    text = tensorkiln.convert(tmp_path / "a.tflite", to="stablehlo").to_bytes()
    assert b"!quant" not in text and b"xi8>" in text
    assert (run_on_xla(text, x)[0].argmax(-1) == right.argmax(-1)).all()


def test_bytecode_without_jaxlib_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxlib._jax", None)
    outcome = commands.tensorkiln("convert", MNIST, "-o", tmp_path / "a.mlirbc")
    assert outcome.status == 2 and "tensorkiln[stablehlo]" in outcome.err
    assert not list(tmp_path.iterdir())


def test_signatures_and_names(tmp_path):
    spec = tf.TensorSpec([2], name="level")
    save(
        tmp_path,
        halve=(lambda level: {"half": level / 2}, spec),
        serving_default=(lambda level: {"next": level + 1}, spec),
    )
    result = tensorkiln.convert(tmp_path, to="stablehlo")
    assert set(parse(result.to_bytes().decode()).symbols()) == {"main", "signature_halve"}
    assert list(result.report["signatures"]["halve"]["outputs"]) == ["half"]
    assert b'loc("level")' in result.to_bytes()
    assert run_on_xla(result.to_bytes(), np.float32([1, 2]))[0].tolist() == [2, 3]
    assert b"loc(" not in tensorkiln.convert(tmp_path, to="stablehlo", strip=True).to_bytes()


def test_a_graph_that_xla_may_fuse_wrongly_gets_a_note():
    def run(x, extra):
        return tf.nn.max_pool2d(tf.tanh(tf.pad(x, [[0, 0]] * 3 + [[0, extra]])), 2, 2, "VALID")

    for extra in (0, 2):
        traced = tf.function(partial(run, extra=extra), [tf.TensorSpec([1, 4, 4, 2])])
        notes = tensorkiln.convert(traced, to="stablehlo").report["notes"]
        assert ["XLA_FLAGS" in note for note in notes] == [True] * bool(extra)


def test_state_is_refused():
    total = tf.Variable(0.0)
    count = tf.function(lambda x: total.assign_add(x), input_signature=[tf.TensorSpec([])])
    with pytest.raises(tensorkiln.ModelError, match="keeps no state"):
        tensorkiln.convert(count, to="stablehlo")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """With dynamic batch, height and width."""

    def run(x):
        x = tf.nn.relu6(tf.nn.conv2d(x, floats(3, 3, 3, 48) / 5, 2, "SAME", name="stem") + 0.5)
        y = tf.nn.relu(tf.nn.depthwise_conv2d(x, floats(3, 3, 48, 1) / 3, [1] * 4, "SAME"))
        x = tf.reduce_mean(x + tf.nn.conv2d(y, floats(1, 1, 48, 48) / 7, 1, "VALID"), [1, 2])
        return {"y": tf.matmul(x, floats(48, 32) / 7, name="head") + floats(32)}

    spec = tf.TensorSpec([None, None, None, 3], name="x")
    save(folder := tmp_path_factory.mktemp("network"), serving_default=(run, spec))
    return folder, lambda x: run(x)["y"].numpy()


def decibels(got, right):
    return 10 * np.log10(np.sum(right**2) / np.sum((got - right) ** 2))


@pytest.mark.parametrize("mode", ["int8", "weight-only"])
def test_quantized_network(network, mode):
    folder, right = network
    result = tensorkiln.convert(folder, to="stablehlo", quantize=mode, calibration=PICTURES)
    module = parse(result.to_bytes().decode())
    layers = [op for op in module.walk() if op.name.endswith(("convolution", "dot_general"))]
    types = {(*(str(x.element) for x in op.inputs), str(op.result.element)) for op in layers}
    assert (len(layers), types) == (4, {("i8", "i8", "i32") if mode == "int8" else ("f32",) * 3})
    assert result.report["quantization"]["weights"]["int8"] >= 27 * 48 + 48 * 48 + 48 * 32
    for x in (floats(3, 8, 8, 3), floats(1, 7, 10, 3)):
        assert decibels(run_on_xla(result.to_bytes(), x)[0], right(x)) > 30


def test_a_recipe_selects_by_function_or_layer(network, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(
        'version = 1\ndefault = "int8"\n[layers]\n"composite_dot_general*" = "float32"\n'
        '"*stem*" = "float32"\n'
    )
    result = tensorkiln.convert(network[0], to="stablehlo", recipe=recipe, calibration=PICTURES)
    left = result.report["quantization"]["left_in_float"]
    assert [each["op"] for each in left] == ["stablehlo.convolution", "stablehlo.dot_general"]


@pytest.mark.parametrize("mode", [None, "int8", "weight-only"])
def test_a_jax_program_with_a_table(tmp_path, mode):
    def run(ids):
        rows = jax.numpy.take(floats(40, 32), ids, 0, mode="clip")
        return jax.nn.gelu(rows @ floats(32, 32) / 6, approximate=False)

    ids = np.random.default_rng(0).integers(0, 40, (16, 5), np.int32)
    (path := tmp_path / "a.mlir").write_text(exported(run, ids, shapes=["b, 5"]).mlir_module())
    result = tensorkiln.convert(path, to="stablehlo-bytecode", quantize=mode, calibration=ids)
    got, right = run_on_xla(result.to_bytes(), ids)[0], np.asarray(on_xla(run, ids))
    if mode:
        assert result.report["quantization"]["weights"] == {"int8": 40 * 32 + 32 * 32}
        assert decibels(got, right) > 30
    else:
        np.testing.assert_allclose(got, right, 1e-5, 1e-6)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_jax_program_passes_through(tmp_path, is_fixed):
    def run(x):
        last, rows = jax.lax.scan(lambda h, row: (h + row, h * row), x[0], x[1:])
        thinned = jax.numpy.pad(rows, [(0, x.shape[0] // 2), (0, 0)])[::2]
        return thinned + floats(256), jax.lax.dynamic_slice_in_dim(x, last.argmax(), 2)

    x = floats(7, 256)
    (path := tmp_path / "a.mlir").write_text(exported(run, x, shapes=["b + 3, 256"]).mlir_module())
    inputs = {"x": x.shape} if is_fixed else None
    text = tensorkiln.convert(path, to="stablehlo", inputs=inputs).to_bytes()
    assert (b"?" not in text) == is_fixed and len(text) < 20_000
    for got, right in zip(run_on_xla(text, x), on_xla(run, x), strict=True):
        np.testing.assert_allclose(got, right, 1e-5, 1e-5)


def test_trained_ranges_need_no_calibration():
    def run(x):
        fake = tf.quantization.fake_quant_with_min_max_args
        weights = fake(floats(8, 4), -2, 2, narrow_range=True)
        return fake(fake(x, -3, 3) @ weights, -1, 2)

    traced = tf.function(run, input_signature=[tf.TensorSpec([5, 8])])
    text = tensorkiln.convert(traced, to="stablehlo", quantize="int8").to_bytes()
    assert b"(tensor<5x8xi8>, tensor<8x4xi8>) -> tensor<5x4xi32>" in text
    np.testing.assert_allclose(run_on_xla(text, floats(5, 8))[0], run(floats(5, 8)), atol=1e-5)


def test_the_weights_of_a_float16_file_are_quantized(tmp_path, digits):
    tensorkiln.convert(MNIST, quantize="float16").save(half := tmp_path / "half.tflite")
    result = tensorkiln.convert(half, to="stablehlo", quantize="int8", calibration=DIGITS)
    assert result.report["quantization"]["weights"].keys() == {"int8"}
    _, x, right = digits
    np.testing.assert_array_equal(run_on_xla(result.to_bytes(), x)[0].argmax(1), right.argmax(1))
