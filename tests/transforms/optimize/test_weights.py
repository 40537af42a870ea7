import numpy as np
import pytest

from support.mlir import run_passes
from support.rules import RELU, SAME, as_text, family_test, fires, stays, t, w
from tensorkiln import pipeline
from tensorkiln.dialects import tfl
from tensorkiln.ir import const
from tensorkiln.transforms.optimize import weights

AFTER, BEFORE = "fold_arithmetic_after_layer", "fold_arithmetic_before_layer"
TOWARD = "move_factor_toward_layer"
IMAGE, VOLUME = "1x5x5x4", "1x3x3x3x4"

# Each makes 8 channels of 4.
LAYERS = [
    (IMAGE, lambda x: t.Conv2D(x, w(8, 3, 3, 4), w(8)), "conv_2d"),
    (IMAGE, lambda x: t.Conv2D(x, w(8, 3, 3, 2)), "conv_2d"),
    (IMAGE, lambda x: t.DepthwiseConv2D(x, w(1, 3, 3, 8), depth_multiplier=2), "depthwise_conv_2d"),
    (VOLUME, lambda x: t.Conv3D(x, w(2, 2, 2, 4, 8)), "conv_3d"),
    ("?x4", lambda x: dense(x), "fully_connected"),
    ("2x3x4", lambda x: dense(x, keep_num_dims=True), "fully_connected"),
]
TRANSPOSED = [
    (IMAGE, lambda x: t.TransposeConv([1, 7, 7, 8], w(8, 3, 3, 4), x), "transpose_conv"),
    (
        VOLUME,
        lambda x: t.Conv3DTranspose([1, 4, 4, 4, 8], w(2, 2, 2, 8, 4), x),
        "conv_3d_transpose",
    ),
]


def dense(x, **options):
    return t.FullyConnected(x, w(8, 4), **options)


def norm(x, channels):
    return t.Sub(w(1, channels), t.Div(t.Add(x, w(channels)), w(channels) + 2))


def conv_1d(x):
    return t.Squeeze(t.Conv2D(t.ExpandDims(x, 1), w(8, 1, 3, 4)), (1,))


def shared_weights(x, y):
    filter = const(w(40, 40))
    return t.Mul(t.FullyConnected(x, filter), w(40)), t.FullyConnected(y, filter)


def twins(x, y):
    return [t.Mul(t.FullyConnected(each, w(40, 40)), w(40)) for each in (x, y)]


def forked(x, last):
    y = norm(x, 4)
    return dense(y), last(y)


def scores(x, keys, **options):
    queries = t.Transpose(t.Reshape(dense(x, **options), [3, 2, 4]), [1, 0, 2])
    return t.Div(t.BatchMatMul(queries, keys), 2.0)


test_rules = family_test(
    weights,
    *(
        fires(AFTER, x, lambda x, f=f: t.Relu(norm(f(x), 8)), op)
        for x, f, op in LAYERS + TRANSPOSED
    ),
    *(fires(BEFORE, x, lambda x, f=f: f(norm(x, 4)), op) for x, f, op in LAYERS),
    *(fires(BEFORE, x, lambda x, f=f: f(t.Mul(x, w(4))), op) for x, f, op in TRANSPOSED),
    fires(AFTER, "?x6x4", lambda x: t.Relu(norm(conv_1d(x), 8)), "reshape conv_2d reshape"),
    fires(AFTER, "?x?x4", lambda x: t.Relu(norm(conv_1d(x), 8)), "expand_dims conv_2d squeeze"),
    fires(AFTER, "2x40 2x40", twins, "fully_connected fully_connected"),
    fires(
        AFTER, "2x1", lambda x: norm(t.FullyConnected(norm(x, 1), w(1, 1)), 1), "fully_connected"
    ),
    fires(
        BEFORE, "?x2x2", lambda x: dense(t.Reshape(norm(x, 2), [-1, 4])), "reshape fully_connected"
    ),
    stays(AFTER, "2x4", lambda x: t.Add(dense(x), w(1, 1, 8))),  # It adds an axis.
    fires(TOWARD, "3x4 2x4x3", scores, "fully_connected reshape transpose batch_matmul"),
    stays(TOWARD, "3x4 2x4x3", lambda x, y: scores(x, y, fused_activation_function=RELU)),
    stays(AFTER, "8x4", lambda x: t.Add(dense(x), w(8, 1))),
    stays(AFTER, "2x4", lambda x: t.Add(t.FullyConnected(x, w(1, 4)), w(3))),
    stays(AFTER, "2x4", lambda x: t.Mul(dense(x, fused_activation_function=RELU), w(8))),
    stays(AFTER, "2x4", lambda x: (y := dense(x), t.Mul(y, w(8)))),
    stays(AFTER, "2x4", lambda x: t.Div(w(8), dense(x))),
    stays(AFTER, "2x4", lambda x: t.Mul(dense(x), np.inf)),
    stays(AFTER, "2x4", lambda x: t.Mul(t.FullyConnected(x, w(8, 4) * 1e30), 1e30)),
    stays(
        AFTER, "2x4", lambda x: t.Mul(t.FullyConnected(x, t.Dequantize(w(8, 4).astype("f2"))), 2.0)
    ),
    stays(AFTER, "2x40 2x40", shared_weights),
    fires(
        BEFORE,
        "2x4",
        lambda x: forked(x, lambda y: t.FullyConnected(y, w(3, 4))),
        "fully_connected fully_connected",
    ),
    stays(BEFORE, "2x4", lambda x: forked(x, t.Tanh)),
    stays(BEFORE, IMAGE, lambda x: t.Conv2D(t.Add(x, 1.0), w(8, 3, 3, 4), padding=SAME)),
    stays(BEFORE, IMAGE, lambda x: TRANSPOSED[0][1](t.Add(x, 1.0))),
    stays(BEFORE, "2x4", lambda x: dense(t.Sub(x, 1e6))),
    stays(BEFORE, "2x1", lambda x: dense(t.Mul(x, w(4)))),
    stays(BEFORE, "2x4", lambda x: dense(t.Mul(x, w(4), RELU))),
)


@pytest.mark.parametrize(("steps", "passes"), [("Add Sub", 0), ("Add Mul Add Div Sub Mul", 1)])
def test_weights_are_scaled_at_most_once(steps, passes, monkeypatch):
    def graph(x):
        x = dense(x)
        for step in steps.split():
            x = getattr(t, step)(x, w(8) + 2)
        return x

    calls, scaled = [], weights._scaled
    monkeypatch.setattr(weights, "_scaled", lambda *given: calls.append(1) or scaled(*given))
    module = run_passes(as_text("2x4", graph), *pipeline.optimize_tfl())
    assert [type(op) for op in module.walk() if isinstance(op, tfl.TflOp)] == [tfl.FullyConnected]
    assert len(calls) == passes
