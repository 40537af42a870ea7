"""Files that the TensorFlow Model Optimization Toolkit wrote; stored/make_tfmot.py made them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from support.keras_models import each_format, edited
from tensorkiln.dialects import tf
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.keras import import_keras
from tensorkiln.runtime.litert import LiteRT

STORED = Path(__file__).with_name("stored") / "tfmot.zip"
MODELS = "quantized quantized_16x8 quantized_8x4 annotated pruned clustered nested"
FILES = [f"{name}.{suffix}" for name in MODELS.split() for suffix in ("h5", "keras")]


@pytest.fixture
def folder(tmp_path):
    with zipfile.ZipFile(STORED) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("file", [*FILES, "pruned_kernels.keras"])
def test_a_wrapped_model_gives_the_toolkits_answers(folder, file):
    recorded = np.load((folder / file).with_suffix(".npz"))
    (y,) = Evaluator(import_keras(folder / file))({"x": recorded["x"]}).values()
    np.testing.assert_allclose(y, recorded["y"], rtol=1e-5, atol=1e-5)


@each_format
def test_ranges_keep_their_bits(folder, suffix):
    module = import_keras(folder / f"quantized_16x8.{suffix}")
    found = {(op.num_bits, op.narrow_range) for op in module.walk() if isinstance(op, tf.FakeQuant)}
    assert found == {(8, True), (16, False)}


def test_trained_ranges_give_an_integer_model_without_calibration(folder):
    tensorkiln.convert(folder / "quantized.h5").save(folder / "model.tflite")
    content, recorded = (folder / "model.tflite").read_bytes(), np.load(folder / "quantized.npz")
    (y,) = LiteRT(content)({"x": recorded["x"]}).values()
    np.testing.assert_array_equal(y * 256, np.rint(y * 256))  # An int8 softmax's steps.
    np.testing.assert_allclose(y, recorded["y"], atol=0.02)


def test_a_users_quantize_config_is_refused(folder):
    def rename(config):
        config["config"]["layers"][-1]["config"]["quantize_config"]["class_name"] = "Mine"

    with pytest.raises(ModelError, match="its Mine is Python code"):
        import_keras(edited(folder / "quantized.h5", rename))
