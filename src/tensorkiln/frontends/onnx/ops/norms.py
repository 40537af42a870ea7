"""Norms. All take their statistics in float32 or wider, whatever `stash_type` says."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.nn.norms import moments
from tensorkiln.frontends.onnx.node import (
    MICROSOFT,
    Ints,
    Maybe,
    Node,
    only,
    plus,
    translates,
)
from tensorkiln.frontends.onnx.ops.activations import TRAINING
from tensorkiln.frontends.onnx.tensors import element_numbered
from tensorkiln.ir import (
    I32,
    Declined,
)


def _from_axis(x: Expr, axis: int) -> Ints:
    return (-1,) if axis == -1 else tuple(range(positive_axis(axis, x.rank) - x.rank, 0))


@translates("BatchNormalization")
def batch_norm(
    x: Expr,
    gain: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
) -> Expr:
    if training_mode or (node.opset < 14 and len(node.used) > 1):
        raise Declined(TRAINING)
    stored = (b.cast(each, x.element) for each in (mean, variance, gain, bias))
    return b.op(nn.BatchNorm, x, *stored, epsilon=epsilon, axis=1 if spatial and x.rank > 1 else -1)


@translates("InstanceNormalization")
def instance_norm(x: Expr, gain: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    """Exporters write a group norm as this, on an image reshaped to [batch, groups, rest]."""
    if isinstance(x.value.op, tf.Reshape) and x.rank == 3 and (groups := x.shape[1]):
        image = Expr(x.value.op.input)
        batch, channels, *_ = (*image.value.dims_or_unknown(2), None, None)
        if batch == x.value.dims[0] and isinstance(channels, int) and channels % groups == 0:
            y = b.reshape(
                b.op(nn.GroupNorm, image, epsilon=epsilon, axis=1, groups=groups), x.sizes
            )
            is_plain = np.all(gain.value.constant == 1) and np.all(bias.value.constant == 0)
            return y if is_plain else y * gain[:, None] + bias[:, None]
    return b.op(nn.InstanceNorm, x, gain, bias, epsilon=epsilon, axis=1)


@translates("GroupNormalization")
def group_norm(
    x: Expr,
    gain: Expr,
    bias: Expr,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> Expr:
    if node.opset < 21:  # They had an entry for each group.
        groups = b.arange(x.size(1)) // (x.size(1) // num_groups)
        gain, bias = b.gather(gain, groups), b.gather(bias, groups)
    return b.op(nn.GroupNorm, x, gain, bias, epsilon=epsilon, axis=1, groups=num_groups)


@translates("LayerNormalization")
def layer_norm(
    x: Expr,
    gain: Expr,
    bias: Maybe = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> tuple[Expr, ...]:
    y = b.op(nn.LayerNorm, x, gain, bias, epsilon=epsilon, axes=(axes := _from_axis(x, axis)))
    if not node.uses(1, 2):
        return (y,)
    mean, variance = moments(b.cast(x, element_numbered(stash_type)), axes)
    return y, mean, b.rsqrt(variance + epsilon)


@translates("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Expr, gain: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    if x.element == gain.element:
        return b.op(nn.RmsNorm, x, gain, epsilon=epsilon, axes=_from_axis(x, axis))
    return (
        b.cast(b.op(nn.RmsNorm, x, epsilon=epsilon, axes=_from_axis(x, axis)), gain.element) * gain
    )


@translates(MICROSOFT + "SkipLayerNormalization")
def skip_layer_norm(
    x: Expr,
    skip: Expr,
    gain: Expr,
    shift: Maybe = None,
    bias: Maybe = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Maybe, ...]:
    total = plus(x, bias) + skip
    return b.op(nn.LayerNorm, total, gain, shift, epsilon=epsilon), None, None, total


@translates(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Expr, skip: Expr, gain: Expr, bias: Maybe = None, *, epsilon: float = 1e-12
) -> tuple[Maybe, ...]:
    total = plus(x, bias) + skip
    return b.op(nn.RmsNorm, total, gain, epsilon=epsilon), None, None, total


@translates(MICROSOFT + "EmbedLayerNormalization")
def embed_layer_norm(
    ids: Expr,
    segment_ids: Maybe = None,
    words: Maybe = None,
    positions: Maybe = None,
    segments: Maybe = None,
    gain: Maybe = None,
    bias: Maybe = None,
    mask: Maybe = None,
    position_ids: Maybe = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Expr, ...]:
    """Returns the norm, each row's length by `mask`, and the sum of the embeddings."""
    if words is None or positions is None:
        raise ValueError("it lacks an embedding table")
    placed = positions[: ids.size(1)] if position_ids is None else b.gather(positions, position_ids)
    total = b.gather(words, ids) + placed
    if segments is not None and segment_ids is not None:
        total += b.gather(segments, segment_ids)
    lengths = b.fill([ids.size(0)], 0) if mask is None else b.reduce_sum(b.cast(mask == 1, I32), 1)
    return b.op(nn.LayerNorm, total, gain, bias, epsilon=epsilon), lengths, total


@translates("MeanVarianceNormalization")
def mean_variance_norm(x: Expr, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Expr:
    mean, variance = moments(x, axes)
    return (x - mean) / (b.sqrt(variance) + epsilon)


@translates("LpNormalization")
def lp_norm(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    """Normalizes each vector, but leaves one of zeros as it is."""
    only("p", p, 1, 2)
    total = b.reduce_sum(abs(x) if p == 1 else x * x, axis, True)
    return x / b.where(total > 0, total if p == 1 else b.sqrt(total), 1)


@translates("LRN")
def local_response_norm(
    x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Expr:
    factors = {"bias": bias, "alpha": alpha / size, "beta": beta}
    y = b.op(
        nn.LocalResponseNorm,
        b.move_axis(x, 1, -1),
        before=(size - 1) // 2,
        after=size // 2,
        **factors,
    )
    return b.move_axis(y, -1, 1)
