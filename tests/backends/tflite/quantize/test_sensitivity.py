import numpy as np
import pytest

from support.quantization import calibrated, decibels, float_ops, model, normal_samples
from support.rules import t, w
from tensorkiln.ir import I8
from tensorkiln.quantize.recipe import Recipe

ROWS = np.float32([25, *[1] * 7])[:, None]  # No gain for each channel can even these out.


def network(place):
    """A chain of layers. After one, a row is for a moment far larger than the others."""

    def graph(x):
        for index in range(12):
            x = t.FullyConnected(x, np.linalg.qr(w(16, 16))[0])
            x = t.Mul(t.Abs(t.Mul(x, ROWS)), 1 / ROWS) if index == place else x
        return x

    return model("8x16", graph)


@pytest.mark.parametrize("place", [0, 7])
def test_only_the_ops_around_the_noisiest_tensors_are_float(place):
    module = network(place)
    result = calibrated(module, normal_samples(module, 32)).build(Recipe("int8")).module
    assert float_ops(result)[:3] == ["tfl.mul", "tfl.abs", "tfl.mul"]
    assert float_ops(result).count("tfl.fully_connected") <= 1  # A tenth of the multiply-adds.
    assert decibels(module, result, normal_samples(module, seed=1)) > 24


def test_integer_inputs_and_outputs_keep_a_usable_model_in_integers():
    module = network(3)
    result = calibrated(module, normal_samples(module, 32), io_type=I8).build(Recipe("int8")).module
    assert not float_ops(result)
