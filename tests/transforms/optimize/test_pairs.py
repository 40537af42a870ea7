import numpy as np
import pytest

from support.mlir import op_names
from support.rules import SAME, as_text, family_test, fires, optimize_and_compare, stays, t, w
from tensorkiln.dialects import tfl
from tensorkiln.ir import I8, Quantized
from tensorkiln.transforms.optimize import pairs

PAIR = "quantize dequantize"
FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]
RING = [[0, 0], [0, 0], [1, 1], [1, 1]]


def pair(x, scale=0.05, axis=None):
    return t.Dequantize(tfl.Quantize.to(x, Quantized(I8, scale, 3, axis=axis)).result)


# fmt: off
test = family_test(
    pairs,
    fires("range_before_factor", "4",
          lambda x: pair(t.Mul(t.Relu6(t.Add(pair(x), 3.0)), 0.125), 0.004),
          f"{PAIR} add {PAIR} mul {PAIR}"),
    stays("range_before_factor", "4", lambda x: pair(t.Mul(t.Add(x, t.Abs(x)), -0.5))),
    fires("drop_repeated_pair", "2x3", lambda x: pair(t.Transpose(pair(x), [1, 0])),
          f"{PAIR} transpose"),
    stays("drop_repeated_pair", "2x3", lambda x: pair(t.Transpose(pair(x), [1, 0]), 0.13)),
    fires("round_before_padding", "1x1x2x3", lambda x: pair(t.Pad(x, RING)), f"{PAIR} pad"),
    stays("round_before_padding", "1x1x2x3", lambda x: pair(t.PadV2(x, RING, 0.07))),
    fires("round_once_around_relu", "4 4", lambda x, y: pair(t.Relu(pair(t.Add(x, y)))),
          f"add {PAIR}"),
    stays("round_once_around_relu", "4", lambda x: pair(t.Relu(pair(x, 0.13)))),
    fires("decide_comparison", "4", lambda x: t.SelectV2(t.LessEqual(y := pair(x), np.inf), y, 0.0),
          PAIR),
    stays("fuse_activation", "4 4", lambda x, y: t.Relu(pair(t.Add(x, y)))),
    stays("merge_constant_arithmetic", "4", lambda x: t.Mul(pair(t.Mul(x, 3.0)), 2.0)),
)
# fmt: on


def residual_chain(x, mark):
    def conv(x, seed):
        x = t.Transpose(mark(t.Pad(x, RING), 0.05), LAST)
        return t.Transpose(t.Conv2D(x, w(4, 3, 3, 4) / seed, w(4)), FIRST)

    x = mark(x, 0.05)
    for seed in (5, 6, 7):
        y = mark(t.Relu(conv(x, seed)), 0.05)
        x = mark(t.Add(x, mark(conv(y, -seed), 0.031 * seed)), 0.05)
    return x


@pytest.mark.parametrize("mark", [lambda x, scale: x, pair], ids=["plain", "pairs"])
def test_a_channels_first_chain_keeps_two_transposes(mark):
    text = as_text("1x4x5x5", lambda x: residual_chain(x, mark))
    module, _ = optimize_and_compare(text, on_litert=False)
    names = op_names(module)
    assert (names.count("tfl.transpose"), names.count("tfl.pad")) == (2, 0)
    assert "tfl.relu" not in names
    assert names.count("tfl.quantize") == (10 if mark is pair else 0)


def test_a_per_channel_pair_follows_its_axis():
    def graph(x):
        y = t.Transpose(t.Conv2D(x, w(3, 1, 1, 2), w(3), padding=SAME), FIRST)
        return t.Transpose(pair(y, np.array([0.01, 0.1, 0.5]), axis=1), LAST)

    module, _ = optimize_and_compare(as_text("1x3x3x2", graph), on_litert=False)
    assert op_names(module) == ["tfl.conv_2d", "tfl.quantize", "tfl.dequantize"]
