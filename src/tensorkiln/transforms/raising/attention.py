"""Attention.

    softmax(mask(c · q @ kᵀ)) @ v  ->  attention(q, k, v, mask, scale=c)

The mask is added, or selects between the scores and a very low number.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, nn, tf, tfl
from tensorkiln.ir import F32, Op, Value
from tensorkiln.rewrite import rule, rules_in
from tensorkiln.transforms.matching import bare, function_of, scalar
from tensorkiln.transforms.polynomials import as_scaled
from tensorkiln.transforms.prepare_tf import identities, layer_norm

MAX_DISTANCE = 4  # In ops, from the scores to the softmax.


def _expand_einsum(op: tf.Einsum) -> list[Value]:
    from tensorkiln.transforms.composites.library import LIBRARY

    return LIBRARY["Einsum"].expand(op)


PREPARING = [rule(_expand_einsum), *rules_in(identities, layer_norm)]


@rule
def raise_attention(op: common.BatchMatMul) -> Op | None:
    """softmax(q @ kᵀ · c + mask) @ v  ->  attention(q, k, v, mask, c)"""
    if op.result.element is not F32:
        return None
    # JAX computes the transpose, vᵀ @ weightsᵀ.
    is_transposed = op.adj_y and _logits(op.y) is not None
    weights, value = (op.y, op.x) if is_transposed else (op.x, op.y)
    if (op.adj_x and not is_transposed) or (logits := _logits(weights)) is None:
        return None
    if (found := _scores(*logits, MAX_DISTANCE)) is None:
        return None
    scores, scale, mask = found
    query, key = _swapped(scores.x, scores.adj_x), _swapped(scores.y, not scores.adj_y)
    value = _swapped(value, not op.adj_x if is_transposed else op.adj_y)
    if mask is not None and mask.rank > scores.result.rank:
        return None
    attention = nn.Attention(query, key, value, mask, scale)
    return _swapped(attention.result, is_transposed).op


def _logits(weights: Value) -> tuple[Value, float] | None:
    """Returns x and c, if `weights` is softmax(c · x) and serves nothing else."""
    match weights.op if weights.used_once else None:
        case tfl.Softmax(x, beta):
            return x, beta
        case tf.Softmax(x):
            return x, 1.0
        case nn.Softmax(x, axes) if axes in ((-1,), (x.rank - 1,)):
            return x, 1.0
    return None


def _scores(
    value: Value, scale: float, distance: int, mask: Value | None = None
) -> tuple[common.BatchMatMul, float, Value | None] | None:
    """Returns the matmul that `value` comes from, its scale and the mask."""
    op = bare(value)
    if isinstance(op, common.BatchMatMul):
        return op, scale, mask
    if op is None or not distance or not value.used_once:
        return None
    if (scaled := as_scaled(value)) is not None:
        return _scores(scaled[0], scale * scaled[1], distance - 1, mask)
    if mask is not None or scale != 1:
        return None
    if function_of(op) is np.add:
        options = (_scores(x, 1, distance - 1, y) for x, y in (op.inputs, op.inputs[::-1]))
        return next(filter(None, options), None)
    if isinstance(op, common.SelectV2) and (scalar(op.y) or 0) <= nn.MASKED_LOGIT:
        return _scores(op.x, 1, distance - 1, op.condition) if np.isfinite(scalar(op.y)) else None
    return None


def _swapped(x: Value, is_swapped: bool) -> Value:
    return b.move_axis(b.Expr(x), -1, -2).value if is_swapped else x
