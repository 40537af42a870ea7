import numpy as np
import pytest

from support.mlir import assert_same_values, op_names
from support.nn_graphs import module_of, normal
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.text import print_module

X = normal(2, 3, 4) * 3
GAIN, BIAS = normal(4), normal(4, seed=1)
ALLOWED = np.tri(3, dtype=bool)


def mean(x, axis=-1):
    return b.reduce_mean(x, axis, keep_dims=True)


def centered(x):
    return x - mean(x)


def as_onnx(x):
    d = centered(x)
    return d / b.sqrt(mean(d**2) + 1e-5) * GAIN + BIAS


def as_tensorflow(x, sign=-1):
    m = mean(x)
    s = b.rsqrt(mean(b.op(tf.SquaredDifference, x, m)) + 1e-5) * GAIN
    return x * s + (BIAS + m * s * sign)


def as_flax(x):
    m = b.expand_dims(b.reduce_sum(x, -1), -1) / 4
    return (x - m) * (b.rsqrt(b.maximum(mean(x * x) - m * m, 0) + 1e-5) * GAIN)


def softmax(x, axis=-1):
    powers = b.exp(x - b.reduce_max(x, axis, keep_dims=True))
    return powers / b.reduce_sum(powers, axis, keep_dims=True)


def attention(x, mask=lambda scores: scores, axis=-1):
    return softmax(mask(b.op(tf.BatchMatMulV2, x, x, adj_y=True) / 8), axis) @ x


def capped_elu(x):
    return b.where(x > 0, x, b.op(tf.Expm1, b.where(x > 0, 0, x)))


FORMULAS = [
    ("gelu", lambda x: 0.5 * x * (1 + b.op(tf.Erf, x / b.sqrt(b.tensor(2.0))))),
    ("gelu", lambda x: 0.5 * x * b.op(tf.Erfc, -x * 0.5**0.5)),
    ("gelu", lambda x: 0.5 * x * (1 + b.tanh(0.7978845608 * (x + 0.044715 * x**3)))),
    ("silu", lambda x: x / (1 + b.exp(-x))),
    ("mish", lambda x: x * b.tanh(b.log(1 + b.exp(x)))),
    ("hard_swish", lambda x: x * b.clip(x / 6 + 0.5, 0, 1)),
    ("elu", capped_elu),
    ("elu", lambda x: b.op(tf.Elu, x)),
    ("softmax", softmax),
    ("log_softmax", lambda x: x - b.log(b.reduce_sum(b.exp(x), 1, keep_dims=True))),
    ("layer_norm", as_onnx),
    ("layer_norm", as_tensorflow),
    ("layer_norm", as_flax),
    ("rms_norm", lambda x: GAIN * (x * b.rsqrt(mean(x**2) + 1e-6))),
    ("attention", attention),
    ("attention", lambda x: attention(x, lambda s: s + (ALLOWED - 1) * 1e4)),
    ("attention", lambda x: attention(x, lambda s: b.where(b.tensor(ALLOWED), s, -1e9))),
]
LOOKALIKES = [
    lambda x: 0.5 * x * b.op(tf.Erfc, x),
    lambda x: x * b.sigmoid(x * 1.001),
    lambda x: x * b.sigmoid(x * GAIN),
    lambda x: b.where(x == 0.3, 1, x * b.op(tf.Relu6, x + 2) / 6),
    lambda x: as_tensorflow(x, sign=1),
    lambda x: centered(x) * b.rsqrt(mean(x * x) + 1e-5),
    lambda x: (x - mean(x, 1)) * b.rsqrt(mean(b.square(centered(x))) + 1e-5),
    lambda x: x * b.rsqrt(mean(x * x) * 2 + 1e-5),
    lambda x: b.exp(x) / b.reduce_sum(b.exp(x * 2), -1, keep_dims=True),
]


def raised(graph):
    text = print_module(module_of(graph, X, dynamic=[0]))
    return op_names(assert_same_values(text, "raise-to-nn", inputs=[X], rtol=1e-4, atol=1e-5))


@pytest.mark.parametrize(("name", "graph"), FORMULAS)
def test_a_formula_becomes_one_op(name, graph):
    assert raised(graph) == [f"nn.{name}"]


@pytest.mark.parametrize("graph", LOOKALIKES)
def test_a_lookalike_stays(graph):
    assert not any(name.startswith("nn.") for name in raised(graph))


@pytest.mark.parametrize(
    "graph",
    [
        lambda x: attention(x, axis=1),
        lambda x: attention(x, b.tanh),
        lambda x: attention(x, lambda s: b.where(b.tensor(ALLOWED), s, -1)),
    ],
)
def test_other_weights_are_no_attention(graph):
    assert {name for name in raised(graph) if name.startswith("nn.")} == {"nn.softmax"}


def test_a_constant_that_widens_a_norm_stays_outside():
    names = raised(lambda x: b.op(nn.RmsNorm, x) * normal(2, 1, 1, 1))
    assert names == ["nn.rms_norm", "tf.Mul"]


@pytest.mark.parametrize("kind", [nn.Gelu, nn.Silu, nn.Mish, nn.HardSwish, nn.TanhShrink])
def test_an_activation_is_found_in_its_own_decomposition(kind):
    assert raised(lambda x: b.Expr(kind(x.value).decomposed())) == [kind.name]
