"""Elementwise activations. To add one, add its class here.

The frontends find it by name, whatever the case and the underscores, and `raise-to-nn` finds it
in formulas by its values. The forms use only ops that small devices have too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.ir import Value

ACTIVATIONS: dict[str, type[Activation]] = {}


def activation_named(name: str) -> type[Activation] | None:
    """Looks up an activation, so that `hard_swish`, `hardswish` and `HardSwish` are one."""
    return ACTIVATIONS.get(name.replace("_", "").lower())


class Activation(NnOp, common.Unary):
    # The attributes with which it is looked for in formulas.
    variants: ClassVar[Sequence[Mapping[str, Any]]] = ({},)

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__(name)
        ACTIVATIONS[cls.__name__.lower()] = cls


class Gelu(Activation, name="nn.gelu"):
    """`x · Φ(x)`. Approximated, Φ(x) is `(1 + tanh(√(2/π) · (x + 0.044715·x³))) / 2`."""

    approximate: bool = False
    variants = ({"approximate": False}, {"approximate": True})

    def decompose(self, x: Expr) -> Expr:
        if not self.approximate:
            return x * b.op(tf.Erfc, x * -math.sqrt(0.5)) * 0.5
        slope = math.sqrt(8 / math.pi)
        square = b.minimum(x * x, 25)  # Further out the gate is 0 or 1, and x³ only wastes range.
        return x * b.sigmoid((square * (slope * 0.044715) + slope) * x)


class Silu(Activation, name="nn.silu"):
    def decompose(self, x: Expr) -> Expr:
        return x * b.sigmoid(x)


class Mish(Activation, name="nn.mish"):
    def decompose(self, x: Expr) -> Expr:
        return x * b.tanh(b.op(tf.Softplus, x))


class HardSwish(Activation, name="nn.hard_swish"):
    def decompose(self, x: Expr) -> Expr:
        return (x * (1 / 6)) * b.op(tf.Relu6, x + 3)


class HardSigmoid(Activation, name="nn.hard_sigmoid"):
    def decompose(self, x: Expr) -> Expr:
        return b.op(tf.Relu6, x + 3) / 6


class LogSigmoid(Activation, name="nn.log_sigmoid"):
    def decompose(self, x: Expr) -> Expr:
        return -b.op(tf.Softplus, -x)


class Elu(Activation, name="nn.elu"):
    """`x` above 0, and `alpha · (exp(x) − 1)` below."""

    alpha: float = 1.0

    def primitive(self, x: Expr) -> Expr | None:
        return b.op(tf.Elu, x) if self.alpha == 1 else None

    def decompose(self, x: Expr) -> Expr:
        if self.alpha == 1:
            return b.relu(x) + (b.exp(b.minimum(x, 0)) + -1)  # Some devices cannot subtract.
        return b.where(x > 0, x, b.op(Elu, x) * self.alpha)


class Celu(Activation, name="nn.celu"):
    alpha: float = 1.0

    def decompose(self, x: Expr) -> Expr:
        return b.relu(x) + b.op(tf.Expm1, b.minimum(x, 0) / self.alpha) * self.alpha


class LeakyRelu(Activation, name="nn.leaky_relu"):
    alpha: float
    variants = ()

    def primitive(self, x: Expr) -> Expr:
        return b.op(tf.LeakyRelu, x, alpha=float(self.alpha))

    def decompose(self, x: Expr) -> Expr:
        return b.op(PRelu, x, float(self.alpha))


class PRelu(NnOp, common.Elementwise, name="nn.prelu"):
    """`x` above 0, and `slope · x` below. `slope` broadcasts against `x`."""

    x: Value
    slope: Value

    def decompose(self, x: Expr, slope: Expr) -> Expr:
        return b.relu(x) + b.minimum(x, 0) * slope


class HardShrink(Activation, name="nn.hard_shrink"):
    threshold: float = 0.5

    def decompose(self, x: Expr) -> Expr:
        return b.where(abs(x) > self.threshold, x, 0)


class SoftShrink(Activation, name="nn.soft_shrink"):
    threshold: float = 0.5

    def decompose(self, x: Expr) -> Expr:
        return x - b.clip(x, -self.threshold, self.threshold)


class TanhShrink(Activation, name="nn.tanh_shrink"):
    def decompose(self, x: Expr) -> Expr:
        return x - b.tanh(x)
