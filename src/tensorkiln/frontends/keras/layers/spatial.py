"""Helpers for layers over 1, 2 and 3 spatial axes, all of which compute with channels last."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import Declined


def is_channels_first(layer: Layer) -> bool:
    return bool(layer.choice("data_format", "channels_last", "channels_first") == "channels_first")


def channels_last(translate: Callable[[Layer, Expr], Expr]) -> Callable[[Layer, Expr], Expr]:
    """Lets `translate` assume that channels come last, whatever the layer's data_format."""

    return lambda layer, x: in_format(layer.get("data_format"), x, lambda x: translate(layer, x))


def in_format(data_format: str | None, x: Expr, apply: Callable[[Expr], Expr]) -> Expr:
    if data_format in (None, "channels_last"):
        return apply(x)
    if data_format != "channels_first":
        raise Declined(f"data_format={data_format!r} is not supported")
    return b.move_axis(apply(b.move_axis(x, 1, -1)), -1, 1)


def per_axis(value: Any, rank: int) -> list[int]:
    sizes = as_list(value, rank)
    if len(sizes) != rank or not all(type(size) is int and size > 0 for size in sizes):
        raise ValueError(f"{value} is not {rank} positive sizes")
    return sizes


def padding_named(name: str) -> tf.Padding:
    if name.upper() not in ("SAME", "VALID"):
        raise Declined(f"padding={name!r} is not supported")
    return tf.Padding(name.upper())


def window(rank: int, strides: Any, padding: str, dilations: Any = 1) -> dict[str, Any]:
    is_same = padding_named(padding) is tf.Padding.SAME
    return {
        "strides": per_axis(strides, rank),
        "dilations": per_axis(dilations, rank),
        "same": is_same,
    }
