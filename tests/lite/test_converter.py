"""Each script runs under tf.lite and under ours, and must see the same model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from support.commands import DIGITS, MNIST, succeed, tensorkiln
from tensorkiln import ModelError, UsageError, lite

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).standard_normal((32, 1, 48)).astype("float32")


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    layers = [keras.Input((48,), name="x"), keras.layers.Dense(64, "relu"), keras.layers.Dense(3)]
    return keras.Sequential(layers)


def use(api, content, x):
    """What a script would see of a file: types, signatures, and real outputs."""
    interpreter = api.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = source["quantization"]
    stored = np.round(x / scale + zero) if scale else x
    interpreter.set_tensor(source["index"], stored.astype(source["dtype"]))
    interpreter.invoke()
    scale, zero = result["quantization"]
    y = (interpreter.get_tensor(result["index"]).astype(float) - zero) * (scale or 1)
    held = {d["dtype"].__name__ for d in interpreter.get_tensor_details()} & {"float16", "int8"}
    types = source["dtype"], result["dtype"], source["shape_signature"].tolist(), held
    return types, interpreter.get_signature_list(), y


def assert_alike(script, x, tolerance=1e-5, signatures=True):
    theirs, ours = (use(api, script(api).convert(), x) for api in (tf.lite, lite))
    assert ours[0] == theirs[0]
    assert ours[1] == theirs[1] or not signatures
    np.testing.assert_allclose(ours[2], theirs[2], atol=tolerance * np.abs(theirs[2]).max())


def lists():
    return ([x] for x in X)


def dicts():
    return ({"x": tf.constant(x)} for x in X)


@pytest.mark.parametrize(
    ("optimize", "ops", "types", "dataset", "io", "tolerance"),
    [
        (False, ["TFLITE_BUILTINS", "SELECT_TF_OPS"], [], None, (tf.float32, tf.float32), 1e-5),
        (True, [], [], None, (tf.float32, tf.float32), 0.03),
        (True, [], [tf.float16], None, (tf.float32, tf.float32), 1e-3),
        (True, [], [], dicts, (tf.float32, tf.float32), 0.06),
        (True, ["TFLITE_BUILTINS_INT8"], [], lists, (tf.int8, tf.int8), 0.06),
        (True, ["TFLITE_BUILTINS_INT8"], [], lists, (tf.uint8, tf.float32), 0.06),
        (True, [], [], lists, (tf.float32, tf.uint8), 0.06),
        (True, [list(lite.OpsSet)[-1].name], [], lists, (tf.int16, tf.int16), 0.03),
    ],
)
def test_a_keras_script(model, optimize, ops, types, dataset, io, tolerance):
    def script(api):
        converter = api.TFLiteConverter.from_keras_model(model)
        converter.optimizations = [api.Optimize.DEFAULT] * optimize
        converter.target_spec.supported_ops = [api.OpsSet[x] for x in ops or ["TFLITE_BUILTINS"]]
        converter.target_spec.supported_types = types
        converter.representative_dataset = dataset
        converter.inference_input_type, converter.inference_output_type = io
        return converter

    assert_alike(script, X[0], tolerance)


def test_a_saved_model_script():
    assert_alike(lambda api: api.TFLiteConverter.from_saved_model(str(MNIST)), np.load(DIGITS)[:1])


class Trained(tf.Module):
    """As quantization-aware training leaves a dense layer."""

    @tf.function(input_signature=[tf.TensorSpec((1, 48), name="x")])
    def __call__(self, x):
        rounded = tf.quantization.fake_quant_with_min_max_vars
        weights = rounded(X[:, 0].T / 5, -0.8, 0.8, narrow_range=True)
        return rounded(tf.nn.relu(rounded(x, -4.0, 4.0) @ weights + 0.1), 0.0, 12.0)


@pytest.mark.parametrize("io", [tf.float32, tf.int8, tf.uint8])
def test_a_script_for_quantization_aware_training(io):
    trained = Trained()

    def script(api):
        function = trained.__call__.get_concrete_function()
        converter = api.TFLiteConverter.from_concrete_functions([function], trained)
        converter.optimizations = [api.Optimize.DEFAULT]
        converter.inference_input_type = converter.inference_output_type = io
        return converter

    assert_alike(script, X[0], 0.01)
    layers = lite.Interpreter(model_content=script(lite).convert()).get_tensor_details()
    assert np.int32 in {tensor["dtype"] for tensor in layers}  # The bias of an integer kernel.


class Codec(tf.Module):
    def __init__(self):
        self.gain = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec((1, 48), name="x")])
    def encode(self, x):
        return {"code": x * self.gain}

    @tf.function(input_signature=[tf.TensorSpec((1, 48), name="x")])
    def decode(self, x):
        return {"plain": x / self.gain}


@pytest.mark.parametrize("names", [["encode"], ["encode", "decode"]])
def test_a_concrete_function_script(names):
    codec = Codec()
    functions = [getattr(codec, name).get_concrete_function() for name in names]
    answers = []
    for api in (tf.lite, lite):
        content = api.TFLiteConverter.from_concrete_functions(functions, codec).convert()
        interpreter = api.Interpreter(model_content=content)
        keys = interpreter.get_signature_list()
        answers.append({key: interpreter.get_signature_runner(key)(x=X[0]) for key in keys})
    np.testing.assert_equal(*answers)


@pytest.fixture
def frozen(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 48), "x")
        tf.tanh(x @ X[:, 0].T, "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return str(tmp_path / "graph.pb")


def test_a_frozen_graph_script(frozen):
    def script(api):
        converter = tf.compat.v1.lite.TFLiteConverter if api is tf.lite else api.TFLiteConverter
        return converter.from_frozen_graph(frozen, ["x"], ["y"], {"x": [1, 48]})

    assert_alike(script, X[0], signatures=False)  # TensorFlow writes none for a GraphDef.


def test_numpy_dtypes_and_tensorflows_enums_serve(model):
    converter = lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lite.RepresentativeDataset(lists)
    converter.inference_input_type = np.int8
    assert use(lite, converter.convert(), X[0])[0][:2] == (np.int8, np.float32)


def test_int8_only_refuses_an_op_that_stays_in_float():
    function = tf.function(tf.sin).get_concrete_function(tf.TensorSpec((1, 48)))
    converter = lite.TFLiteConverter.from_concrete_functions([function])
    converter.target_spec.supported_ops = [lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.representative_dataset = lists
    with pytest.raises(ModelError, match=r"tfl\.sin"):
        converter.convert()


@pytest.mark.parametrize("io", [np.float32, np.int8])
def test_int8_only_allows_float_at_a_float_end_alone(model, io):
    """The first column is ten times narrower than the others, so float would serve it better."""
    units = keras.layers.Rescaling([0.1, 1.0, 1.0])
    converter = lite.TFLiteConverter.from_keras_model(keras.Sequential([model, units]))
    converter.target_spec.supported_ops = [lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.representative_dataset = lists
    converter.inference_input_type = converter.inference_output_type = io
    tensors = lite.Interpreter(model_content=converter.convert()).get_tensor_details()
    floats = [x for x in tensors if x["dtype"] == np.float32]
    assert len(floats) > 2 if io is np.float32 else not floats


def test_only_dense_layers_lose_their_per_channel_scales():
    layers = [keras.layers.Reshape((4, 4, 3)), keras.layers.Conv2D(5, 2), keras.layers.Dense(7)]
    converter = lite.TFLiteConverter.from_keras_model(
        keras.Sequential([keras.Input((48,)), *layers])
    )
    converter.optimizations, converter.representative_dataset = [lite.Optimize.DEFAULT], lists
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    tensors = lite.Interpreter(model_content=converter.convert()).get_tensor_details()
    assert max(x["quantization_parameters"]["scales"].size for x in tensors) == 5


def test_errors_speak_of_the_converters_settings():
    converter = lite.TFLiteConverter.from_saved_model(MNIST)
    converter.inference_input_type = np.uint8
    with pytest.raises(UsageError, match=r"inference_input_type .* needs optimizations"):
        converter.convert()
    converter.target_spec.supported_ops = [lite.OpsSet.TFLITE_BUILTINS_INT8]
    with pytest.raises(UsageError, match="need a representative_dataset"):
        converter.convert()
    with pytest.raises(AttributeError, match="inspect stands in for Analyzer"):
        lite.experimental.Analyzer.analyze(model_path="model.tflite")


def test_a_setting_that_is_not_honoured_says_so():
    converter = lite.TFLiteConverter.from_saved_model(MNIST)
    converter.legalize_custom_tensor_list_ops = True
    with pytest.warns(UserWarning, match="legalize_custom_tensor_list_ops = True is not"):
        converter.convert()
    converter.inference_type = np.uint8
    with pytest.raises(UsageError, match=r"inference_type.* needs optimizations"):
        converter.convert()
    converter.default_ranges_stats = 0, 6
    with pytest.raises(UsageError, match="default_ranges_stats is not honoured"):
        converter.convert()


def v1(api):
    return tf.compat.v1.lite.TFLiteConverter if api is tf.lite else api.TFLiteConverter


@pytest.mark.parametrize(
    ("is_trained", "settings"),
    [
        (False, {"inference_type": tf.float32}),
        (False, {"inference_type": tf.int8, "representative_dataset": lists}),
        (True, {"inference_type": tf.int8, "quantized_input_stats": {"x": (-9, 30)}}),
        (True, {"inference_type": tf.uint8, "quantized_input_stats": {"x": (120, 30)}}),
    ],
)
def test_a_session_script(is_trained, settings):
    def script(api):
        rounded = tf.quantization.fake_quant_with_min_max_args if is_trained else lambda x, *_: x
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x, weights = tf.compat.v1.placeholder(tf.float32, (1, 48), "x"), tf.Variable(X[:, 0].T)
            y = rounded(x @ rounded(weights / 5, -0.8, 0.8, 8, True), -12.0, 12.0)
            session.run(weights.initializer)
            converter = v1(api).from_session(session, [x], [y])
        converter.optimizations = [api.Optimize.DEFAULT] * ("representative_dataset" in settings)
        vars(converter).update(settings)
        return converter

    theirs, ours = (script(api).convert() for api in (tf.lite, lite))
    (their_types, _, right), (our_types, _, got) = (use(lite, x, X[0]) for x in (theirs, ours))
    assert our_types[:3] == their_types[:3]
    np.testing.assert_allclose(got, right, atol=0.03 * np.abs(right).max())
    inputs = [lite.Interpreter(model_content=x).get_input_details()[0] for x in (theirs, ours)]
    assert inputs[1]["quantization"] == pytest.approx(inputs[0]["quantization"])


def test_a_jax_script():
    def script(api):
        examples = [[("x", X[0])]]
        return api.TFLiteConverter.experimental_from_jax([lambda x: x @ X[:, 0].T], examples)

    assert_alike(script, X[0], signatures=False)


def test_a_keras_file_script(model, tmp_path):
    model.save(path := tmp_path / "model.h5")
    converter = lite.TFLiteConverter.from_keras_model_file(path, input_shapes={"x": [1, 48]})
    types, _, y = use(lite, converter.convert(), X[0])
    assert types[2] == [1, 48]
    np.testing.assert_allclose(y, model(X[0]), atol=1e-5)


INT16X8 = list(lite.OpsSet)[-1].name


@pytest.mark.parametrize(("optimize", "dataset"), [(False, None), (True, None), (False, lists)])
def test_int16x8_without_calibration_keeps_float_activations(model, optimize, dataset):
    def script(api):
        converter = api.TFLiteConverter.from_keras_model(model)
        converter.optimizations = [api.Optimize.DEFAULT] * optimize
        converter.target_spec.supported_ops = [api.OpsSet[INT16X8]]
        converter.representative_dataset = dataset
        return converter

    with pytest.warns(UserWarning, match="activations stay in float"):
        assert_alike(script, X[0], 0.03)


@pytest.mark.parametrize(
    ("ops", "dataset"), [("TFLITE_BUILTINS", None), ("TFLITE_BUILTINS", lists), (INT16X8, lists)]
)
def test_per_channel_scales_can_be_turned_off(model, ops, dataset):
    converter = lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations, converter.representative_dataset = [lite.Optimize.DEFAULT], dataset
    converter.target_spec.supported_ops = [ops]
    for is_off, most in ((False, 64), (True, 1)):
        converter._experimental_disable_per_channel = is_off
        tensors = lite.Interpreter(model_content=converter.convert()).get_tensor_details()
        assert max(x["quantization_parameters"]["scales"].size for x in tensors) == most


def test_tflite_converts_flags(frozen, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    flags = ["--input_arrays=x", "--input_shapes=1,48", "--output_arrays", "y"]
    flags += [f"--graph_def_file={frozen}", f"--output_file={old}", "--enable_v1_converter"]
    succeed(*flags, "--post_training_quantize", "--strip")
    same = "--input", "x:1,48", "--output-tensor", "y", "--quantize", "dynamic", "--strip"
    succeed("convert", frozen, "-o", new, *same)
    assert old.read_bytes() == new.read_bytes()
    status, _, error = tensorkiln("convert", *flags, "--inference_type=QUANTIZED_UINT8")
    assert status == 2
    assert "--inference_type=QUANTIZED_UINT8 is not honoured" in error
