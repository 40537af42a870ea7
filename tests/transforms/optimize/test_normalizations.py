import numpy as np

from support.rules import family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import normalizations

L2, SHIFT = "recognize_l2_normalization", "drop_shift_before_softmax"
ARG_MAX, CONSTANT = "drop_softmax_before_arg_max", "drop_constant_before_softmax"
TINY_ROWS = {"inputs": [np.array([[0, 0, 0], [1e-8, 0, 2e-8], [1, -2, 3]], "f4")]}


def shifted(x, axis=-1):
    return t.Sub(x, t.ReduceMax(x, [axis], True))


def softmax(x, axis=-1, keep_dims=True):
    return t.Div(powers := t.Exp(x), t.Sum(powers, [axis], keep_dims))


def log_softmax(x, axis=-1):
    return t.Sub(x, t.Log(t.Sum(t.Exp(x), [axis], True)))


def normalized(axes, epsilon):
    return lambda x: t.Mul(x, t.Rsqrt(t.Maximum(t.Sum(t.Square(x), axes, True), epsilon)))


def by_norm(x):
    return t.Div(x, t.Maximum(t.Sqrt(t.Sum(t.Mul(x, x), [1], True)), 1e-6))


test_rules = family_test(
    normalizations,
    fires("recognize_softmax", "?x3", lambda x: softmax(shifted(x)), "softmax"),
    stays("recognize_softmax", "3x3", lambda x: softmax(x, 0)),
    stays("recognize_softmax", "3x3", lambda x: softmax(x, keep_dims=False)),
    fires("recognize_softmax", "?x3", lambda x: log_softmax(shifted(x)), "log_softmax"),
    stays("recognize_softmax", "3x3", lambda x: log_softmax(x, 0)),
    fires(SHIFT, "2x3", lambda x: t.Softmax(shifted(x)), "softmax"),
    stays(SHIFT, "3x3", lambda x: t.Softmax(shifted(x, 0))),
    fires(CONSTANT, "?x3", lambda x: t.Softmax(t.Add(x, 1e-9)), "softmax"),
    fires(CONSTANT, "3x3", lambda x: t.LogSoftmax(t.Sub(x, w(3, 1))), "log_softmax"),
    stays(CONSTANT, "3x3", lambda x: t.Softmax(t.Add(x, w(3)))),
    stays(CONSTANT, "3x3", lambda x: t.Softmax(t.Sub(1.0, x))),
    stays(CONSTANT, "3x3", lambda x: t.Softmax(t.Add(x, -1e9))),  # It rounds x away.
    fires(ARG_MAX, "4x3", lambda x: t.ArgMax(t.Softmax(x), 1), "arg_max"),
    stays(ARG_MAX, "4x3", lambda x: t.ArgMax(t.Softmax(x), 0)),
    stays(ARG_MAX, "4x3", lambda x: t.ArgMax(t.Softmax(x, -1.0), 1)),
    fires(L2, "?x3", normalized([1], 1e-12), "l2_normalization", **TINY_ROWS),
    fires(L2, "?x3", by_norm, "l2_normalization", **TINY_ROWS),
    stays(L2, "3x3", normalized([0, 1], 1e-12)),
    stays(L2, "3x3", normalized([1], 1e-7), **TINY_ROWS),
    fires("recognize_mean", "?x3x2", lambda x: t.Div(t.Sum(x, [1, 2]), 6.0), "mean"),
    stays("recognize_mean", "2x3", lambda x: t.Div(t.Sum(x, [1]), 2.0)),
    stays("recognize_mean", "2x3xi32", lambda x: t.Div(t.Sum(x, [1]), 3)),
)
