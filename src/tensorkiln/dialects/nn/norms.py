"""Ops that rescale a tensor by its own statistics, or by stored ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import divided
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.ir import Op, Value


def moments(x: Expr, axes: Sequence[int]) -> tuple[Expr, Expr]:
    """Returns the mean and the variance, which keep the axes."""
    mean = b.reduce_mean(x, axes, keep_dims=True)
    return mean, b.reduce_mean(b.op(tf.SquaredDifference, x, mean), axes, keep_dims=True)


def _affine(x: Expr, gain: Expr | None, bias: Expr | None) -> Expr:
    x = x if gain is None else x * gain
    return x if bias is None else x + bias


class Norm(NnOp):
    """It normalizes `x`, multiplies by `gain` and adds `bias`, both of which broadcast."""

    x: Value
    gain: Value | None = None
    bias: Value | None = None
    epsilon: float = 1e-5


class LayerNorm(Norm, name="nn.layer_norm"):
    """`(x − mean) / √(variance + epsilon)`, over `axes`."""

    axes: tuple[int, ...] = (-1,)

    def decompose(self, x: Expr, gain: Expr | None, bias: Expr | None) -> Expr:
        mean, variance = moments(x, self.axes)
        return _affine((x - mean) * b.rsqrt(variance + self.epsilon), gain, bias)


class RmsNorm(Norm, name="nn.rms_norm"):
    """`x / √(mean(x²) + epsilon)`, over `axes`."""

    axes: tuple[int, ...] = (-1,)

    def decompose(self, x: Expr, gain: Expr | None, bias: Expr | None) -> Expr:
        power = b.reduce_mean(b.square(x), self.axes, keep_dims=True)
        return _affine(x * b.rsqrt(power + self.epsilon), gain, bias)


class ChannelNorm(Norm):
    """`gain` and `bias` are vectors along the channels, which lie on `axis`."""

    axis: int = -1

    def decompose(self, x: Expr, gain: Expr | None, bias: Expr | None) -> Expr:
        # With channels last, the transposes cancel against those of the convolutions around it.
        normalized = self.normalize(b.move_axis(x, self.axis, -1))
        return b.move_axis(_affine(normalized, gain, bias), -1, self.axis)

    def normalize(self, x: Expr) -> Expr:
        raise NotImplementedError


class InstanceNorm(ChannelNorm, name="nn.instance_norm"):
    """A layer norm of each channel of each sample."""

    def normalize(self, x: Expr) -> Expr:
        return b.op(LayerNorm, x, epsilon=self.epsilon, axes=tuple(range(1, x.rank - 1)))


class GroupNorm(ChannelNorm, name="nn.group_norm"):
    """A layer norm of each group of adjacent channels of each sample."""

    groups: int = 1

    def normalize(self, x: Expr) -> Expr:
        batch, *space, _ = x.sizes
        channels = divided(x.value.dim(-1), self.groups)
        assert isinstance(channels, int)
        grouped = b.reshape(x, [batch, b.product(space), self.groups, channels])
        return b.reshape(b.op(LayerNorm, grouped, epsilon=self.epsilon, axes=(1, 3)), x.sizes)


class BatchNorm(NnOp, name="nn.batch_norm"):
    """`(x − mean) / √(variance + epsilon) · gain + bias`, whose other operands broadcast
    against `x` once its `axis` is last.
    """

    x: Value
    mean: Value
    variance: Value
    gain: Value | None = None
    bias: Value | None = None
    epsilon: float = 1e-5
    axis: int = -1

    def decompose(
        self, x: Expr, mean: Expr, variance: Expr, gain: Expr | None, bias: Expr | None
    ) -> Expr:
        # One factor and one offset, which a layer before it can absorb.
        factor = _affine(b.rsqrt(variance + self.epsilon), gain, None)
        offset = -(mean * factor) if bias is None else bias - mean * factor
        return b.move_axis(b.move_axis(x, self.axis, -1) * factor + offset, -1, self.axis)


class L2Norm(NnOp, name="nn.l2_norm"):
    """`x / max(‖x‖, epsilon)`, over `axes`."""

    x: Value
    epsilon: float = 1e-6
    axes: tuple[int, ...] = (-1,)

    def decompose(self, x: Expr) -> Expr:
        squares = b.reduce_sum(x * x, self.axes, keep_dims=True)
        return x * b.rsqrt(b.maximum(squares, self.epsilon**2))


class LocalResponseNorm(NnOp, name="nn.local_response_norm"):
    """`x / (bias + alpha · Σ x²) ^ beta`, over the channels from `before` to `after` each one."""

    x: Value
    before: int
    after: int
    bias: float
    alpha: float
    beta: float

    def primitive(self, x: Expr) -> Expr | None:
        if self.before != self.after or x.rank != 4:
            return None
        factors = {"bias": self.bias, "alpha": self.alpha, "beta": self.beta}
        return b.op(tf.LRN, x, depth_radius=self.before, **factors)

    def decompose(self, x: Expr) -> Expr:
        channels = np.arange(x.value.dim(-1))
        distances = channels[:, None] - channels
        band = b.tensor((distances >= -self.before) & (distances <= self.after), x.element)
        return x / (((x * x) @ band) * float(self.alpha) + float(self.bias)) ** float(self.beta)


class Exponentiating(NnOp):
    """Its `axes` are normalized together."""

    x: Value
    axes: tuple[int, ...] = (-1,)

    def along_last_axis(self, kind: type[Op], x: Expr) -> Expr | None:
        if len(self.axes) != 1:
            return None
        if self.axes == (-1,):  # Its rank need not be known.
            return b.op(kind, x)
        return b.move_axis(b.op(kind, b.move_axis(x, self.axes[0], -1)), -1, self.axes[0])

    def parts(self, x: Expr) -> tuple[Expr, Expr, Expr]:
        """Returns s = x − max(x), exp(s) and Σ exp(s)."""
        shifted = x - b.reduce_max(x, self.axes, keep_dims=True)
        powers = b.exp(shifted)
        return shifted, powers, b.reduce_sum(powers, self.axes, keep_dims=True)


class Softmax(Exponentiating, name="nn.softmax"):
    def primitive(self, x: Expr) -> Expr | None:
        return self.along_last_axis(tf.Softmax, x)

    def decompose(self, x: Expr) -> Expr:
        _, powers, total = self.parts(x)
        return powers / total


class LogSoftmax(Exponentiating, name="nn.log_softmax"):
    def primitive(self, x: Expr) -> Expr | None:
        return self.along_last_axis(tf.LogSoftmax, x)

    def decompose(self, x: Expr) -> Expr:
        shifted, _, total = self.parts(x)
        return shifted - b.log(total)
