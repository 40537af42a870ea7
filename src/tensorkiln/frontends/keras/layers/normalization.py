"""Layers that shift and scale by statistics, stored or measured."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import Array, Declined

EPSILON = 1e-7  # Keras's own, where a layer has no option for it.


def sorted_axes(x: Expr, axis: Any) -> list[int]:
    return sorted(range(x.rank)[each] for each in as_list(axis))


def l2_normalize(x: Expr, axis: Any, least_square: float) -> Expr:
    return b.op(nn.L2Norm, x, epsilon=math.sqrt(least_square), axes=as_list(axis))


def _spread(array: Array, x: Expr, axes: Sequence[int]) -> Array:
    """Reshapes `array`, which has one axis for each of `axes`, to broadcast against `x`."""
    sizes = dict(zip(axes, array.shape, strict=True))
    return array.reshape([sizes.get(axis, 1) for axis in range(min(axes, default=x.rank), x.rank)])


def _parameter(layer: Layer, name: str, x: Expr, axes: Sequence[int]) -> Array:
    if layer.weights[name].ndim == x.rank > len(axes):  # Batch normalization over several axes.
        return layer.weight(name, tuple(n if a in axes else 1 for a, n in enumerate(x.shape)))
    return _spread(layer.weight(name, tuple(x.shape[axis] for axis in axes)), x, axes)


def _gain_and_bias(layer: Layer, x: Expr, axes: Sequence[int]) -> list[Expr | None]:
    return [
        b.tensor(_parameter(layer, name, x, axes), x.element) if name in layer.slots else None
        for name in ("gamma", "beta")
    ]


def _gamma_and_beta(layer: Layer) -> None:
    scale, center, is_rms = layer["scale"], layer["center"], layer.get("rms_scaling")
    layer.declare(gamma=scale or is_rms, beta=center and not is_rms)


def _build_batch(layer: Layer) -> None:
    _gamma_and_beta(layer)
    renorm = layer.get("renorm")
    layer.declare(trained=False, mean=True, variance=True)
    layer.declare(trained=False, deviation=renorm, renorm_mean=renorm, renorm_deviation=renorm)


@translates(
    *("BatchNormalization", "BatchNormalizationV1", "BatchNormalizationV2"),
    "SyncBatchNormalization",
    build=_build_batch,
    keeps_mask=True,
)
def batch_normalization(layer: Layer, x: Expr) -> Expr:
    layer.disregard("momentum", "synchronized", "renorm_clipping", "renorm_momentum", "fused")
    layer.disregard("virtual_batch_size")
    axes = sorted_axes(x, layer["axis"])
    x = layer.floats(x)
    moments = (b.cast(_parameter(layer, name, x, axes), x.element) for name in ("mean", "variance"))
    epsilon = float(layer["epsilon"])
    return b.op(nn.BatchNorm, x, *moments, *_gain_and_bias(layer, x, axes), epsilon=epsilon)


@translates("LayerNormalization", build=_gamma_and_beta, keeps_mask=True)
def layer_normalization(layer: Layer, x: Expr) -> Expr:
    x, axes, epsilon = layer.floats(x), sorted_axes(x, layer["axis"]), layer["epsilon"]
    if layer.get("rms_scaling"):  # Despite its name, this divides by the deviation.
        return x * b.rsqrt(nn.moments(x, axes)[1] + epsilon) * _parameter(layer, "gamma", x, axes)
    return b.op(nn.LayerNorm, x, *_gain_and_bias(layer, x, axes), epsilon=epsilon, axes=axes)


@translates("RMSNormalization", build=lambda layer: layer.declare(gamma=True))
def rms_normalization(layer: Layer, x: Expr) -> Expr:
    axes = sorted_axes(x, layer["axis"])
    return b.op(nn.RmsNorm, x, *_gain_and_bias(layer, x, axes), epsilon=layer["epsilon"], axes=axes)


@translates("GroupNormalization", build=_gamma_and_beta, keeps_mask=True)
def group_normalization(layer: Layer, x: Expr, mask: Expr | None = None) -> Expr:
    if mask is not None and not layer.keras3:
        raise Declined("Keras 2's masked group statistics are not supported")
    (axis,) = sorted_axes(x, layer["axis"])
    groups = x.value.dim(axis) if layer["groups"] == -1 else layer["groups"]
    affine = _gain_and_bias(layer, b.move_axis(x, axis, -1), [x.rank - 1])
    return b.op(nn.GroupNorm, x, *affine, epsilon=layer["epsilon"], axis=axis, groups=groups)


@translates("UnitNormalization", keeps_mask=True)
def unit_normalization(layer: Layer, x: Expr) -> Expr:
    return l2_normalize(layer.floats(x), layer["axis"], 1e-24 if layer.keras3 else 1e-12)


def _build_spectral(layer: Layer) -> None:
    # A `.keras` file stores the inner kernel a second time, as the wrapper's own.
    layer.declare(kernel=layer.program.is_archive)
    layer.declare(trained=False, vector_u=True)
    layer.add_part("layer", layer["layer"])


@translates("SpectralNormalization", build=_build_spectral)
def spectral_normalization(layer: Layer, x: Expr) -> Any:
    """Calls the inner layer, whose kernel training has already divided by its norm."""
    layer.disregard("power_iterations")
    return b.op(tf.Identity, layer.parts["layer"](x))


def _build_statistics(layer: Layer) -> None:
    adapted = layer.get("mean") is None
    layer.declare(trained=False, mean=adapted, variance=adapted, count=adapted)


@translates("Normalization", build=_build_statistics)
def normalization(layer: Layer, x: Expr, mask: Expr | None = None) -> Expr:
    axes = sorted_axes(x, layer.get("axis", []))

    def statistic(name: str) -> Array:
        if layer.slots:
            return _parameter(layer, name, x, axes)
        stated = np.asarray(layer[name], np.float64)
        stated = stated.reshape(stated.shape[max(0, stated.ndim - len(axes)) :])
        return _spread(stated, x, axes[len(axes) - stated.ndim :])

    mean, deviation = statistic("mean"), np.maximum(np.sqrt(statistic("variance")), EPSILON)
    x = layer.floats(x)
    y = x * deviation + mean if layer.get("invert") else (x - mean) / deviation
    layer.set_mask(y, mask if layer.keras3 else None)
    return y


@translates("Rescaling")
def rescaling(layer: Layer, x: Expr, mask: Expr | None = None) -> Expr:
    y: Expr = layer.floats(x) * layer["scale"] + layer["offset"]
    layer.set_mask(y, mask if layer.keras3 else None)
    return y
