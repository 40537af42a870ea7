"""Layers that combine a list of tensors.

A time step of the result is masked if any input's is in Keras 2, but only if all are in Keras 3.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.normalization import EPSILON, l2_normalize
from tensorkiln.frontends.keras.promotion import promoted
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import BOOL

_Masks = list[Expr | None]

_COMBINE: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": operator.add,
    "Average": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Maximum": b.maximum,
    "Minimum": b.minimum,
}


def _alike(layer: Layer, inputs: Any) -> list[Expr]:
    """Promotes the inputs to one type: the layer's float type, if any is a float."""
    return [layer.floats(x) if x.element.is_float else x for x in promoted(*as_list(inputs))]


def merges_masks(layer: Layer) -> bool:
    """Returns whether the result gets a mask, which it does not in Keras 3.0 to 3.3."""
    return not layer.keras3 or layer.since(3, 4)


def _with_rank(x: Expr, rank: int) -> Expr:
    """Adds the missing axes after the batch, as Keras does."""
    while 0 < x.rank < rank:
        x = b.expand_dims(x, 1)
    return x


@translates(*_COMBINE)
def elementwise(layer: Layer, inputs: Any, mask: Any = None) -> Expr:
    tensors, masks = _alike(layer, inputs), as_list(mask)
    tensors = [_with_rank(x, max(x.rank for x in tensors)) for x in tensors]
    present = [mask for mask in masks if mask is not None]
    if present and layer.since(3, 4) and layer.kind in ("Multiply", "Maximum", "Minimum"):
        y = _skipping_masked(layer.kind, tensors, masks)
    else:
        y = reduce(_COMBINE[layer.kind], tensors)
    if layer.kind == "Average":
        y = layer.floats(y) / len(tensors)
    if present and not layer.keras3:
        layer.set_mask(y, reduce(operator.and_, present))
    elif len(present) == len(masks) and merges_masks(layer):
        layer.set_mask(y, reduce(operator.or_, present))
    return y


def _skipping_masked(kind: str, tensors: list[Expr], masks: _Masks) -> Expr:
    """Computes a product, maximum or minimum that skips masked time steps, as since Keras 3.4."""
    masks = [None if mask is None else b.expand_dims(mask, -1) for mask in masks]
    y, kept = tensors[0], masks[0]
    for x, mask in zip(tensors[1:], masks[1:]):
        if kind == "Multiply":
            x, y = _unless_masked(x, mask, 1), _unless_masked(y, kept, 1)
        else:
            x = _unless_masked(x, mask, y)
            y = _unless_masked(y, kept, x)
        y, kept = _COMBINE[kind](y, x), None if kept is None or mask is None else kept | mask
    return _unless_masked(y, kept, 0) if kind == "Multiply" else y


def _unless_masked(x: Expr, mask: Expr | None, otherwise: b.Operand) -> Expr:
    return x if mask is None else b.where(mask, x, otherwise)


@translates("Concatenate")
def concatenate(layer: Layer, inputs: Any, mask: Any = None) -> Expr:
    tensors, masks = _alike(layer, inputs), as_list(mask)
    axis = range(tensors[0].rank)[layer["axis"]]
    y = b.concat(tensors, axis)
    if any(mask is not None for mask in masks) and merges_masks(layer):
        steps = [
            b.fill(x.sizes[:-1], True, BOOL) if mask is None else mask
            for x, mask in zip(tensors, masks)
        ]
        combine = operator.or_ if layer.keras3 else operator.and_
        layer.set_mask(y, reduce(combine, steps) if axis == y.rank - 1 else b.concat(steps, axis))
    return y


@translates("Dot")
def dot(layer: Layer, inputs: Any) -> Expr:
    """Contracts one axis of each, sample by sample."""
    operands, terms, kept = _alike(layer, inputs), [], ""
    is_cosine, least_square = layer.get("normalize"), EPSILON**2 if layer.keras3 else 1e-12
    for place, (axis, letters) in enumerate(
        zip(as_list(layer["axes"], 2), (ascii_lowercase, ascii_uppercase), strict=True)
    ):
        x = operands[place]
        term = ["y", *letters[1 : x.rank]]
        term[axis] = "z"
        terms.append("".join(term))
        kept += terms[-1][1:].replace("z", "")
        operands[place] = l2_normalize(x, axis, least_square) if is_cosine else x
    y = b.op(tf.Einsum, operands, equation=f"{','.join(terms)}->y{kept}")
    return y if kept else b.expand_dims(y, 1)
