"""Activations, softmax and dropout."""

from __future__ import annotations

import math

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.frontends.onnx.node import (
    MICROSOFT,
    Ints,
    Maybe,
    Node,
    choose,
    plus,
    translates,
)
from tensorkiln.ir import (
    BOOL,
    I32,
    Declined,
)

TRAINING = "the model was exported in training mode; call model.eval() and export it again"


translates("LeakyRelu")(lambda x, *, alpha=0.01: b.op(nn.LeakyRelu, x, alpha=alpha))
translates("ThresholdedRelu")(lambda x, *, alpha=1.0: b.where(x > alpha, x, 0))
translates("PRelu")(lambda x, slope: b.op(nn.PRelu, x, slope))


@translates("Gelu", MICROSOFT + "Gelu")
def gelu(x: Expr, *, approximate: str = "none") -> Expr:
    is_approximate = choose("approximate", approximate, {"none": False, "tanh": True})
    return b.op(nn.Gelu, x, approximate=is_approximate)


translates(MICROSOFT + "BiasGelu")(lambda x, bias: gelu(x + bias))
translates(MICROSOFT + "FastGelu")(lambda x, bias=None: gelu(plus(x, bias), approximate="tanh"))
translates("GeGLU")(lambda x, y, *, approximate="none": gelu(x, approximate=approximate) * y)


@translates("Swish")
def swish(x: Expr, *, alpha: float = 1.0) -> Expr:
    return b.op(nn.Silu, x) if alpha == 1 else x * b.sigmoid(x * alpha)


translates(MICROSOFT + "QuickGelu")(lambda x, *, alpha=1.702: swish(x, alpha=alpha))
translates("SwiGLU")(lambda x, y, *, alpha=1.0: swish(x, alpha=alpha) * y)


@translates("HardSigmoid")
def hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return b.op(nn.HardSigmoid, x)
    return b.clip(x * alpha + beta, 0, 1)


@translates("Selu")
def selu(x: Expr, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Expr:
    return b.op(nn.Elu, x, alpha=alpha) * gamma


@translates("Shrink")
def shrink(x: Expr, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    return b.where(x < -lambd, x + bias, b.where(x > lambd, x - bias, 0))


def softmax_axes(x: Expr, axis: int | None, opset: int) -> Ints:
    """Returns the axes to normalize together: before opset 13, all from `axis` on."""
    if axis is None:
        axis = -1 if opset >= 13 else 1
    if axis == -1:
        return (-1,)
    first = positive_axis(axis, x.rank) - x.rank
    return (first, *(n for n in range(first + 1, 0) if opset < 13 and x.shape[n] != 1))


@translates("Softmax")
def softmax(x: Expr, *, axis: int | None = None, node: Node) -> Expr:
    return b.op(nn.Softmax, x, axes=softmax_axes(x, axis, node.opset))


@translates("LogSoftmax")
def log_softmax(x: Expr, *, axis: int | None = None, node: Node) -> Expr:
    return b.op(nn.LogSoftmax, x, axes=softmax_axes(x, axis, node.opset))


@translates("Hardmax")
def hardmax(x: Expr, *, axis: int | None = None, node: Node) -> Expr:
    first, *others = (n % x.rank for n in softmax_axes(x, axis, node.opset))
    rows = b.reshape(x, [*x.sizes[:first], b.product(x.sizes[first:])]) if others else x
    winners = b.op(tf.ArgMax, rows, first, output_type=I32)
    hot = b.op(tf.OneHot, winners, rows.size(first), 1.0, 0.0, axis=first)
    return b.reshape(b.cast(hot, x.element), x.sizes)


@translates("Dropout")
def dropout(
    x: Expr, ratio: Maybe = None, training_mode: Maybe = None, *, seed: int = 0, node: Node
) -> tuple[Expr, Maybe]:
    if (
        training_mode is not None
        and training_mode.value.item
        and (ratio is None or ratio.value.item)
    ):
        raise Declined(TRAINING)
    return x, b.fill(x.sizes, 1, BOOL if node.opset >= 10 else x.element) if node.uses(1) else None
