"""Inputs and outputs come in TensorFlow's order. Each is told by its width."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tensorkiln import TensorkilnWarning, lite

pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS, OUTPUTS = ("tokens", "Mask", "image_features"), ("scores", "boxes", "count")


def by_position(content):
    """The widths of the inputs, and the outputs when input n is filled with n."""
    interpreter = lite.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    for place, x in enumerate(inputs := interpreter.get_input_details(), 1):
        interpreter.set_tensor(x["index"], np.full(x["shape"], place, np.float32))
    interpreter.invoke()
    outputs = [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]
    return [x["shape"][-1] for x in inputs], outputs


def assert_same_order(script):
    theirs, ours = (by_position(script(api.TFLiteConverter).convert()) for api in (tf.lite, lite))
    assert ours[0] == theirs[0]
    for got, right in zip(ours[1], theirs[1], strict=True):
        np.testing.assert_allclose(got, right, atol=1e-5, strict=True)


def three_way(package, inputs=INPUTS, outputs=OUTPUTS):
    xs = [package.Input((width,), name=name) for width, name in enumerate(inputs, 1)]
    ys = [package.layers.Dense(x.shape[1] + 3, name=name)(x) for x, name in zip(xs, outputs)]
    return package.Model(xs, ys)


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_named_keras_inputs_have_a_stable_order(package):
    model = three_way(package)
    with warnings.catch_warnings(action="error", category=TensorkilnWarning):
        assert_same_order(lambda converter: converter.from_keras_model(model))


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_unnamed_ones_draw_a_warning_too(package):
    model = three_way(package, [None] * 3, [None] * 3)
    with pytest.warns(TensorkilnWarning, match=r"This file takes \(input.*\) and gives"):
        assert_same_order(lambda converter: converter.from_keras_model(model))


class Functions(tf.Module):
    def __init__(self):
        self.gain = tf.Variable(3.0)

    @tf.function(input_signature=[tf.TensorSpec((1, n), name=x) for n, x in enumerate(INPUTS, 1)])
    def predict(self, *xs):
        return {name: x * self.gain for name, x in zip(OUTPUTS, xs)}

    @tf.function(input_signature=[tf.TensorSpec((1, width)) for width in (4, 5, 6)])
    def embed(self, z, a, m):
        return z * self.gain, a + 1, m + 2


@pytest.mark.parametrize(
    ("names", "has_owner"), [("embed", False), ("embed", True), ("predict embed", True)]
)
def test_concrete_functions(names, has_owner):
    owner = Functions()
    functions = [getattr(owner, name).get_concrete_function() for name in names.split()]
    assert_same_order(lambda x: x.from_concrete_functions(functions, owner if has_owner else None))


@pytest.mark.parametrize("other", ["embed", "unused"])
def test_a_saved_model(tmp_path, other):
    owner = Functions()
    tf.saved_model.save(owner, tmp_path, {"serving_default": owner.predict, other: owner.embed})
    assert_same_order(lambda converter: converter.from_saved_model(str(tmp_path)))


def test_a_list_in_a_representative_dataset_is_in_the_files_order():
    converter = lite.TFLiteConverter.from_keras_model(three_way(keras))
    widths, _ = by_position(converter.convert())
    assert widths != [1, 2, 3]
    converter.optimizations, converter.inference_input_type = [lite.Optimize.DEFAULT], np.int8
    converter.representative_dataset = lambda: (
        [np.random.uniform(0, width, (1, width)) for width in widths] for _ in range(64)
    )
    inputs = lite.Interpreter(model_content=converter.convert()).get_input_details()
    assert [255 * x["quantization"][0] for x in inputs] == pytest.approx(widths, rel=0.1)


def test_a_keras_file_keeps_its_own_order_or_takes_the_given_one(tmp_path):
    three_way(keras).save(path := tmp_path / "model.keras")
    with pytest.warns(TensorkilnWarning, match=r"takes \(tokens, Mask, image_features\)"):
        content = lite.TFLiteConverter.from_keras_model_file(path).convert()
    assert by_position(content)[0] == [1, 2, 3]
    converter = lite.TFLiteConverter.from_keras_model_file(path, INPUTS[::-1], None, OUTPUTS[::-1])
    widths, outputs = by_position(converter.convert())
    assert (widths, [y.size for y in outputs]) == ([3, 2, 1], [6, 5, 4])


def test_jax_keeps_the_given_order_and_names_even_of_unused_inputs():
    examples = [(name, np.ones((1, n), np.float32)) for n, name in enumerate(INPUTS, 1)]
    converter = lite.TFLiteConverter.experimental_from_jax([lambda a, _, c: (c, -a)], [examples])
    inputs = lite.Interpreter(model_content=(content := converter.convert())).get_input_details()
    assert tuple(x["name"] for x in inputs) == INPUTS
    assert [y.tolist() for y in by_position(content)[1]] == [[[3, 3, 3]], [[-1]]]
