"""Inputs of mixed units, and outputs with offsets or small columns."""

import numpy as np
import pytest

from support.quantization import classifier, fed, float_ops, model, pictures, quantized
from support.rules import RELU, SAME, t, w
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.backends.tflite.runner import Runner
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.ir import F32, I8
from tensorkiln.quantize.recipe import Recipe

MEANS, SPREADS = np.float32([101325, 0, 20, 0]), np.float32([300, 0.01, 5, 60])


def readings(*shape, seed=0, means=MEANS):
    normal = np.random.default_rng(seed).standard_normal((100, *shape, 4))
    return fed((normal * SPREADS + means).astype(np.float32))


def answers(module, samples):
    found = Runner(module, signatures(module)[0].key)(samples)
    return [np.float64([each[name] for each in found]) for name in found[0]]


def worst_column(right, got, samples):
    """Returns the signal to noise of the worst column, about its mean."""
    shares = []
    for a, b in zip(answers(got, samples), answers(right, samples)):
        a, b = (x.reshape(-1, x.shape[-1]) for x in (a, b))
        shares += [*np.square(a - b).mean(0) / b.var(0)]
    return -10 * np.log10(max(shares))


def hidden(x):
    """A normalization, with its scale folded into the layer as the optimizer leaves it."""
    return t.FullyConnected(t.Sub(x, MEANS), w(32, 4) / SPREADS, w(32), RELU)


def in_units(x, activation=tfl.Activation.NONE):
    return t.FullyConnected(x, w(4, 32) * SPREADS[:, None], MEANS, activation)


def folded_shift(x):
    weights = w(32, 4) / SPREADS
    return in_units(t.FullyConnected(x, weights, -weights @ MEANS, RELU))


def convolved(x, padding):
    x = t.Conv2D(t.Sub(x, MEANS), w(32, 3, 3, 4) / SPREADS, w(32), RELU, padding)
    return t.Conv2D(x, w(4, 1, 1, 32) * SPREADS[:, None, None, None], MEANS)


def depthwise(x):
    filter, means = w(1, 3, 3, 8) / SPREADS.repeat(2), MEANS.repeat(2)
    return t.DepthwiseConv2D(x, filter, -(filter * means).sum((0, 1, 2)), depth_multiplier=2)


def transposed(x):
    return t.TransposeConv([1, 6, 6, 3], w(3, 3, 3, 4) / SPREADS, t.Sub(x, MEANS))


def units_by_row(x):
    rows = t.Mul(t.Sub(t.Transpose(x, [1, 0]), MEANS[:, None]), 1 / SPREADS[:, None])
    return t.FullyConnected(rows, w(3, 5))


def two_heads(x):
    x = hidden(x)
    return [in_units(x), t.Add(t.Tanh(t.FullyConnected(x, w(2, 32) / 8)), 500.0)]


def among_outliers(x):
    stream = t.FullyConnected(t.Mul(hidden(x), np.float32([300, *[1] * 7])[:, None]), w(32, 32))
    return in_units(t.Mul(stream, t.Rsqrt(t.Mean(t.Mul(stream, stream), [1], True))))


GRAPHS = {
    "dense": ((1,), lambda x: in_units(hidden(x))),
    "folded shift": ((1,), folded_shift),
    "fused activation": ((1,), lambda x: in_units(hidden(x), RELU)),
    "skip connection": (
        (1,),
        lambda x: t.Add(x, t.Mul(t.FullyConnected(hidden(x), w(4, 32)), SPREADS)),
    ),
    "two outputs": ((1,), two_heads),
    "padded convolution": ((1, 4, 4), lambda x: convolved(x, SAME)),
    "depthwise": ((1, 4, 4), depthwise),
    "transposed convolution": ((1, 4, 4), transposed),
    "units along another axis": ((5,), units_by_row),
}


def built(shape, graph):
    return model("x".join(map(str, (*shape, 4))), graph)


@pytest.mark.parametrize(
    "name, precision, floor",
    [*((name, "int8", 25) for name in GRAPHS), ("dense", "int16x8", 35), ("dense", "int4", 15)],
)
def test_every_column_survives_with_integer_layers(name, precision, floor):
    shape, graph = GRAPHS[name]
    module = built(shape, graph)
    result = quantized(module, readings(*shape), precision).module
    assert worst_column(module, result, readings(*shape, seed=1)) > floor
    layers = [op for op in result.walk() if isinstance(op, tfl.Linear | tfl.TransposeConv)]
    assert all(tfl.stored(op.input).is_integer for op in layers)


def test_outliers_inside_do_not_hide_the_ends():
    module = built((8,), among_outliers)
    result = quantized(module, readings(8)).module
    assert worst_column(module, result, readings(8, seed=1)) > 20


def test_classes_survive_an_arg_max_and_only_the_input_is_float():
    module = built((1,), lambda x: t.ArgMax(t.FullyConnected(hidden(x), w(5, 32)), -1))
    result = quantized(module, readings(1)).module
    right, got = (answers(each, readings(1, seed=1))[0] for each in (module, result))
    assert len(np.unique(right)) > 2 and np.mean(right == got) >= 0.97
    assert float_ops(result) == ["tfl.sub", "tfl.mul"]


def test_integer_inputs_go_with_a_float_output_end():
    module = model("1x32", in_units)
    samples = fed(np.random.default_rng(0).standard_normal((200, 1, 32), np.float32))
    result = quantized(module, samples[:100], io_type=(I8, F32)).module
    assert worst_column(module, result, samples[100:]) > 25


def test_float_inputs_go_with_integer_outputs():
    module = built((1,), lambda x: t.FullyConnected(hidden(x), w(3, 32)))
    result = quantized(module, readings(1), io_type=(F32, I8)).module
    assert worst_column(module, result, readings(1)) > 25


def test_an_integer_input_of_mixed_units_stays_an_integer():
    result = quantized(built((1,), hidden), readings(1), io_type=(I8, F32)).module
    assert tfl.stored(signatures(result)[0].inputs["input_0"]) is I8


def test_a_channel_that_was_constant_in_calibration_keeps_its_weights():
    module, samples = built((1,), lambda x: in_units(hidden(x))), readings(1)
    others = readings(1, seed=1)
    for sample, other in zip(samples, others):
        sample["input_0"][:, 3] = 0
        other["input_0"][:, 3] = 20 * np.sign(other["input_0"][:, 3])
    result = quantized(module, samples).module
    first = next(op for op in result.walk() if isinstance(op, tfl.FullyConnected))
    assert np.abs(first.filter.array[:, 3]).mean() > 5
    assert worst_column(module, result, others) > 20


@pytest.mark.parametrize("precision", ["dynamic", "weight-only"])
@pytest.mark.parametrize("spreads, multiplies", [(SPREADS, 1), (1, 0)])
def test_weights_alone_show_mixed_units(precision, spreads, multiplies):
    module = built((1,), lambda x: t.FullyConnected(x, w(256, 4) / spreads))
    result = Quantizer(module).build(Recipe(precision)).module
    assert float_ops(result).count("tfl.mul") == multiplies
    samples = readings(1, means=0)
    errors = np.subtract(*(answers(each, samples)[0] for each in (module, result)))
    assert 0 < errors.std() < 0.02 * answers(module, samples)[0].std()


def test_an_image_classifier_stays_wholly_integer():
    module = model("1x8x8x3", lambda x: classifier(t.Add(t.Mul(x, 1 / 40), -3.0)))
    assert not float_ops(quantized(module, fed((pictures(64) * 40 + 120).clip(0, 255))).module)
