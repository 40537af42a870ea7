"""Files of earlier releases of Keras, made by editing today's into what those releases write."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support.keras_models import Toolkit, edited, engines, randomize, sample_for, saved
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.keras import import_keras
from tensorkiln.frontends.live import import_live


def as_saved_by(version, model, folder, change=lambda layer: None):
    """Writes a .keras file that claims `version`, with `change` applied to each layer's entry."""
    with zipfile.ZipFile(saved(model, folder / "new.keras")) as new:
        config, weights = json.loads(new.read("config.json")), new.read("model.weights.h5")
    for layer in config["config"]["layers"]:
        change(layer)
    with zipfile.ZipFile(folder / "old.keras", "w") as old:
        old.writestr("config.json", json.dumps(config))
        old.writestr("metadata.json", json.dumps({"keras_version": version}))
        old.writestr("model.weights.h5", weights)
    return folder / "old.keras"


def assert_gives(path, name, right):
    for run in engines(import_keras(path)).values():
        (got,) = run({name: sample_for(name)}).values()
        np.testing.assert_allclose(got, right, atol=1e-5)


def record_training(layer):
    for node in layer["inbound_nodes"]:
        node["kwargs"]["training"] = True


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.Resizing(4, 9),
        lambda t: t.CenterCrop(3, 4),
        lambda t: t.AutoContrast((-1, 1)),
        lambda t: t.Solarization(),
        lambda t: t.Pipeline([t.Rescaling(2.0), t.RandomFlip()]),
    ],
)
def test_image_layers_with_their_default_of_training_recorded(make, tmp_path):
    t = Toolkit(3)
    model = keras.Model(t.rgb, make(t)(t.rgb))
    path = as_saved_by("3.10.0", model, tmp_path, record_training)
    assert_gives(path, "rgb", model(sample_for("rgb"), training=False))


def test_threshold_under_its_earlier_names(tmp_path):
    def rename(layer):
        if "threshold" in (config := layer["config"]):
            config["threshold_value"] = config.pop("threshold")
            config["value"] = config.pop("default_value")

    t = Toolkit(3)
    model = keras.Model(t.vector, keras.ops.threshold(t.vector, 0.5, 2.0))
    path = as_saved_by("3.10.0", model, tmp_path, rename)
    assert_gives(path, "vector", model(sample_for("vector")))


@pytest.mark.parametrize("is_layer", [False, True])
def test_sparsemax_before_3_16(is_layer, tmp_path):
    x = keras.Input((3,), name="x")
    y = keras.layers.Activation("sparsemax")(x) if is_layer else keras.ops.sparsemax(x)
    for run in engines(import_keras(as_saved_by("3.15.0", keras.Model(x, y), tmp_path))).values():
        (got,) = run({"x": np.float32([[0.5, 0.25, -2]])}).values()
        np.testing.assert_allclose(got, [[0.375, 0.125, 0]])  # 3.16 gives 0.625 and 0.375.


@pytest.mark.parametrize(
    ("version", "tensorflow", "half_pixel_centers"),
    [
        ("2.2.4", None, False),
        ("2.3.1", None, False),
        ("2.2.4-tf", (1, 14), False),
        ("2.2.4-tf", (1, 15), True),
        ("2.2.4-tf", (2, 0), True),
        ("2.3.0-tf", None, True),
        ("2.4.0", None, True),
    ],
)
def test_bilinear_upsampling(version, tensorflow, half_pixel_centers, tmp_path):
    def age(model):
        first, convolution, _ = (layer["config"] for layer in model["config"]["layers"])
        if tensorflow in ((1, 14), (2, 0)):
            del first["ragged"]
        convolution["bias_initializer"] = {"class_name": "Zeros", "config": {}}
        if tensorflow in ((1, 14), (1, 15)):
            convolution["bias_initializer"]["config"]["dtype"] = "float32"

    t = Toolkit(2)
    convolution, upsampling = t.Conv2D(2, 1), t.UpSampling2D((2, 3), interpolation="bilinear")
    model = randomize(tf_keras.Model(t.rgb, upsampling(convolution(t.rgb))))
    small = convolution(sample_for("rgb"))
    right = tf.compat.v1.image.resize_bilinear(small, (16, 18), False, None, half_pixel_centers)
    assert_gives(edited(saved(model, tmp_path / "model.h5"), age, version), "rgb", right)


@pytest.mark.parametrize("is_sequential", [False, True])
def test_output_padding_that_was_not_saved(is_sequential, tmp_path):
    t = Toolkit(3)
    transposed, last = t.Conv2DTranspose(2, 3, 2, output_padding=(1, 0)), t.ReLU()
    if is_sequential:
        last = t.Conv2D(2, 1)
        model = keras.Sequential([t.rgb, transposed, last])
    else:
        model = keras.Model(t.rgb, last(transposed(t.rgb)))
    randomize(model)
    path = as_saved_by("3.10.0", model, tmp_path, lambda x: x["config"].pop("output_padding", 0))
    assert_gives(path, "rgb", model(sample_for("rgb")))


def test_a_live_activation_keeps_the_meaning_that_its_saved_name_loses(monkeypatch):
    monkeypatch.setattr(keras.activations, "serialize", lambda function: function.__name__)
    t = Toolkit(3)
    model = randomize(keras.Model(t.vector, t.Dense(8, keras.ops.gelu)(t.vector)))
    (got,) = Evaluator(import_live(model))({"vector": sample_for("vector")}).values()
    np.testing.assert_allclose(got, model(sample_for("vector")), atol=1e-6)
