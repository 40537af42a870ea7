"""Structures that ruin plain min/max quantization."""

import numpy as np
import pytest

from support.quantization import decibels, float_ops, model, normal_samples, quantized
from support.rules import t, w
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.dialects import tfl
from tensorkiln.ir import I8, Quantized
from tensorkiln.quantize.recipe import Recipe

CAUSAL = np.triu(np.ones((6, 6), np.float32), 1)
METHODS = pytest.mark.parametrize("method", ["fitted", "min-max", "histogram-percentile"])


def masked_samples(module, masked, kept):
    samples = normal_samples(module, 24)
    for place, sample in enumerate(samples):
        is_kept = np.arange(6) <= place % 6
        sample["input_1"] = np.where(is_kept, kept, masked).astype(np.float32)[None]
    return samples


@METHODS
@pytest.mark.parametrize(
    "logits, masked, kept",
    [
        (lambda x, m: t.Add(x, t.Mul(t.Sub(1.0, m), -1e9)), 0, 1),
        (lambda x, m: t.Sub(x, t.Mul(m, 1e4)), 1, 0),
        (lambda x, m: t.Add(x, m), -1e9, 0),
        (lambda x, m: t.Add(x, t.Reshape(t.Mul(m, np.finfo("f4").min), [1, 1, 6])), 1, 0),
        (lambda x, m: t.Add(x, np.where(CAUSAL, -np.inf, 0).astype("f4")), 0, 1),
        (lambda x, m: t.SelectV2(t.Greater(m, 0.5), x, -1e9), 0, 1),
        (lambda x, m: t.SelectV2(t.Greater(m, 0.5), x, t.Sub(x, 1e9)), 0, 1),
        (lambda x, m: t.Mul(t.Add(t.Mul(x, 8.0), m), 0.125), -1e9, 0),
        (lambda x, m: t.Add(t.Add(x, CAUSAL * -1e9), m), -1e9, 0),
    ],
)
def test_a_mask_before_a_softmax(logits, masked, kept, method):
    module = model("6x6 1x6", lambda x, m: t.Softmax(logits(x, m)))
    samples = masked_samples(module, masked, kept)
    result = quantized(module, samples, method=method).module
    assert not float_ops(result)
    assert decibels(module, result, samples) > 30


def test_a_mask_that_many_layers_share():
    def graph(x, keep):
        mask = t.Mul(t.Sub(1.0, keep), -1e9)
        return [t.Softmax(t.Add(t.Mul(x, gain), mask)) for gain in (4.0, 0.5)]

    module = model("6x6 1x6", graph)
    samples = masked_samples(module, 0, 1)
    assert decibels(module, quantized(module, samples).module, samples) > 25


def test_a_huge_constant_elsewhere_is_no_mask():
    module = model("6x6", lambda x: t.Add(x, CAUSAL * -1e9))
    samples = normal_samples(module)
    assert decibels(module, quantized(module, samples).module, samples) > 40


def boxes_and_scores(x):
    boxes = t.Mul(t.Logistic(t.FullyConnected(x, w(4, 8))), 640.0)
    return t.Concatenation([boxes, t.Logistic(t.FullyConnected(x, w(3, 8)))], -1)


@METHODS
@pytest.mark.parametrize(
    "tail, left",
    [
        (lambda y: y, "concatenation"),
        (
            lambda y: t.Reshape(t.Concatenation([y, y], 0), [1, 8, 7]),
            "concatenation concatenation reshape",
        ),
        (lambda y: t.Mul(y, np.float32([1 / 640] * 4 + [1] * 3)), "concatenation mul"),
        (lambda y: t.Tanh(t.Slice(y, [0, 4], [4, 3])), "concatenation slice"),
        (lambda y: t.FullyConnected(y, w(5, 7) * np.float32([1 / 640] * 4 + [1] * 3)), ""),
    ],
)
def test_scores_concatenated_to_boxes(tail, left, method):
    module = model("4x8", lambda x: tail(boxes_and_scores(x)))
    samples = normal_samples(module)
    result = quantized(module, samples, method=method).module
    assert float_ops(result) == [f"tfl.{name}" for name in left.split()]
    assert decibels(module, result, samples, np.s_[..., -3:]) > 28


def test_like_ranges_and_integer_outputs_are_concatenated_in_integers():
    like = model("4x8", lambda x: t.Concatenation([t.Tanh(x), x], -1))
    assert not float_ops(quantized(like, normal_samples(like)).module)
    unlike = model("4x8", boxes_and_scores)
    assert not float_ops(quantized(unlike, normal_samples(unlike), io_type=I8).module)


@METHODS
@pytest.mark.parametrize("precision", ["int8", "int16x8", "int4", "int8-per-tensor"])
def test_a_dead_channel_keeps_its_large_bias(precision, method):
    filter = w(4, 3, 3, 2) * np.float32([1, 1, 1, 1e-12])[:, None, None, None]
    module = model("1x6x6x2", lambda x: t.Conv2D(x, filter, np.float32([0, 0, 0, 2.5])))
    samples = normal_samples(module)
    result = quantized(module, samples, precision, method).module
    assert decibels(module, result, samples, np.s_[..., 3]) > 35


@pytest.mark.parametrize("io_type", [None, I8])
@pytest.mark.parametrize("gain, left", [(0.5, ["tfl.softmax"]), (6.0, [])])
def test_a_softmax_too_flat_for_its_fixed_scale(gain, left, io_type):
    module = model("1x1000", lambda x: t.Softmax(t.Mul(x, gain)))
    samples = normal_samples(module, 64)
    result = quantized(module, samples, io_type=io_type).module
    assert float_ops(result) == left and decibels(module, result, samples) > 20


def test_reading_its_shape_leaves_a_value_its_trained_range():
    def paired(x):
        return t.Dequantize(tfl.Quantize.to(x, Quantized(I8, 1 / 16)).result)

    def graph(x):
        y = t.FullyConnected(paired(x), w(4, 8))
        return [paired(y), t.ShapeOf(y), t.ShapeOf(x)]

    result = Quantizer(model("?x8", graph), io_type=I8).build(Recipe("int8"))
    assert not float_ops(result.module) and not result.left_in_float


def test_a_divisor_that_may_round_to_zero():
    module = model("4x8 4x8", lambda x, y: t.Div(x, t.Add(t.Abs(y), 0.5)))
    assert float_ops(quantized(module, normal_samples(module)).module) == ["tfl.div"]


def normalized_stream(x):
    """One token's row is far larger than the others, until the normalization evens them out."""
    tokens = np.float32([300, *[1] * 7])[:, None]
    stream = t.FullyConnected(t.Mul(t.FullyConnected(x, w(32, 32)), tokens), w(32, 32) / 4)
    variance = t.Add(t.Mean(t.Mul(stream, stream), [1], True), 1e-6)
    return t.FullyConnected(t.Mul(stream, t.Rsqrt(variance)), w(40, 32))


def test_outliers_that_would_ruin_a_model_stay_in_float():
    module = model("8x32", normalized_stream)
    samples = normal_samples(module)
    result = quantized(module, samples)
    assert decibels(module, result.module, normal_samples(module, seed=1)) > 25
    layers = [op for op in result.module.walk() if isinstance(op, tfl.FullyConnected)]
    assert [op.input.element.is_float for op in layers] == [False, True, False]
    assert {tfl.stored(tfl.before_widening(op.filter)) for op in layers} == {I8}
    assert all("noise" in reason for _, reason in result.left_in_float)


def test_outliers_are_not_spared_on_a_device_without_float():
    def veto(op, precision):
        return "" if precision.activations else "it has no float"

    module = model("8x32", normalized_stream)
    assert not float_ops(quantized(module, normal_samples(module), vetoes=[veto]).module)


def test_outliers_that_do_little_harm_are_rounded():
    module = model("8x32", lambda x: t.Mul(x, np.float32([300, *[1] * 7])[:, None]))
    assert not float_ops(quantized(module, normal_samples(module)).module)
