import numpy as np
import pytest

from support.mlir import op_names
from support.rules import SAME, as_text, family_test, fires, optimize_and_compare, stays, t, w
from tensorkiln.dialects import common
from tensorkiln.transforms.optimize import layout

SINK, ISLAND = "sink_transposes", "change_layout"


def nchw(x):
    return t.Transpose(x, [0, 3, 1, 2])


def nhwc(x):
    return t.Transpose(x, [0, 2, 3, 1])


def between(function):
    return lambda *xs: nhwc(function(*map(nchw, xs)))


def conv(x, channels, size=3, stride=1):
    """As a front end spells an NCHW convolution and its batch norm."""
    padded = t.Pad(x, [[0, 0], [0, 0], [size // 2] * 2, [size // 2] * 2])
    filter = w(channels, size, size, x.shape[1]) / size / x.shape[1] ** 0.5
    y = nchw(t.Conv2D(nhwc(padded), filter, stride_h=stride, stride_w=stride))
    scale, shift = (np.broadcast_to(c, y.shape) for c in w(2, channels, 1, 1))
    return t.Add(t.Mul(y, scale), shift)


def resnet_18(x):
    x = nchw(t.MaxPool2D(nhwc(t.Maximum(conv(x, 2, 7, 2), 0.0)), 3, 3, 2, 2, SAME))
    for channels in (2, 2, 3, 3, 4, 4, 5, 5):
        stride = 1 if channels == x.shape[1] else 2
        y = conv(t.Maximum(conv(x, channels, 3, stride), 0.0), channels)
        x = t.Maximum(t.Add(y, x if stride == 1 else conv(x, channels, 1, 2)), 0.0)
    return t.BatchMatMul(t.Mean(x, [2, 3]), w(5, 3))


def swish(x):
    return t.Mul(x, t.Logistic(x))


def squeeze_and_excite(x):
    x = swish(conv(x, 4))
    gate = t.Reshape(t.BatchMatMul(t.Mean(x, [2, 3]), w(4, 4)), [1, 4, 1, 1])
    x = t.Mul(x, t.Logistic(conv(swish(conv(gate, 2, 1)), 4, 1)))
    return t.BatchMatMul(t.Reshape(swish(conv(x, 2)), [1, -1]), w(50, 3))


def cross_stage(x):
    a, b = t.Split(1, swish(conv(x, 4)), 2)
    return t.ReduceMax(conv(t.Concatenation([a, b, t.Add(b, swish(conv(b, 2)))], 1), 2), [2, 3])


MOVABLE = [
    (lambda x: t.Add(x, w(4, 1, 1)), "add"),
    (lambda x: t.Mul(x, w(3)), "mul"),
    (lambda x: t.PadV2(x, [[0, 0], [1, 0], [0, 2], [3, 1]], 1.0), "padv2"),
    (
        lambda x: t.MirrorPad(x, [[0, 0], [1, 0], [0, 1], [2, 1]], common.MirrorMode.REFLECT),
        "mirror_pad",
    ),
    (lambda x: t.Concatenation([x, x], -3), "concatenation"),
    (lambda x: t.Slice(x, [0, 1, 0, 2], [-1, 2, 1, 1]), "slice"),
    (
        lambda x: t.StridedSlice(x, [0, 1, 1, 2], [0, 4, 0, 0], [1, 2, 1, -1], 1, 13),
        "strided_slice",
    ),
    (lambda x: t.Tile(x, [1, 2, 1, 3]), "tile"),
    (lambda x: t.ReverseV2(x, [1]), "reverse_v2"),
    (lambda x: t.Cumsum(x, -1), "cumsum"),
    (lambda x: t.Sum(x, [1, -1], True), "sum"),
]

test_rules = family_test(
    layout,
    *(fires(SINK, "?x2x3x4", between(function), left) for function, left in MOVABLE),
    fires(SINK, "?x2x3x4", lambda x: t.ArgMax(nchw(x), 1), "arg_max"),
    fires(SINK, "?x2x3x4", lambda x: t.Mean(nchw(x), [2]), "mean transpose"),
    fires(
        SINK,
        "2x2x3x4",
        lambda x: t.StridedSlice(nchw(x), [0, 1, 0, 0], [2, 2, 2, 3], [1] * 4, shrink_axis_mask=2),
        "strided_slice",
    ),
    stays(SINK, "2x2x3x4", lambda x: t.Split(1, nchw(x), 2)),
    stays(SINK, "2x2x2x2", lambda x: t.Add(nchw(x), nhwc(x))),
    fires(ISLAND, "?x2x3x4", between(swish), "logistic mul"),
    fires(ISLAND, "2x2x3x4", lambda x: map(nhwc, t.SplitV(nchw(x), [1, 3], 1, 2)), "split_v"),
    fires(ISLAND, "2x2x3x4 4x1x1", lambda x, y: nhwc(t.Mul(nchw(x), y)), "reshape mul"),
    stays(ISLAND, "2x2x3x4", lambda x: (t.Abs(y := nchw(x)), t.Exp(y))),
)


@pytest.mark.parametrize(
    ("network", "input"),
    [(resnet_18, "1x3x64x64"), (squeeze_and_excite, "1x3x5x5"), (cross_stage, "1x3x5x5")],
)
def test_a_channels_first_network_keeps_one_transpose(network, input):
    names = op_names(optimize_and_compare(as_text(input, network))[0])
    assert names.count("tfl.transpose") == 1
    assert network is not resnet_18 or "tfl.mul" not in names
