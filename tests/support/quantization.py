"""Small float models, quantized and then scored on LiteRT."""

import numpy as np

from support.rules import RELU, SAME, as_text, t, w
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.backends.tflite.runner import Runner
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import DEFAULT_SIGNATURE, signatures
from tensorkiln.quantize.methods import method_named
from tensorkiln.quantize.recipe import Recipe
from tensorkiln.text import parse


def model(types, graph):
    """As `support.rules` writes them. The inputs are named input_0 and so on."""
    module = parse(as_text(types, graph))
    for op in module.walk():
        op.loc = ""
    return module


def classifier(x):
    """For 1x8x8x3. Its channels differ a hundredfold, as those of a folded batch norm do."""
    gains = np.geomspace(0.02, 2, 16, dtype=np.float32)
    x = t.Conv2D(x, w(16, 3, 3, 3) * gains[:, None, None, None], w(16) * gains, RELU, SAME)
    x = t.DepthwiseConv2D(x, w(1, 3, 3, 16) / gains / 3, w(16), RELU, SAME)
    x = t.Conv2D(x, w(64, 1, 1, 16) / 4, w(64), RELU)
    x = t.Reshape(t.AveragePool2D(x, 8, 8), [1, 64])
    return t.FullyConnected(x, w(10, 64) - w(10, 64).mean(1, keepdims=True), w(10))


def pictures(count, seed=0):
    """For `classifier`: noise over a colour, so that pooling leaves a signal."""
    random = np.random.default_rng(seed)
    colours = random.standard_normal((count, 1, 1, 1, 3))
    return (colours + 0.5 * random.standard_normal((count, 1, 8, 8, 3))).astype(np.float32)


def normal_samples(module, count=16, seed=0):
    random = np.random.default_rng(seed)
    inputs = signatures(module)[0].inputs
    return [
        {name: random.standard_normal(x.static_shape, np.float32) for name, x in inputs.items()}
        for _ in range(count)
    ]


def fed(arrays):
    return [{"input_0": array} for array in arrays]


def calibrated(module, samples, method="fitted", **options):
    quantizer = Quantizer(module, method_named(method), **options)
    quantizer.calibrate({signatures(module)[0].key: samples})
    return quantizer


def quantized(module, samples, precision="int8", method="fitted", **options):
    return calibrated(module, samples, method, **options).build(Recipe(precision))


def decibels(right, got, samples, part=...):
    """Signal to noise of the worst output, on the worse of XNNPACK and LiteRT's own kernels."""
    key = next((each.key for each in signatures(right)), DEFAULT_SIGNATURE)
    wanted, runner, shares = Runner(right, key)(samples), Runner(got, key), [1e-12]
    for xnnpack in (True, False):
        answers = list(runner.stream(samples, xnnpack))
        for name in wanted[0]:
            a, b = (np.float64([each[name][part] for each in side]) for side in (answers, wanted))
            shares.append(np.square(a - b).sum() / (np.square(b).sum() or 1))
    return -10 * np.log10(max(shares))


def float_ops(module):
    """The names of the ops that compute in float."""
    casts = tfl.Quantize, tfl.Dequantize
    return [
        op.name
        for op in module.walk()
        if isinstance(op, tfl.TflOp) and not isinstance(op, casts)
        if any(x.element.is_float for x in (*op.inputs, *op.results))
    ]
