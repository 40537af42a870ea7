import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, converted, sample, traced
from support.quantization import decibels, float_ops
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.backends.tflite.runner import Runner
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.ir import I16
from tensorkiln.quantize.recipe import Recipe

q = tf.quantization
LOWS, HIGHS = np.float32([-1, -0.3, 0]), np.float32([1, 2, 0.7])


def pairs(module):
    return sum(isinstance(op, tfl.Quantize) for op in module.walk())


@pytest.mark.parametrize(
    "function, paired",
    [
        (lambda x: q.fake_quant_with_min_max_args(x, -1.1, 2.3), 1),
        (lambda x: q.fake_quant_with_min_max_vars(x, 0.2, 1.3, 4), 1),
        (lambda x: q.fake_quant_with_min_max_vars(x, -1.0, 1.0, narrow_range=True), 1),
        (lambda x: x + q.fake_quant_with_min_max_vars_per_channel(sample(5, 3), LOWS, HIGHS), 1),
        (lambda x: q.quantize_and_dequantize_v2(x, -1.5, 1.0, range_given=True), 1),
        (lambda x: q.quantize_and_dequantize_v2(x, 0.0, 2.0, False, 5, True), 1),
        (lambda x: q.fake_quant_with_min_max_args(x, -1.1, 2.3, 12), 1),
        (lambda x: q.quantize_and_dequantize_v2(x, -0.5, 0.5, True, 12, True), 1),
        (lambda x: q.fake_quant_with_min_max_vars_per_channel(x, LOWS, HIGHS, 16), 0),
        (lambda x: q.fake_quant_with_min_max_vars(x, 0.0, 0.0), 0),
        (lambda x: q.fake_quant_with_min_max_vars(x, tf.reduce_min(x), 1.5), 0),
        (lambda x: q.fake_quant_with_min_max_vars_per_channel(x, LOWS, HIGHS), 0),
        (lambda x: q.quantize_and_dequantize_v2(x, 0.0, 0.0), 0),
        (lambda x: q.quantize_and_dequantize_v2(x, LOWS, HIGHS, axis=1), 0),
    ],
)
def test_values(function, paired):
    assert pairs(check(function, sample(5, 3))) == paired


def trained(x, low, gains):
    """A conv with per-channel ranges and a batch norm, then a dense layer with one range."""
    reach = np.float32([2, 3, 4, 5])
    filter = q.fake_quant_with_min_max_vars_per_channel(
        sample(3, 3, 2, 4), low * reach, reach, 8, True
    )
    x = tf.nn.conv2d(q.fake_quant_with_min_max_args(x, -4, 3.96875), filter, 1, "VALID")
    x = q.fake_quant_with_min_max_args(tf.nn.relu(x * gains + 1), 0, 15.9375)
    matrix = q.fake_quant_with_min_max_args(sample(16, 3), low * 3.96875, 3.96875, 8, True)
    return q.fake_quant_with_min_max_args(tf.reshape(x, [1, 16]) @ matrix + 1, -64, 63.5)


@pytest.mark.parametrize("low", [-1, -0.7])
def test_a_trained_network_becomes_integer_with_its_ranges(low):
    x, gains = sample(1, 4, 4, 2), np.float32([0.5, -1, 0.25, 1])
    module = converted(traced(lambda x: trained(x, low, gains if low == -1 else 1), x))
    result = Quantizer(module).build(Recipe("int8")).module
    conv, dense = (op for op in result.walk() if isinstance(op, tfl.Linear))
    assert not float_ops(result)
    scales = [x.element.scales for x in (conv.input, dense.input, dense.result)]
    assert scales == [1 / 32, 1 / 16, 1 / 2] and pairs(result) == 1
    assert decibels(module, result, [{"x0": x}]) > 25
    if low == -1:  # Kernels take only symmetric weights.
        expected = np.float32([2, 3, 4, 5]) / 127 * np.abs(gains)
        np.testing.assert_allclose(conv.filter.element.scales, expected, 1e-6)
        assert dense.filter.element.scales == 1 / 32


@pytest.mark.parametrize("low, clips", [(-3.6, 0), (-1.0, 1)])
def test_a_network_trained_with_16_bit_activations_becomes_int16(low, clips):
    def function(x):
        filter = q.fake_quant_with_min_max_args(sample(3, 3, 2, 4), -2, 2, 8, True)
        x = q.fake_quant_with_min_max_args(x, -4, 3.5, 16)
        y = q.fake_quant_with_min_max_args(tf.nn.relu(tf.nn.conv2d(x, filter, 1, "SAME")), 0, 3, 16)
        return q.fake_quant_with_min_max_args(tf.concat([x, y], -1), low, 4, 16)

    x = np.linspace(-3, 3, 32, dtype=np.float32).reshape(1, 4, 4, 2)
    quantizer = Quantizer(converted(traced(function, x)))
    result = quantizer.build(Recipe(quantizer.trained_precision)).module
    (conv,) = (op for op in result.walk() if isinstance(op, tfl.Conv2D))
    assert not float_ops(result) and tfl.stored(conv.result) is I16
    assert sum(isinstance(op, tfl.Maximum | tfl.Minimum) for op in result.walk()) == clips
    (got,) = Runner(result, signatures(result)[0].key)([{"x0": x}])[0].values()
    np.testing.assert_allclose(got, function(x), atol=1e-3)


def test_channels_follow_a_reshape_into_a_depthwise_filter():
    def function(x):
        filter = q.fake_quant_with_min_max_vars_per_channel(
            sample(2, 2, 2, 3), -HIGHS, HIGHS, 8, True
        )
        return tf.nn.depthwise_conv2d(x, filter, [1] * 4, "SAME")

    (stored,) = (
        op.result
        for op in check(function, sample(1, 3, 3, 2)).walk()
        if isinstance(op, tfl.Quantize)
    )
    assert stored.shape == (1, 2, 2, 6) and stored.element.axis == 3
    np.testing.assert_allclose(stored.element.scales, np.tile(HIGHS, 2) / 127, 1e-6)


def test_an_unsigned_range_that_is_not_given_clips_nothing():
    def rounded(x):
        return tf.quantization.quantize_and_dequantize_v2(x, 0, 0, False, range_given=False)

    check(lambda x: [rounded(x), x + rounded(sample(9, seed=1))], sample(9))
