"""Softmax, dropout, and the activations that `registry.find` cannot take from nn as they are."""

from __future__ import annotations

import math

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.torch.ops.elementwise import clamp
from tensorkiln.frontends.torch.ops.promotion import (
    DType,
    as_dtype,
    axes_of,
    converted,
)
from tensorkiln.frontends.torch.ops.registry import Aliasing, Training, aten
from tensorkiln.ir import Op


@aten("relu")
def relu(x: Expr) -> Expr:
    return b.relu(x) if x.element.is_float else b.maximum(x, 0)


@aten("relu6")
def relu6(x: Expr) -> Expr:
    return hardtanh(x, 0, 6)


@aten("hardtanh")
def hardtanh(x: Expr, min_val: float = -1, max_val: float = 1) -> Expr:
    if (min_val, max_val) == (0, 6) and x.element.is_float:
        return b.op(tf.Relu6, x)
    return clamp(x, converted(min_val, x.element), converted(max_val, x.element))


@aten("gelu")
def gelu(x: Expr, approximate: str = "none") -> Expr:
    return b.op(nn.Gelu, x, approximate={"none": False, "tanh": True}[approximate])


@aten("elu")
def elu(x: Expr, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Expr:
    if input_scale == 1:
        y = b.op(nn.Elu, x, alpha=float(alpha))
    else:
        y = b.where(x > 0, x, b.op(tf.Expm1, x * input_scale) * alpha)
    return y if scale == 1 else y * scale


@aten("selu")
def selu(x: Expr) -> Expr:
    return b.op(tf.Selu, x)


@aten("leaky_relu")
def leaky_relu(x: Expr, negative_slope: float = 0.01) -> Expr:
    return b.op(nn.LeakyRelu, x, alpha=float(negative_slope))


@aten("rrelu")
def rrelu(x: Expr, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Expr:
    if training:
        raise Training("draws its slopes at random")
    return leaky_relu(x, (lower + upper) / 2)


@aten("prelu")
def prelu(x: Expr, weight: Expr) -> Expr:
    if x.rank < 2:
        return b.op(nn.PRelu, x, b.reshape(weight, []))
    return b.move_axis(b.op(nn.PRelu, b.move_axis(x, 1, -1), weight), -1, 1)


@aten("softplus")
def softplus(x: Expr, beta: float = 1, threshold: float = 20) -> Expr:
    scaled = x if beta == 1 else x * beta
    y = b.op(tf.Softplus, scaled)
    y = y if beta == 1 else y / beta
    # From 16 on, softplus(x) rounds to x in float32.
    return y if threshold >= 16 else b.where(scaled > threshold, x, y)


@aten("threshold")
def threshold_(x: Expr, threshold: float, value: float) -> Expr:
    return b.where(x <= converted(threshold, x.element), converted(value, x.element), x)


@aten("glu")
def glu(x: Expr, dim: int = -1) -> Expr:
    values, gates = b.split(x, 2, dim)
    return values * b.sigmoid(gates)


def _exponentiated(kind: type[Op], x: Expr, dim: int) -> Expr:
    if not x.rank:
        return b.reshape(b.op(kind, b.reshape(x, [1])), [])
    return b.op(kind, x, axes=(dim % x.rank - x.rank,))


@aten("softmax _softmax special_softmax")
def softmax(x: Expr, dim: int, dtype: DType = None, half_to_float: bool = False) -> Expr:
    return _exponentiated(nn.Softmax, as_dtype(x, dtype), dim)


@aten("log_softmax _log_softmax special_log_softmax")
def log_softmax(x: Expr, dim: int, dtype: DType = None, half_to_float: bool = False) -> Expr:
    return _exponentiated(nn.LogSoftmax, as_dtype(x, dtype), dim)


@aten("_safe_softmax")
def safe_softmax(x: Expr, dim: int, dtype: DType = None) -> Expr:
    is_masked = b.reduce_all(x == -math.inf, axes_of(x, dim), keep_dims=True)
    return b.where(is_masked, 0, softmax(x, dim, dtype))


@aten(
    "dropout feature_dropout alpha_dropout feature_alpha_dropout",
    aliasing=Aliasing.ALWAYS,
    put_back=lambda _, view, **__: view,
)
def dropout(x: Expr, p: float, train: bool | None) -> Expr:
    if p and train is not False:
        raise Training("drops values at random")
    return x


@aten("native_dropout")
def native_dropout(x: Expr, p: float, train: bool | None) -> tuple[Expr, Expr]:
    return dropout(x, p, train), b.fill(x.sizes, True)
