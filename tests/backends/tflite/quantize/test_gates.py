"""Small swish networks with uneven channels, scored on samples that calibration never saw."""

import numpy as np
import pytest

from support.quantization import calibrated, decibels, float_ops, model, normal_samples
from support.rules import SAME, t, w
from tensorkiln.backends.tflite.quantize.refinements import Refinements
from tensorkiln.dialects import tfl
from tensorkiln.ir import I8
from tensorkiln.quantize.recipe import Recipe

GAINS = np.float32([60, *[1] * 15])
NONE = tfl.Activation.NONE


def silu(x):
    return t.Mul(x, t.Logistic(x))


def hard_swish(x):
    return t.HardSwish(x)


def inverted_bottleneck(activation):
    """It expands, filters, squeezes and excites, and projects. One channel is an outlier."""

    def graph(x):
        x = activation(t.Conv2D(x, w(16, 1, 1, 4) * GAINS[:, None, None, None] / 2, w(16)))
        x = activation(t.DepthwiseConv2D(x, w(1, 3, 3, 16) / 3, w(16), NONE, SAME))
        gate = t.Logistic(t.Conv2D(t.Mean(x, [1, 2], True), w(16, 1, 1, 16) / GAINS / 4, w(16)))
        return t.Conv2D(t.Mul(x, gate), w(8, 1, 1, 16) / GAINS, w(8))

    return model("1x8x8x4", graph)


def scored(module, quantizer):
    result = quantizer.build(Recipe("int8")).module
    return result, decibels(module, result, normal_samples(module, seed=1))


def has_hard_swish(module):
    return any(isinstance(op, tfl.HardSwish) for op in module.walk())


@pytest.mark.parametrize("activation", [silu, hard_swish])
def test_channels_are_equalized_across_the_activation(activation):
    module = inverted_bottleneck(activation)
    quantizer = calibrated(module, normal_samples(module, 32), io_type=I8)
    result, kept = scored(module, quantizer)
    assert not float_ops(result) and not has_hard_swish(result)
    rewritten = quantizer._variant(quantizer.chosen).module
    assert decibels(module, rewritten, normal_samples(module, seed=1)) > 90
    quantizer.chosen = Refinements(clip=True, fit_weights=True)
    assert kept > max(scored(module, quantizer)[1] + 6, 22)


def test_a_device_keeps_its_own_hard_swish():
    module = inverted_bottleneck(hard_swish)
    quantizer = calibrated(module, normal_samples(module), on_xnnpack=False)
    assert has_hard_swish(quantizer.build(Recipe("int8")).module)


def test_even_channels_get_no_extra_ops():
    module = model(
        "1x8x8x4",
        lambda x: t.Conv2D(
            silu(t.Conv2D(x, np.eye(4, dtype="f4")[:, None, None])),
            w(8, 1, 1, 4),
        ),
    )
    result, _ = scored(module, calibrated(module, normal_samples(module, 32)))
    assert not any(isinstance(op, tfl.DepthwiseConv2D) for op in result.walk())


def test_a_gate_takes_no_gain():
    def graph(x):
        gate = t.Conv2D(x, w(16, 1, 1, 4), w(16), tfl.Activation.RELU6)
        y = t.Conv2D(x, w(16, 1, 1, 4) * GAINS[:, None, None, None])
        return [t.Conv2D(each, w(8, 1, 1, 16)) for each in (t.Mul(gate, y), gate)]

    module = model("1x4x4x4", graph)
    rewritten = (
        calibrated(module, normal_samples(module))._variant(Refinements(equalize=True)).module
    )
    assert decibels(module, rewritten, normal_samples(module, seed=1)) > 90
