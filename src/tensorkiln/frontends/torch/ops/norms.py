"""Normalization. The native forms also return the statistics, which few models use."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.frontends.torch.ops.promotion import (
    Ints,
    Sizes,
)
from tensorkiln.frontends.torch.ops.reductions import vector_norm
from tensorkiln.frontends.torch.ops.registry import Training, aten

Statistics = tuple[Expr, Callable[[], Expr], Callable[[], Expr]]
_UPDATES = "normalizes by the batch's own statistics, and updates the stored ones"


def _with_statistics(
    y: Expr, x: Expr, axes: Ints, eps: float, sizes: Sizes | None = None
) -> Statistics:
    def shaped(statistic: Expr) -> Expr:
        return statistic if sizes is None else b.reshape(statistic, sizes)

    return (
        y,
        lambda: shaped(nn.moments(x, axes)[0]),
        lambda: shaped(b.rsqrt(nn.moments(x, axes)[1] + eps)),
    )


@aten("layer_norm")
def layer_norm(
    x: Expr,
    normalized_shape: Sizes,
    weight: Expr | None = None,
    bias: Expr | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Expr:
    axes = tuple(range(-len(normalized_shape), 0))
    return b.op(nn.LayerNorm, x, weight, bias, epsilon=float(eps), axes=axes)


@aten("native_layer_norm")
def native_layer_norm(
    x: Expr, normalized_shape: Sizes, weight: Expr | None, bias: Expr | None, eps: float
) -> Statistics:
    y = layer_norm(x, normalized_shape, weight, bias, eps)
    return _with_statistics(y, x, range(-len(normalized_shape), 0), eps)


@aten("rms_norm")
def rms_norm(
    x: Expr, normalized_shape: Sizes, weight: Expr | None = None, eps: float | None = None
) -> Expr:
    epsilon = float(np.finfo(x.dtype).eps if eps is None else eps)
    return b.op(
        nn.RmsNorm, x, weight, epsilon=epsilon, axes=tuple(range(-len(normalized_shape), 0))
    )


@aten("group_norm")
def group_norm(
    x: Expr,
    num_groups: int,
    weight: Expr | None = None,
    bias: Expr | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Expr:
    return b.op(nn.GroupNorm, x, weight, bias, epsilon=float(eps), axis=1, groups=num_groups)


@aten("native_group_norm")
def native_group_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    eps: float,
) -> Statistics:
    y = group_norm(x, group, weight, bias, eps)
    return _with_statistics(y, b.reshape(x, [N, group, C // group * HxW]), [2], eps, [N, group])


@aten("batch_norm")
def batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    running_mean: Expr | None,
    running_var: Expr | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Expr:
    if running_mean is None or running_var is None:  # As with track_running_stats=False.
        moments = nn.moments(x, [0, *range(2, x.rank)])
        running_mean, running_var = (b.reshape(moment, [-1]) for moment in moments)
    elif training:
        raise Training(_UPDATES)
    return b.op(
        nn.BatchNorm, x, running_mean, running_var, weight, bias, epsilon=float(eps), axis=1
    )


@aten(
    "native_batch_norm _native_batch_norm_legit "
    "_native_batch_norm_legit_no_training _native_batch_norm_legit_functional"
)
def native_batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    momentum: float,
    eps: float,
    running_mean: Expr | None = None,
    running_var: Expr | None = None,
    training: bool = False,
) -> Statistics:
    y = batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)
    if training:
        return _with_statistics(y, x, [0, *range(2, x.rank)], eps, [-1])
    return y, lambda: b.fill([0], 0.0), lambda: b.fill([0], 0.0)


@aten("instance_norm")
def instance_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    running_mean: Expr | None,
    running_var: Expr | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Expr:
    if running_mean is not None:
        return batch_norm(
            x, weight, bias, running_mean, running_var, use_input_stats, momentum, eps
        )
    return b.op(nn.InstanceNorm, x, weight, bias, epsilon=float(eps), axis=1)


@aten("_weight_norm")
def weight_norm(v: Expr, g: Expr, dim: int = 0) -> Expr:
    """Normalizes weights. A `dim` of -1 means that no axis is kept."""
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != dim % v.rank]
    return v * (g / (vector_norm(v, 2, axes, keepdim=True) if axes else abs(v)))


@aten("_weight_norm_interface")
def weight_norm_interface(v: Expr, g: Expr, dim: int = 0) -> tuple[Expr, Expr]:
    norms = vector_norm(v, 2, [axis for axis in range(v.rank) if axis != dim], keepdim=True)
    return v * (g / norms), norms
