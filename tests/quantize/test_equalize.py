import numpy as np
import pytest

from support.quantization import model, normal_samples
from support.rules import RELU, RELU6, SAME, t, w
from tensorkiln.backends.tflite.quantize.backend import TflBackend
from tensorkiln.dialects.func import signatures
from tensorkiln.evaluate import Evaluator
from tensorkiln.quantize.calibration import EvaluatorProbe, calibrate
from tensorkiln.quantize.equalize import equalize
from tensorkiln.quantize.statistics import Detail

GAINS = np.float32([0.01, 0.1, 1, 9])


def uneven(x, activation=RELU, size=1):
    filter = w(4, size, size, 3) * GAINS[:, None, None, None]
    return t.Conv2D(x, filter, GAINS / 2, activation, SAME)


def equalized(graph):
    """Whether it changed. Its values and its statistics must stay right."""
    module = model("1x4x4x3", graph)
    (key, function, *_), samples = signatures(module)[0], normal_samples(module)

    def measure():
        seen = calibrate(function, EvaluatorProbe(module, key), samples, Detail.CHANNELS)
        return seen, [list(Evaluator(module)(sample).values()) for sample in samples]

    predicted, before = measure()
    changed = equalize(function, TflBackend(), predicted)
    seen, after = measure()
    for old, new in zip(before, after):
        np.testing.assert_allclose(new[0], old[0], 1e-4, 1e-4)
    for value, statistics in seen.items():
        np.testing.assert_allclose(predicted[value].highs, statistics.highs, 1e-3, 1e-5)
    return changed


@pytest.mark.parametrize(
    "graph",
    [
        lambda x: t.Conv2D(uneven(x), w(2, 3, 3, 4)),
        lambda x: t.Conv2D(uneven(x), w(2, 3, 3, 2)),
        lambda x: t.DepthwiseConv2D(uneven(x, RELU6), w(1, 3, 3, 8), depth_multiplier=2),
        lambda x: t.FullyConnected(t.Mean(t.Add(uneven(x), uneven(x, size=3)), [1, 2]), w(2, 4)),
        lambda x: t.FullyConnected(t.MaxPool2D(uneven(x), 2, 2, 2, 2), w(2, 16)),
    ],
)
def test_channels_are_evened_out(graph):
    assert equalized(graph)


@pytest.mark.parametrize(
    "graph",
    [
        lambda x: t.Conv2D(t.Tanh(uneven(x)), w(2, 3, 3, 4)),
        lambda x: t.Conv2D(t.Add(uneven(x), 1.0), w(2, 3, 3, 4)),
        lambda x: [t.Conv2D(y := uneven(x), w(2, 3, 3, 4)), y],
        lambda x: t.Conv2D(t.Transpose(uneven(x), [0, 1, 3, 2]), w(2, 3, 3, 4)),
        lambda x: t.FullyConnected(uneven(x), w(2, 2)),
    ],
)
def test_not_where_the_gains_would_show(graph):
    assert not equalized(graph)
