"""Pooling: over windows, over whole axes, and down to a stated size."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr
from tensorkiln.importers.keras.layer import Layer, translates
from tensorkiln.importers.keras.layers.spatial import (
    as_image,
    channels_last,
    is_channels_first,
    padding_named,
    per_axis,
    with_batch_and_channels,
)
from tensorkiln.importers.keras.promotion import floats
from tensorkiln.ir import Declined

MAX_UNEVEN_OUTPUTS = 1024  # Along one axis. Each costs a slice and a reduction.


def _kinds(prefix: str) -> list[str]:
    return [f"{prefix}{kind}Pooling{rank}D" for kind in ("Max", "Average") for rank in (1, 2, 3)]


def pool(x: Expr, sizes: Any, strides: Any, padding: str, *, is_max: bool) -> Expr:
    rank = x.rank - 2
    name = ("MaxPool" if is_max else "AvgPool") + ("3D" if rank == 3 else "")
    window = {
        "ksize": with_batch_and_channels(per_axis(sizes, rank)),
        "strides": with_batch_and_channels(per_axis(strides or sizes, rank)),
        "padding": padding_named(padding),
    }
    return as_image(x, lambda x: b.op(name, x, **window))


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
    """Of n outputs from m inputs, number i pools those from ⌊i·m/n⌋ up to ⌈(i + 1)·m/n⌉."""
    is_max, counts = "Max" in layer.kind, per_axis(layer["output_size"], layer.rank)
    sizes = [x.value.dim(axis + 1) for axis in range(layer.rank)]
    if all(m % n == 0 for m, n in zip(sizes, counts)):
        return pool(x, [m // n for m, n in zip(sizes, counts)], None, "valid", is_max=is_max)
    if max(counts) > MAX_UNEVEN_OUTPUTS:
        raise Declined(f"uneven windows are supported for at most {MAX_UNEVEN_OUTPUTS} outputs")
    reduce = b.reduce_max if is_max else b.reduce_mean
    for axis, (m, n) in enumerate(zip(sizes, counts), 1):
        spans = [slice(i * m // n, -(-(i + 1) * m // n)) for i in range(n)]
        x = b.concat([reduce(x[(*[slice(None)] * axis, s)], axis, True) for s in spans], axis)
    return x
