"""Holds the import of Keras models against Keras itself, many small cases to one model."""

import json
import warnings
import zlib

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support.oracle import assert_close, converted
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.keras import import_keras
from tensorkiln.ir import verify
from tensorkiln.runtime.litert import LiteRT

KERAS = {2: tf_keras, 3: keras}
BATCH, DYNAMIC = 2, 5  # The sizes that dynamic dimensions get.

# The inputs that a case may use: a sample's shape, and its type.
INPUTS = {
    "vector": ((4,), "float32"),
    "other_vector": ((4,), "float32"),
    "steps": ((5, 4), "float32"),
    "other_steps": ((5, 4), "float32"),
    "few_steps": ((3, 4), "float32"),
    "open_steps": ((None, 4), "float32"),
    "image": ((6, 7, 4), "float32"),
    "open_image": ((None, None, 4), "float32"),
    "rgb": ((8, 6, 3), "float32"),
    "pixels": ((6, 7, 3), "uint8"),
    "volume": ((4, 5, 6, 2), "float32"),
    "video": ((2, 3, 4, 3, 2), "float32"),
    "wave": ((80,), "float32"),
    "token": ((1,), "int32"),
    "tokens": ((5,), "int32"),
    "other_tokens": ((5,), "int32"),
    "open_tokens": ((None,), "int64"),
    "float_tokens": ((5,), "float32"),
    "words": ((3,), "string"),
    "allowed": ((5, 5), "bool"),
}

each_version = pytest.mark.parametrize("version", KERAS)
each_format = pytest.mark.parametrize("suffix", ["keras", "h5"])


class NotInThisVersion(Exception):
    pass


class Toolkit:
    """What a case builds with: `t.Dense(3)(t.vector)`."""

    def __init__(self, version):
        self.version, self.keras, self.inputs = version, KERAS[version], {}

    def __getattr__(self, name):
        if name in INPUTS:
            shape, dtype = INPUTS[name]
            if name not in self.inputs:
                self.inputs[name] = self.keras.Input(shape, dtype=dtype, name=name)
            return self.inputs[name]
        for module in (self.keras.layers, getattr(self.keras.layers, "experimental", None)):
            if hasattr(module, name):
                return getattr(module, name)
        assert hasattr(KERAS[5 - self.version].layers, name) or name == "RandomFourierFeatures"
        raise NotInThisVersion

    def only(self, version):
        if version != self.version:
            raise NotInThisVersion
        return self

    def embedded(self, tokens="tokens"):
        """[batch, 5, 4], with a mask."""
        return self.Embedding(4, 4, mask_zero=True)(getattr(self, tokens))


def sample_for(name, batch=BATCH):
    shape, dtype = INPUTS[name]
    shape = [batch, *(size or DYNAMIC for size in shape)]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if "token" in name:
        tokens = random.integers(0, 4, shape)
        tokens[0, 0], tokens[-1, 0], tokens[-1, -1] = 0, 2, 0
        return tokens.astype(dtype)
    if dtype == "string":
        return random.choice(np.array([b"a", b"bb", "é".encode(), b"", b"new"], object), shape)
    if dtype == "uint8":
        return random.integers(0, 256, shape, dtype)
    normal = random.standard_normal(shape) * 2
    return normal > -1 if dtype == "bool" else normal.astype(dtype)


def randomize(model):
    """Weights that start as zeros or ones would hide a mix-up among them."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        if "float" in str(getattr(weight, "dtype", "")) and None not in tuple(weight.shape):
            value = random.uniform(-0.6, 0.6, weight.shape)
            weight.assign(abs(value) + 0.5 if "variance" in weight.name else value)
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def saved(model, path):
    with warnings.catch_warnings(action="ignore"):
        model.save(path)
    return path


def edited(path, change, version=None):
    """Applies `change` to the configuration in an .h5 file."""
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config)
        file.attrs["model_config"] = json.dumps(config)
        file.attrs["keras_version"] = version or file.attrs["keras_version"]
    return path


def engines(module):
    verify(module)
    file = export_tflite(converted(module)).to_bytes()
    return {"the evaluator": Evaluator(module), "LiteRT": LiteRT(file)}


def model_of(cases, version):
    """One model with the outputs of all cases, named by line; its inputs; and Keras's answers."""
    toolkit, outputs = Toolkit(version), {}
    for case in cases:
        used = dict(toolkit.inputs)
        try:
            results = tf.nest.flatten(case(toolkit))
        except NotInThisVersion:
            toolkit.inputs = used
            continue
        line = case.__code__.co_firstlineno
        outputs |= {f"line_{line}_{len(outputs) + n}": y for n, y in enumerate(results)}
    assert outputs, "this version of Keras has none of these"
    model = randomize(toolkit.keras.Model(toolkit.inputs, outputs))
    inputs = {name: sample_for(name) for name in toolkit.inputs}
    answers = model({name: tf.constant(x) for name, x in inputs.items()}, training=False)
    return model, inputs, {name: np.asarray(y) for name, y in answers.items()}


def check_cases(cases, version, folder, suffixes=("keras", "h5"), tolerance=2e-5):
    """Each file's import must agree with Keras; the first is also converted and run on LiteRT."""
    with warnings.catch_warnings(action="ignore"):
        model, inputs, answers = model_of(cases, version)
    for suffix in suffixes:
        module = import_keras(saved(model, folder / f"model.{suffix}"))
        running = engines(module) if suffix == suffixes[0] else {"the evaluator": Evaluator(module)}
        for engine, run in running.items():
            outputs = run(inputs)
            for name, right in answers.items():
                scale = np.abs(right).max(initial=1) if right.dtype.kind == "f" else 0
                what = f"{name} from .{suffix} on {engine}"
                assert_close(outputs[name], right, what, tolerance, tolerance * scale)
