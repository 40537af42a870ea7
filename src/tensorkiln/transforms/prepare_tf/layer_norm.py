"""Keras 2 writes layer normalization as batch norm in training, with a channel for each row.

batch_norm(reshape(x, [1, rows, size, 1]), ones, zeros)  ->  reshape(normalize(x))

Lowered literally, that would transpose the rows into channels, and back.
"""

from __future__ import annotations

import math

from tensorkiln.dialects import nn, tf
from tensorkiln.ir import Value
from tensorkiln.rewrite import require, rule


@rule
def recognize_layer_norm(op: tf.FusedBatchNorm) -> list[Value] | None:
    """batch_norm(reshape(x), ones, zeros)  ->  reshape(layer_norm(x))"""
    reshape, (_, *others) = op.x.op, op.results
    if not (op.is_training and op.channels_first and isinstance(reshape, tf.Reshape)):
        return None
    require(op.x.dim(0) == 1 and not any(x.users for x in others), "it is a batch norm")
    require(_is_all(op.scale, 1) and _is_all(op.offset, 0), "it scales its rows")
    x = reshape.input
    axes = _last_axes(x, math.prod(map(op.x.dim, range(2, op.x.rank))))
    normalized = nn.LayerNorm(x, epsilon=op.epsilon, axes=tuple(axes)).decomposed()
    return [reshape.replace(input=normalized).result, *[op.offset] * len(others)]


def _is_all(value: Value, number: int) -> bool:
    filling = value.op.value if isinstance(value.op, tf.Fill) else value
    return bool((filling.array == number).all())


def _last_axes(x: Value, size: int) -> list[int]:
    """Returns the last axes that together have `size` elements."""
    axes: list[int] = []
    while not axes or math.prod(map(x.dim, axes)) != size:
        require(len(axes) < x.rank, "the reshape cuts its rows")
        axes.insert(0, x.rank - 1 - len(axes))
    return axes
