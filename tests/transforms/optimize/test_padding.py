import numpy as np

from support.rules import family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import padding

CONV, POOL = "fold_pad_into_convolution", "fold_pad_into_max_pool"


def around(before, after, channels=0):
    return [[0, 0], [before, after], [before, after], [0, channels]]


def conv(amounts, stride=1, dilation=1):
    options = {"stride_h": stride, "stride_w": stride}
    options |= {"dilation_h_factor": dilation, "dilation_w_factor": dilation}
    return lambda x: t.Conv2D(t.Pad(x, amounts), w(3, 3, 3, 2), **options)


def channels_first(x):
    padded = t.Pad(x, [[0, 0], [0, 0], [1, 1], [0, 1]])
    return t.Conv2D(t.Transpose(padded, [0, 2, 3, 1]), w(3, 3, 2, 2))


def conv_1d(amounts):
    def graph(x):
        rows = t.Transpose(t.Pad(x, [[0, 0], [0, 0], amounts]), [0, 2, 1])
        return t.Conv2D(t.ExpandDims(rows, 1), w(3, 1, 3, 2))

    return graph


test_rules = family_test(
    padding,
    fires("pad_with_zeros", "3", lambda x: t.PadV2(x, [[1, 2]], 0.0), "pad"),
    stays("pad_with_zeros", "3", lambda x: t.PadV2(x, [[1, 2]], 1.0)),
    fires("merge_pads", "3", lambda x: t.Pad(t.Pad(x, [[1, 2]]), [[3, 0]]), "pad"),
    stays("merge_pads", "3", lambda x: t.Pad(t.PadV2(x, [[1, 2]], 1.0), [[3, 0]])),
    fires(CONV, "?x?x?x2", conv(around(1, 1)), "conv_2d"),
    fires(CONV, "1x6x6x2", conv(around(2, 2), dilation=2), "conv_2d"),
    fires(CONV, "1x6x6x2", conv(around(0, 1), stride=2), "conv_2d"),
    fires(CONV, "1x6x6x2", conv(around(0, 2), stride=2), "conv_2d"),
    fires(CONV, "1x7x7x2", conv(around(1, 1), stride=2), "conv_2d"),
    fires(CONV, "1x2x4x4", channels_first, "transpose conv_2d"),
    fires(CONV, "?x2x5", conv_1d([1, 1]), "transpose reshape conv_2d"),
    fires(CONV, "?x2x?", conv_1d([1, 1]), "transpose expand_dims conv_2d"),
    stays(CONV, "1x2x5", conv_1d([2, 0])),
    stays(CONV, "1x6x6x2", conv(around(1, 1), stride=2)),  # The same size, but shifted.
    stays(CONV, "1x?x?x2", conv(around(1, 1), stride=2)),
    stays(CONV, "1x6x6x2", conv(around(1, 2))),
    stays(CONV, "1x6x6x1", conv(around(1, 1, channels=1))),
    fires(
        POOL,
        "1x4x4x2",
        lambda x: t.MaxPool2D(t.PadV2(x, around(1, 1), -np.inf), 3, 3),
        "max_pool_2d",
    ),
    fires(
        POOL,
        "1x4x4x2",
        lambda x: t.MaxPool2D(t.Pad(t.Relu(x), around(1, 1)), 3, 3),
        "relu max_pool_2d",
    ),
    stays(POOL, "1x4x4x2", lambda x: t.MaxPool2D(t.Pad(x, around(1, 1)), 3, 3)),
    stays(POOL, "1x4x4x2", lambda x: t.AveragePool2D(t.Pad(t.Relu(x), around(1, 1)), 3, 3)),
)
