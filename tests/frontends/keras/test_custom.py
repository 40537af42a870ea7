"""Layers that we do not know are named in one error, and may be defined by composites."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from support.keras_models import (
    Toolkit,
    each_format,
    each_version,
    engines,
    randomize,
    sample_for,
    saved,
)
from tensorkiln.dialects import builder as b
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.keras import import_keras
from tensorkiln.transforms.composites.plugins import composite, plugins_loaded


def with_custom_layers(version):
    t = Toolkit(version)

    class Shift(t.keras.layers.Layer):
        def __init__(self, times, **options):
            super().__init__(**options)
            self.times = times

        def build(self, shape):
            self.offset = self.add_weight(name="offset", shape=shape[-1:])

        def call(self, x):
            return x + self.times * self.offset

        def get_config(self):
            return super().get_config() | {"times": self.times}

    inner = t.keras.Sequential([t.Dense(4), Shift(3, name="inner_shift"), t.Dense(3)])
    y = t.Lambda(lambda x: x * 2, name="double")(inner(Shift(2, name="outer_shift")(t.vector)))
    return randomize(t.keras.Model(t.vector, t.Dense(2, name="y")(y)))


@each_version
@each_format
def test_all_are_named_at_once(version, suffix, tmp_path):
    path = saved(with_custom_layers(version), tmp_path / f"model.{suffix}")
    with pytest.raises(ModelError) as raised:
        import_keras(path)
    _, shifts, lambdas, way_out = str(raised.value).splitlines()
    assert (shifts, lambdas) == ("  Shift: 'outer_shift', 'inner_shift'", "  Lambda: 'double'")
    assert "SavedModel" in way_out
    assert "@composite" in way_out


@each_version
@each_format
def test_composites_stand_in(version, suffix, tmp_path):
    model = with_custom_layers(version)
    with plugins_loaded([]):
        composite("Shift")(lambda x, offset, *, times: x + times * offset)
        composite("double")(lambda x: x * 2)
        module = import_keras(saved(model, tmp_path / f"model.{suffix}"))
    for run in engines(module).values():
        got = run({"vector": sample_for("vector")})["y"]
        np.testing.assert_allclose(got, model(sample_for("vector")), atol=1e-5)


def refusal(model, folder):
    with pytest.raises(ModelError) as raised:
        import_keras(saved(model, folder / "model.keras"))
    return str(raised.value)


def test_a_composite_is_not_given_a_masked_input(tmp_path):
    class Double(keras.layers.Layer):
        def call(self, x, mask=None):
            return x * 2

    t = Toolkit(3)
    model = keras.Model(t.tokens, Double()(t.embedded()))
    with plugins_loaded([]):
        composite("Double")(lambda x: x * 2)
        assert "its input has a mask" in refusal(model, tmp_path)


@each_version
def test_a_users_activation_is_not_taken_for_its_namesake(version, tmp_path):
    def hard_swish(x):
        return x * tf.clip_by_value(0.2 * x + 0.5, 0, 1)

    t = Toolkit(version)
    model = t.keras.Model(t.vector, t.Activation(hard_swish, name="y")(t.vector))
    path = saved(model, tmp_path / ("model.h5" if version == 2 else "model.keras"))
    with pytest.raises(ModelError, match="'hard_swish' is a custom function"):
        import_keras(path)
    with plugins_loaded([]):
        composite("hard_swish")(lambda x: x * b.clip(0.2 * x + 0.5, 0, 1))
        got = Evaluator(import_keras(path))({"vector": sample_for("vector")})["y"]
    np.testing.assert_allclose(got, model(sample_for("vector")), atol=1e-6)


def test_a_users_class_is_not_taken_for_its_namesake(tmp_path):
    class ReLU(keras.layers.ReLU):
        def call(self, x):
            return -x

    assert "ReLU: 'mine'" in refusal(
        keras.Sequential([keras.Input((2,)), ReLU(name="mine")]), tmp_path
    )


def test_a_subclassed_model_is_refused(tmp_path):
    class Net(keras.Model):
        def call(self, x):
            return x

    assert "it is a Net, whose computation is Python code" in refusal(Net(), tmp_path)


def test_functions_that_we_lack_are_listed(tmp_path):
    t = Toolkit(2)
    model = t.keras.Model(t.steps, [tf.linalg.pinv(t.steps), tf.compat.v1.where(t.steps > 0)])
    message = refusal(model, tmp_path)
    assert "tf.linalg.pinv: " in message
    assert "tf.compat.v1.where: " in message


@pytest.mark.parametrize(
    ("version", "function", "message"),
    [
        (2, lambda x: tf.einsum("bhwc->bc", x), "Keras 2 saves without its operands"),
        (2, lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 3], [1, 1, 1, 3], "VALID"), "the channels"),
        (3, lambda x: keras.ops.einsum("bhwc", x / 2), "order its result differently"),
        (3, lambda x: x[:, 0, :3] @ x[:, 1, :3], "matmuls of uint8"),
    ],
)
def test_uses_of_functions_that_are_refused(version, function, message, tmp_path):
    t = Toolkit(version)
    assert message in refusal(t.keras.Model(t.pixels, function(t.pixels)), tmp_path)


@each_version
def test_a_layer_that_is_held_in_training_is_refused(version, tmp_path):
    t = Toolkit(version)
    model = t.keras.Model(t.vector, t.Dropout(0.5, name="noise")(t.vector, training=True))
    assert "'noise' (Dropout): it is called with training=True" in refusal(model, tmp_path)
