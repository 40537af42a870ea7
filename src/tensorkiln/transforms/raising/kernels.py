"""The tf and tfl ops that are an nn op by another name."""

from __future__ import annotations

from tensorkiln.dialects import nn, tf, tfl
from tensorkiln.ir import Op
from tensorkiln.rewrite import rule

L2_EPSILON = 1e-6  # The least norm that LiteRT's kernel divides by.


@rule
def raise_kernel(op: Op) -> nn.NnOp | None:
    """tfl.gelu(x)  ->  nn.gelu(x), and the like"""
    match op:
        case tfl.Gelu(x, approximate):
            return nn.Gelu(x, approximate)
        case tfl.HardSwish(x):
            return nn.HardSwish(x)
        case tfl.Elu(x) | tf.Elu(x):
            return nn.Elu(x)
        case tfl.LeakyRelu(x, alpha) | tf.LeakyRelu(x, alpha):
            return nn.LeakyRelu(x, float(alpha))
        case tfl.PRelu(x, slope):
            return nn.PRelu(x, slope)
        case tfl.Softmax(x, 1) | tf.Softmax(x):
            return nn.Softmax(x)
        case tfl.LogSoftmax(x) | tf.LogSoftmax(x):
            return nn.LogSoftmax(x)
        case tfl.L2Normalization(x):
            return nn.L2Norm(x, L2_EPSILON)
        case tfl.LocalResponseNormalization(x, radius, bias, alpha, beta):
            return nn.LocalResponseNorm(x, radius, radius, bias, alpha, beta)
    return None
