"""Small transformers with planted outliers, scored on samples that calibration never saw."""

import numpy as np
import pytest

from support.quantization import calibrated, decibels, float_ops, model, normal_samples
from support.rules import t, w
from tensorkiln.backends.tflite.quantize.refinements import Refinements
from tensorkiln.dialects import tfl
from tensorkiln.ir import I8, I16
from tensorkiln.quantize.recipe import Recipe

TOKENS, WIDTH, HEADS = 12, 32, 2
LOUD = np.float32([30, 20, *[1] * (WIDTH - 2)])  # Two channels of the stream are outliers.


def dense(x, outputs, inputs, rows=1, columns=1):
    weights = w(outputs, inputs) / np.float32(inputs**0.5) * np.reshape(rows, (-1, 1)) * columns
    return t.FullyConnected(x, np.float32(weights), w(outputs) / 8, keep_num_dims=True)


def layer_norm(x):
    mean = t.Mean(x, [2], True)
    variance = t.Add(t.Mean(t.SquaredDifference(x, mean), [2], True), 1e-2)
    return t.Mul(t.Sub(x, mean), t.Rsqrt(variance))


def rms_norm(x):
    return t.Mul(x, t.Rsqrt(t.Add(t.Mean(t.Mul(x, x), [2], True), 1e-2)))


def reading(x, outputs):
    """A layer that heeds the quiet channels as much as the loud ones."""
    return dense(x, outputs, WIDTH, columns=np.float32([1, 1, *[12] * (WIDTH - 2)]))


def attention(x):
    shape = [1, TOKENS, HEADS, WIDTH // HEADS]
    q, k, v = (t.Transpose(t.Reshape(reading(x, WIDTH), shape), [0, 2, 1, 3]) for _ in range(3))
    weights = t.Softmax(t.Mul(t.BatchMatMul(q, k, adj_y=True), 0.25))
    mixed = t.Reshape(t.Transpose(t.BatchMatMul(weights, v), [0, 2, 1, 3]), [1, TOKENS, WIDTH])
    return dense(mixed, WIDTH, WIDTH, LOUD)


def mlp(x):
    return dense(t.Gelu(reading(x, 64)), WIDTH, 64, LOUD)


def embedded(x):
    return t.Add(dense(x, WIDTH, 8, np.sqrt(LOUD)), np.float32([100, -100, *[0] * (WIDTH - 2)]))


def encoder(norm, is_pre_norm=True):
    def graph(x):
        x = embedded(x)
        for block in (attention, mlp):
            x = t.Add(x, block(norm(x)))
        return reading(norm(x), 6)

    def post_norm(x):
        x = norm(embedded(x))
        for block in (attention, mlp):
            x = norm(t.Add(t.Mul(x, 20.0), block(x)))
        return reading(x, 6)

    return model(f"1x{TOKENS}x8", graph if is_pre_norm else post_norm)


def scored(module, quantizer, chosen=None, precision="int8"):
    if chosen is not None:
        quantizer.chosen = chosen
    result = quantizer.build(Recipe(precision)).module
    return result, decibels(module, result, normal_samples(module, seed=1))


def matmul_types(module):
    matmuls = (op for op in module.walk() if isinstance(op, tfl.FullyConnected | tfl.BatchMatMul))
    return {tfl.stored(x) for op in matmuls for x in (*op.inputs[:2], op.result)}


@pytest.mark.parametrize(
    "norm, is_pre_norm", [(layer_norm, True), (layer_norm, False), (rms_norm, True)]
)
def test_every_matmul_is_int8_and_the_answers_survive(norm, is_pre_norm):
    module = encoder(norm, is_pre_norm)
    quantizer = calibrated(module, normal_samples(module, 64))
    result, kept = scored(module, quantizer)
    assert matmul_types(result) == {I8} and "tfl.rsqrt" in float_ops(result)
    chosen = quantizer.chosen
    assert kept > 32
    for name in ("scale_channels", "smooth"):
        assert scored(module, quantizer, chosen._replace(**{name: False}))[1] < kept - 3


@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
def test_the_rewritten_float_model_is_the_same_function(norm):
    module = encoder(norm)
    quantizer = calibrated(module, normal_samples(module, 8))
    everything = Refinements(
        wide_stream=True,
        scale_channels=True,
        smooth=True,
        balance_softmax=True,
        prescale_norms=True,
    )
    rewritten = quantizer._variant(everything).module
    assert decibels(module, rewritten, normal_samples(module, seed=1)) > 90


def test_a_recipe_without_int8_gets_none_of_the_scalings():
    module = encoder(layer_norm)
    result, _ = scored(module, calibrated(module, normal_samples(module)), precision="float32")
    assert float_ops(result).count("tfl.mul") <= float_ops(module).count("tfl.mul")


def test_a_norm_that_does_well_in_int8_stays_there():
    module = model(f"1x{TOKENS}x{WIDTH}", lambda x: dense(rms_norm(x), 6, WIDTH))
    result, kept = scored(module, calibrated(module, normal_samples(module, 64)))
    assert not float_ops(result) and kept > 27


@pytest.mark.parametrize("has_int16", [True, False])
def test_a_device_without_float_gets_its_widest_integers_and_the_cost(has_int16):
    def veto(op, precision):
        return "" if precision.activations in (I8, I16 if has_int16 else I8) else "it lacks that"

    module = encoder(layer_norm)
    quantizer = calibrated(module, normal_samples(module, 64), vetoes=[veto], io_type=I8)
    result, kept = scored(module, quantizer)
    assert not float_ops(result) and matmul_types(result) == {I8}
    roots = {tfl.stored(op.result) for op in result.walk() if isinstance(op, tfl.Rsqrt)}
    if has_int16:
        assert roots == {I16} and kept > scored(module, quantizer, Refinements())[1] + 6
    else:
        assert roots == {I8} and "stream are int8" in quantizer.warnings[0]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_attention_over_a_long_sequence(is_transposed):
    def graph(q, k, v):
        weights = t.Softmax(
            t.Mul(t.BatchMatMul(q, k, adj_y=True), np.geomspace(0.1, 1, 8, dtype="f4")[:, None])
        )
        if is_transposed:
            return t.BatchMatMul(v, weights, adj_x=True, adj_y=True)
        return t.BatchMatMul(weights, v)

    module = model("1x8x8 1x512x8 1x512x8", graph)
    quantizer = calibrated(module, normal_samples(module, 32))
    result, kept = scored(module, quantizer)
    plain = scored(module, quantizer, quantizer.chosen._replace(balance_softmax=False))[1]
    assert matmul_types(result) == {I8} and kept > max(plain + 3, 20)
