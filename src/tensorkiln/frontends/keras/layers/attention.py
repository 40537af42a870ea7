"""Attention: one head with a choice of scores, many heads, and heads that share their keys."""

from __future__ import annotations

import math
import operator
from functools import reduce
from string import ascii_lowercase
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn import MASKED_LOGIT
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.activations import as_mask, softmax
from tensorkiln.frontends.keras.layers.merging import merges_masks
from tensorkiln.frontends.keras.layers.reshaping import repeat
from tensorkiln.frontends.keras.serialization import as_list


def lag(query: Expr, value: Expr, axis: int = 1) -> Expr:
    """Returns how many time steps each value lies before each query: [1, queries, values]."""
    return b.arange(query.size(axis))[None, :, None] - b.arange(value.size(axis))[None, None, :]


def _along(mask: Expr | None, axis: int) -> Expr | None:
    return None if mask is None else b.expand_dims(as_mask(mask), axis)


def _all_of(*masks: Expr | None) -> Expr | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(operator.and_, present) if present else None


def _weights(scores: Expr, axes: Any, allowed: Expr | None, *, adds: bool, zeroes: bool) -> Expr:
    """Computes a masked softmax. By version, a fully masked query gets uniform or zero weights."""
    if allowed is None:
        return softmax(scores, axes)
    scores = b.where(allowed, scores, scores + MASKED_LOGIT if adds else MASKED_LOGIT)
    return b.where(allowed, softmax(scores, axes), 0) if zeroes else softmax(scores, axes)


def _build_single(layer: Layer) -> None:
    is_concat = layer.choice("score_mode", "dot", "concat") == "concat"
    layer.declare(scale=layer["use_scale"], score_weight=is_concat)


@translates("Attention", "AdditiveAttention", build=_build_single)
def single_head(
    layer: Layer,
    inputs: list[Expr],
    mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    query, value, key = (*inputs, inputs[1])[:3]
    query_mask, value_mask = as_list(mask, 2)[:2]

    def scaled(x: Expr) -> Expr:
        return x * layer.weight("scale") if "scale" in layer.slots else x

    sums = b.expand_dims(query, -2) + b.expand_dims(key, -3)
    if layer.kind == "AdditiveAttention":
        scores = b.reduce_sum(scaled(b.tanh(sums)), -1)
    elif "score_weight" in layer.slots:
        scores = b.reduce_sum(b.tanh(scaled(sums)), -1) * layer.weight("score_weight")
    else:
        scores = scaled(b.op(tf.BatchMatMulV2, query, key, adj_y=True))
    is_causal = layer.get("causal") or use_causal_mask
    allowed = _all_of(_along(value_mask, -2), lag(query, key, -2) >= 0 if is_causal else None)
    is_recent = layer.since(3, 16)
    weights = _weights(scores, -1, allowed, adds=not is_recent, zeroes=is_recent)
    y = weights @ value
    if (shown := _along(query_mask, -1)) is not None:
        y = b.where(shown, y, 0)
    layer.set_mask(y, query_mask if merges_masks(layer) else None)
    return [y, weights] if return_attention_scores else y


def _build_heads(layer: Layer) -> None:
    layer.disregard("query_shape", "key_shape", "value_shape", "flash_attention")
    gate = ["gate"] if layer.get("use_gate") else []
    for role in ("query", "key", *gate, "value", "output"):
        layer.add_own_part(f"{role}_dense", "Dense", use_bias=layer["use_bias"])


def _project(layer: Layer, role: str, x: Expr, bound: int, sizes: list[int | None]) -> Expr:
    """Replaces the last `bound` axes by axes of `sizes`."""
    part = layer.parts[f"{role}_dense"]
    kernel = part.weight("kernel", (*x.shape[-bound:], *sizes))
    inner, outer = "xy"[:bound], ascii_lowercase[: len(sizes)]
    y = b.op(tf.Einsum, [x, kernel], equation=f"...{inner},{inner}{outer}->...{outer}")
    return y + part.weight("bias", kernel.shape[bound:]) if "bias" in part.slots else y


def _equations(rank: int, attended: list[int]) -> tuple[str, str]:
    """Returns the einsums that compute and apply the scores: [others, heads, queries, keys]."""
    query = ascii_lowercase[:rank]
    key = "".join(x.upper() if axis in attended else x for axis, x in enumerate(query))
    others = [x for axis, x in enumerate(query[:-1]) if axis not in attended]
    scores = "".join([*others, *(term[axis] for term in (query, key) for axis in attended)])
    return f"{query},{key}->{scores}", f"{scores},{key}->{query}"


@translates("MultiHeadAttention", "GroupedQueryAttention", build=_build_heads)
def many_heads(
    layer: Layer,
    query: Expr,
    value: Expr,
    key: Expr | None = None,
    query_mask: Expr | None = None,
    value_mask: Expr | None = None,
    key_mask: Expr | None = None,
    attention_mask: Expr | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    key = value if key is None else key
    query_mask, value_mask, key_mask = (
        layer.mask_of(x) if mask is None else mask
        for x, mask in ((query, query_mask), (value, value_mask), (key, key_mask))
    )
    window = layer.get("sliding_window")
    allowed = _all_of(
        None if attention_mask is None else as_mask(b.tensor(attention_mask)),
        *(_along(query_mask, -1), _along(value_mask, -2), _along(key_mask, -2)),
        lag(query, value) >= 0 if use_causal_mask else None,
        None if window is None else abs(lag(query, value)) < window,
    )
    y, weights = _attend(layer, query, key, value, allowed, return_attention_scores)
    if "gate_dense" in layer.parts:
        y = y * b.sigmoid(_project(layer, "gate", query, 1, list(y.shape[-2:])))
    y = _project(layer, "output", y, 2, as_list(layer.get("output_shape", query.shape[-1])))
    if layer.kind == "MultiHeadAttention" and layer.since(3, 8):
        layer.set_mask([query, key, value], [None] * 3)  # Later users of these see no mask either.
    layer.set_mask(y, query_mask)
    return [y, weights] if return_attention_scores else y


def _attend(
    layer: Layer, query: Expr, key: Expr, value: Expr, allowed: Expr | None, shows_weights: bool
) -> tuple[Expr, Expr | None]:
    """Returns each head's result, and its weights if they are to be shown."""
    if layer.kind == "GroupedQueryAttention":
        heads, shared = layer["num_query_heads"], layer["num_key_value_heads"]
        depth = value_depth = layer["head_dim"]
    else:
        heads = shared = layer["num_heads"]
        depth, value_depth = layer["key_dim"], layer.get("value_dim", layer["key_dim"])
    query = _project(layer, "query", query, 1, [heads, depth]) * (1 / math.sqrt(depth))
    key = _project(layer, "key", key, 1, [shared, depth])
    value = _project(layer, "value", value, 1, [shared, value_depth])
    stated = as_list(layer.get("attention_axes", list(range(1, query.rank - 2))))
    attended = [range(query.rank - 1)[axis] for axis in stated]
    while allowed is not None and allowed.rank < query.rank + len(attended) - 1:
        allowed = b.expand_dims(allowed, max(-2 * len(attended), -allowed.rank) - 1)
    # Keras 3 takes a shortcut past its Softmax layer, the only one to zero what is masked.
    is_shortcut = not (layer.get("dropout") or shows_weights) and query.rank == 4
    adds = not layer.get("softmax_robust_masking", layer.keras3)
    zeroes = layer.since(3, 10) and not is_shortcut
    if (
        query.rank == 4
        and attended == [1]
        and not (shows_weights or (zeroes and allowed is not None))
    ):
        if adds and allowed is not None:
            allowed = (1 - b.cast(allowed, query.element)) * MASKED_LOGIT
        return attend_by_heads(query, key, value, allowed), None
    key, value = (repeat(x, heads // shared, -2) for x in (key, value))
    scoring, mixing = _equations(query.rank, attended)
    scores = b.op(tf.Einsum, [query, key], equation=scoring)
    weights = _weights(scores, list(range(-len(attended), 0)), allowed, adds=adds, zeroes=zeroes)
    return b.op(tf.Einsum, [weights, value], equation=mixing), weights


def attend_by_heads(query: Expr, key: Expr, value: Expr, mask: Expr | None, **options: Any) -> Expr:
    """Applies nn.attention to tensors of [batch, length, heads, depth]."""
    by_heads = (b.move_axis(x, 2, 1) for x in (query, key, value))
    return b.move_axis(b.op(nn.Attention, *by_heads, mask, **options), 1, 2)
