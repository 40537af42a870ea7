"""The semantics alone: converting these ops is the quantizer's work."""

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample, traced
from tensorkiln.evaluate import Evaluator

quantization = tf.quantization
X = sample(200, 3) * 3
LOW, HIGH = np.float32([-1.3, 0.2, -4]), np.float32([2.1, 3, -0.5])


def assert_evaluates_alike(function):
    got = Evaluator(traced(function, X))({"x0": X})["y0"]
    np.testing.assert_allclose(got, function(X), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"num_bits": 4}, {"narrow_range": True}])
def test_fake_quant(options):
    for low, high in [*zip(LOW, HIGH), (-1, 1), (-6, 6)]:
        for op in (
            quantization.fake_quant_with_min_max_args,
            quantization.fake_quant_with_min_max_vars,
        ):
            assert_evaluates_alike(lambda x, op=op, a=low, b=high: op(x, a, b, **options))
    per_channel = quantization.fake_quant_with_min_max_vars_per_channel
    assert_evaluates_alike(lambda x: per_channel(x, LOW, HIGH, **options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"axis": 1, "input_min": LOW, "input_max": HIGH},
        {"range_given": True},
        {"range_given": True, "signed_input": False, "num_bits": 4},
        {"range_given": True, "narrow_range": True, "round_mode": "HALF_UP"},
    ],
)
def test_quantize_and_dequantize(options):
    options = {"input_min": LOW[0], "input_max": HIGH[0]} | options
    for op in (tf.raw_ops.QuantizeAndDequantizeV2, tf.raw_ops.QuantizeAndDequantizeV4):
        assert_evaluates_alike(lambda x, op=op: op(input=x, **options))


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8])
def test_dequantized_weights_are_folded(dtype, mode):
    stored = np.arange(-100, 100, 25).astype(dtype.as_numpy_dtype)

    def function(x):
        return x + quantization.dequantize(tf.constant(stored, dtype), -1.3, 2.1, mode)

    check(function, sample(8))
