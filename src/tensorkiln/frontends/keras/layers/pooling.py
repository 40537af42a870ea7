"""Pooling: over windows, over whole axes, and down to a given size."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.spatial import (
    channels_last,
    is_channels_first,
    per_axis,
    window,
)
from tensorkiln.frontends.keras.promotion import floats


def _kinds(prefix: str) -> list[str]:
    return [f"{prefix}{kind}Pooling{rank}D" for kind in ("Max", "Average") for rank in (1, 2, 3)]


def pool(x: Expr, sizes: Any, strides: Any, padding: str, *, is_max: bool) -> Expr:
    rank = x.rank - 2
    kind, options = (
        nn.MaxPool if is_max else nn.AveragePool,
        window(rank, strides or sizes, padding),
    )
    return b.op(kind, x, sizes=per_axis(sizes, rank), **options)


@translates(*_kinds(""))
@channels_last
def pooling(layer: Layer, x: Expr) -> Expr:
    sizes = per_axis(layer["pool_size"], layer.rank)
    return pool(x, sizes, layer.get("strides"), layer["padding"], is_max="Max" in layer.kind)


@translates(*_kinds("Global"))
def global_pooling(layer: Layer, x: Expr, mask: Expr | None = None) -> Expr:
    first, keep = is_channels_first(layer), layer.get("keepdims", False)
    axes = range(1 + first, 1 + first + layer.rank)
    if layer.keras3 and "Average" in layer.kind:  # Keras 2 rounds a mean of integers.
        x = floats(x)
    if mask is None or layer.kind != "GlobalAveragePooling1D":
        return (b.reduce_max if "Max" in layer.kind else b.reduce_mean)(x, axes, keep)
    weights = b.expand_dims(b.cast(mask, x.element), 1 if first else 2)
    return b.reduce_sum(x * weights, axes, keep) / b.reduce_sum(weights, axes, keep)


@translates(*_kinds("Adaptive"))
@channels_last
def adaptive_pooling(layer: Layer, x: Expr) -> Expr:
    counts = per_axis(layer["output_size"], layer.rank)
    return b.op(nn.AdaptivePool, x, counts=counts, is_max="Max" in layer.kind)
