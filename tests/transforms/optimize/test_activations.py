import numpy as np

from support.rules import RELU6, family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import activations

FORMULA, RECTIFIER = "recognize_activation", "recognize_rectifier"
BRANCHES, MAXIMUM = "recognize_branches", "recognize_leaky_maximum"
WIDE = {"inputs": [np.linspace(-8, 8, 18, dtype="f4").reshape(6, 3)]}
SLOPE = 0.7978845608


def gate(x, shift=3.0):
    return t.Relu6(t.Add(x, shift))


def tanh_gelu(x, inner):
    return t.Mul(t.Mul(0.5, x), t.Add(1.0, t.Tanh(inner)))


def cubic(x, cube, factor=0.044715):
    return t.Mul(SLOPE, t.Add(x, t.Mul(factor, cube)))


SPELLINGS = [
    (FORMULA, lambda x: t.Mul(t.Mul(x, gate(x)), 1 / 6), "hard_swish"),
    (FORMULA, lambda x: t.Mul(t.Div(gate(x), 6.0), x), "hard_swish"),
    (FORMULA, lambda x: t.Mul(t.Mul(x, 1 / 6), t.Add(3.0, x, RELU6)), "hard_swish"),
    (
        FORMULA,
        lambda x: t.Mul(x, t.Minimum(t.Maximum(t.Add(t.Div(x, 6.0), 0.5), 0.0), 1.0)),
        "hard_swish",
    ),
    (FORMULA, lambda x: tanh_gelu(x, cubic(x, t.Pow(x, 3.0))), "gelu"),
    (FORMULA, lambda x: tanh_gelu(x, cubic(x, t.Mul(t.Mul(x, x), x))), "gelu"),
    (
        FORMULA,
        lambda x: tanh_gelu(x, t.Mul(t.Mul(x, SLOPE), t.Add(1.0, t.Mul(t.Mul(0.044715, x), x)))),
        "gelu",
    ),
    (RECTIFIER, lambda x: t.Add(t.Relu(x), t.Mul(w(3), t.Relu(t.Neg(x)))), "prelu"),
    (RECTIFIER, lambda x: t.Sub(t.Relu(x), t.Mul(0.1, t.Relu(t.Neg(x)))), "leaky_relu"),
    (RECTIFIER, lambda x: t.Add(t.Mul(t.Minimum(x, 0.0), w(3)), t.Maximum(x, 0.0)), "prelu"),
    ("recognize_logistic", lambda x: t.Div(1.0, t.Add(1.0, t.Exp(t.Neg(x)))), "logistic"),
    (MAXIMUM, lambda x: t.Maximum(t.Mul(x, 0.2), x), "leaky_relu"),
    (BRANCHES, lambda x: t.SelectV2(t.GreaterEqual(x, 0.0), x, t.Mul(3.0, x)), "leaky_relu"),
    (BRANCHES, lambda x: t.Select(t.Greater(0.0, x), t.Mul(w(3), x), x), "prelu"),
    (FORMULA, lambda x: t.SelectV2(t.Greater(x, 0.0), x, t.Sub(t.Exp(x), 1.0)), "elu"),
]
LOOKALIKES = [
    (FORMULA, lambda x: t.Mul(t.Mul(x, gate(x, 2.0)), 1 / 6)),
    (FORMULA, lambda x: t.Mul(t.Mul(x, gate(x)), 0.16)),
    (FORMULA, lambda x: t.Mul(t.Mul(x, gate(x)), np.full((2, 1, 1), 1 / 6, "f4"))),
    (FORMULA, lambda x: t.Mul(t.Mul(x, gate(x), RELU6), 1 / 6)),
    (FORMULA, lambda x: t.Mul(t.Mul(t.Abs(x), gate(x)), 1 / 6)),
    (FORMULA, lambda x: tanh_gelu(x, cubic(x, t.Pow(x, 3.0), 0.04))),
    (RECTIFIER, lambda x: t.Add(t.Relu(x), t.Mul(w(2, 1, 3), t.Relu(t.Neg(x))))),
    ("recognize_logistic", lambda x: t.Div(1.0, t.Add(2.0, t.Exp(x)))),
    (MAXIMUM, lambda x: t.Maximum(t.Mul(x, 2.0), x)),
    (BRANCHES, lambda x: t.SelectV2(t.Less(x, 0.0), x, t.Mul(3.0, x))),
    (BRANCHES, lambda x: t.SelectV2(t.Greater(x, 1.0), x, t.Mul(3.0, x))),
    (FORMULA, lambda x: t.SelectV2(t.Greater(x, 0.0), x, t.Exp(x))),
]

test_rules = family_test(
    activations,
    *(fires(rule, "?x3", graph, left, **WIDE) for rule, graph, left in SPELLINGS),
    *(stays(rule, "?x3", graph, **WIDE) for rule, graph in LOOKALIKES),
)
