"""Whole models, from the exported file through the public API."""

import itertools
from collections import Counter

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import tensorkiln
from support.jax_programs import exported, floats, on_xla
from support.mlir import op_names
from tensorkiln.dialects.func import signatures
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.runtime.litert import LiteRT

VOCABULARY, LENGTH, WIDTH, HEADS = 50, 8, 32, 4


def _weights():
    """Each call gives new ones, scaled by their fan-in."""
    seeds = itertools.count()
    return lambda *shape, fan_in=1: floats(*shape, seed=next(seeds)) / np.float32(fan_in**0.5)


def resnet18(image):
    """As PyTorch lays it out and pads it, at an eighth of its width."""
    new = _weights()

    def layer(x, filters, size, stride=1):
        kernel = new(filters, x.shape[1], size, size, fan_in=x.shape[1] * size * size)
        x = lax.conv_general_dilated(x, kernel, (stride,) * 2, [(size // 2,) * 2] * 2)
        mean, variance, scale, offset = new(4, filters, 1, 1, fan_in=100)
        return (x - mean) * lax.rsqrt(1 + variance) * (1 + scale) + offset

    x = nn.relu(layer(image, 8, 7, 2))
    padding = [(0, 0), (0, 0), (1, 1), (1, 1)]
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding)
    for filters in (8, 8, 16, 16, 32, 32, 64, 64):
        stride = filters // x.shape[1]
        residual = layer(nn.relu(layer(x, filters, 3, stride)), filters, 3)
        x = nn.relu(residual + (x if stride == 1 else layer(x, filters, 1, stride)))
    return x.mean((2, 3)) @ new(64, 10, fan_in=64) + new(10)


def decoder(tokens):
    """GPT-2 with two blocks."""
    new, (batch, length) = _weights(), tokens.shape

    def dense(x, units):
        return x @ new(x.shape[-1], units, fan_in=x.shape[-1]) + new(units, fan_in=100)

    def norm(x):
        return nn.standardize(x) * (1 + new(WIDTH, fan_in=100)) + new(WIDTH, fan_in=100)

    table = jnp.asarray(new(VOCABULARY, WIDTH))
    x = table[tokens] + jnp.asarray(new(LENGTH, WIDTH))[:length]
    for _ in range(2):
        parts = jnp.split(dense(norm(x), 3 * WIDTH), 3, -1)
        query, key, value = (part.reshape(batch, length, HEADS, -1) for part in parts)
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(WIDTH / HEADS)
        scores = jnp.where(jnp.tri(length, dtype=bool), scores, jnp.finfo("float32").min)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", nn.softmax(scores), value)
        x += dense(mixed.reshape(x.shape), WIDTH)
        x += dense(nn.gelu(dense(norm(x), 4 * WIDTH)), WIDTH)
    return norm(x) @ table.T


class Subject:
    """A model, exported with a dynamic batch, and XLA's answers on held-out samples."""

    def __init__(self, function, samples, folder):
        self.calibration, self.inputs = samples[4:], samples[:4]
        self.expected = np.asarray(on_xla(function, self.inputs))
        self.path = folder / "model.mlir"
        self.path.write_text(exported(function, self.inputs, shapes=["b, ..."]).mlir_module())

    def converted(self, **options):
        """The file's signal-to-noise ratio in dB, and its module."""
        file = tensorkiln.convert(self.path, **options).to_bytes()
        module = import_tflite_bytes(file)
        (name,) = signatures(module)[0].inputs
        (got,) = LiteRT(file)({name: self.inputs}).values()
        noise = np.square(got - self.expected).sum() / np.square(self.expected).sum()
        return -10 * np.log10(noise), module


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return Subject(resnet18, floats(20, 3, 64, 64), tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    tokens = np.random.default_rng(0).integers(0, VOCABULARY, (36, LENGTH), np.int32)
    return Subject(decoder, tokens, tmp_path_factory.mktemp("gpt"))


def counts(module):
    return Counter(name.removeprefix("tfl.") for name in op_names(module))


def test_the_resnet_is_its_layers_and_one_transpose(resnet):
    decibels, module = resnet.converted()
    assert decibels > 100
    found = counts(module)
    found.pop("pad")
    layers = {"conv_2d": 20, "add": 8, "max_pool_2d": 1, "mean": 1, "fully_connected": 1}
    assert found == {"transpose": 1, **layers}


def test_the_decoder_has_its_layers_and_no_shape_arithmetic(gpt):
    decibels, module = gpt.converted()
    assert decibels > 100
    found = counts(module)
    layers = {"gather": 1, "fully_connected": 9, "batch_matmul": 4, "softmax": 2, "gelu": 2}
    assert {name: found[name] for name in layers} == layers
    assert not found.keys() & {"shape", "broadcast_to", "exp", "sum"}


@pytest.mark.parametrize(("mode", "least_decibels"), [("int8", 20), ("dynamic", 30)])
@pytest.mark.parametrize("name", ["resnet", "gpt"])
def test_quantized(name, mode, least_decibels, request):
    subject = request.getfixturevalue(name)
    calibration = subject.calibration if mode == "int8" else None
    decibels, module = subject.converted(quantize=mode, calibration=calibration)
    assert decibels > least_decibels
    layers = [op for op in module.walk() if op.name in ("tfl.conv_2d", "tfl.fully_connected")]
    large = [op for op in layers if op.filter.tensor.size > 1024]
    assert large
    assert all(op.filter.dtype == np.int8 for op in large)
    if mode == "int8":
        assert all(op.result.dtype == np.int8 for op in layers)
    if name == "resnet":
        assert counts(module)["transpose"] == 1
