"""Logarithms and roots of values that come near zero."""

import numpy as np
import pytest

from support.quantization import decibels, fed, float_ops, model, quantized
from support.rules import RELU, t, w
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.dialects import tfl
from tensorkiln.quantize.recipe import Recipe

BANK = np.maximum(0, 1 - np.abs(np.arange(128) - 8 * np.arange(16)[:, None]) / 8).astype("f4")


def fading(shape, gains, seed=0):
    normal = np.random.default_rng(seed).standard_normal((32, *shape))
    return fed((normal * gains).astype(np.float32))


def log_mel(x):
    return t.FullyConnected(t.Log(t.Add(t.FullyConnected(t.Abs(x), BANK), 1e-6)), w(64, 16))


def weight_types(module):
    layers = (op for op in module.walk() if isinstance(op, tfl.FullyConnected))
    return [str(tfl.stored(tfl.before_widening(op.filter))) for op in layers]


@pytest.mark.parametrize("precision", ["int8", "int16x8", "dynamic"])
def test_a_filter_bank_before_a_logarithm_keeps_float_weights(precision):
    module, gains = model("4x128", log_mel), np.geomspace(1, 1e-4, 128)
    result = quantized(module, fading((4, 128), gains), precision)
    assert weight_types(result.module) == ["f32", "i8"]
    assert decibels(module, result.module, fading((4, 128), gains, 1)) > 30
    assert any("logarithm" in reason for _, reason in result.left_in_float)


def test_a_network_before_a_logarithm_is_no_filter_bank():
    def graph(x):
        return t.Log(t.Abs(t.FullyConnected(t.FullyConnected(x, w(64, 32), None, RELU), w(32, 64))))

    result = Quantizer(model("1x32", graph)).build(Recipe("dynamic")).module
    assert weight_types(result) == ["i8", "i8"]


def test_a_logarithm_deep_in_a_network_gets_float_weights_where_dynamic_ones_ruin_it():
    def graph(x):
        x = t.Mul(
            t.Logistic(t.FullyConnected(x, w(128, 8))), np.geomspace(1, 1e-4, 128, dtype="f4")
        )
        return log_mel(x)

    module = model("4x8", graph)
    result = quantized(module, fading((4, 8), 1)).module
    assert decibels(module, result, fading((4, 8), 1, 1)) > 30


def rms_norm(x, epsilon):
    x = t.FullyConnected(x, w(16, 12))
    scale = t.Rsqrt(t.Add(t.Mean(t.Mul(x, x), [1], True), epsilon))
    return t.FullyConnected(t.Mul(x, scale), w(8, 16))


def log_energy(x, epsilon):
    x = t.FullyConnected(x, w(16, 12), None, RELU)
    return t.FullyConnected(t.Log(t.Add(t.Sum(t.Mul(x, x), [1], True), epsilon)), w(8, 1))


@pytest.mark.parametrize("graph", [rms_norm, log_energy])
@pytest.mark.parametrize("epsilon, is_float", [(1e-6, True), (50.0, False)])
def test_int16_leaves_only_operands_near_zero_in_float(graph, epsilon, is_float):
    module, gains = model("10x12", lambda x: graph(x, epsilon)), np.geomspace(1, 0.005, 10)[:, None]
    result = quantized(module, fading((10, 12), gains), "int16x8").module
    assert decibels(module, result, fading((10, 12), gains, 1)) > 30
    assert bool({"tfl.log", "tfl.rsqrt"} & set(float_ops(result))) == is_float
    assert "tfl.fully_connected" not in float_ops(result)
