"""Attention and rotary embedding. Heads are [batch, heads, length, depth]."""

from __future__ import annotations

import math
from functools import reduce

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import differs
from tensorkiln.frontends.onnx.node import (
    Maybe,
    Node,
    only,
    translates,
)
from tensorkiln.frontends.onnx.ops.layout import padded
from tensorkiln.ir import (
    BOOL,
    I32,
)


def split_heads(x: Expr, heads: int) -> Expr:
    """Splits [batch, length, heads · depth]. Heads that are split already stay."""
    if x.rank == 4:
        return x
    return b.transpose(b.reshape(x, [*x.sizes[:2], heads, x.size(2) // heads]), [0, 2, 1, 3])


def merge_heads(x: Expr) -> Expr:
    return b.reshape(b.transpose(x, [0, 2, 1, 3]), [x.size(0), x.size(2), x.size(1) * x.size(3)])


def repeat_heads(x: Expr, heads: int) -> Expr:
    own = x.value.dim(1)
    return x if own == heads else b.gather(x, b.arange(heads) // (heads // own), 1)


def after(past: Maybe, x: Expr) -> Expr:
    return x if past is None else b.concat([past, x], 2)


def distances(query: Expr, key: Expr, offset: Size) -> Expr:
    """Returns how far each key lies before each query. The first query is at `offset`."""
    return b.arange(query.size(2))[:, None] + offset - b.arange(key.size(2))


def scale_for(query: Expr, scale: float | None) -> float:
    return scale or query.value.dim(-1) ** -0.5


def attend_in_steps(
    query: Expr, key: Expr, value: Expr, mask: Maybe, scale: float, softcap: float
) -> list[Expr]:
    """Returns the scores when raw, capped, masked and normalized, and then the result."""
    key, value = (repeat_heads(x, query.value.dim(1)) for x in (key, value))
    raw = b.op(tf.BatchMatMulV2, query * scale, key, adj_y=True)
    masked = capped = b.tanh(raw / softcap) * softcap if softcap > 0 else raw
    if mask is not None:
        masked = b.where(mask, capped, -math.inf) if mask.element is BOOL else capped + mask
    weights = _zero_if_blind(b.op(nn.Softmax, masked), mask)
    return [raw, capped, masked, weights, weights @ value]


def _zero_if_blind(x: Expr, mask: Maybe) -> Expr:
    """Returns `x` with zeros for the queries that may look nowhere."""
    if mask is None:
        return x
    return b.where(b.reduce_any(mask if mask.element is BOOL else mask > -math.inf, -1, True), x, 0)


@translates("Attention")
def attention(
    q: Expr,
    k: Expr,
    v: Expr,
    mask: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    lengths: Maybe = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 1,
    node: Node,
) -> tuple[Expr, ...]:
    """Computes attention with the softmax in float32, whatever `softmax_precision` says."""
    only("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    query = split_heads(q, q_num_heads)
    key, value = (
        after(past_key, split_heads(k, kv_num_heads)),
        after(past_value, split_heads(v, kv_num_heads)),
    )
    scale = scale_for(query, None) if scale is None else scale
    if mask is not None and mask.value.dims[-1] != key.value.dims[2]:
        closed = b.tensor(False if mask.element is BOOL else -math.inf, mask.element)
        if mask.shape[-1] != 1 or node.opset >= 24:
            mask = padded(
                mask,
                [*[(0, 0)] * (mask.rank - 1), (0, key.size(2) - mask.size(-1))],
                "constant",
                closed,
            )
    offset, allowed = 0 if past_key is None else past_key.size(2), []
    if lengths is not None:
        ends = b.cast(lengths, I32)[:, None, None, None]
        offset, allowed = ends - query.size(2), [b.arange(key.size(2)) < ends]
    is_fused = not (softcap > 0 or node.uses(3))
    is_triangle = bool(is_causal) and is_fused and mask is None and not differs(offset, 0)
    behind = distances(query, key, offset)
    allowed += [behind >= 0] * (is_causal and not is_triangle)
    allowed += [behind <= left_window_size] * (left_window_size >= 0)
    allowed += [behind >= -right_window_size] * (right_window_size >= 0)
    if allowed:
        seen = reduce(Expr.__and__, allowed)
        mask = (
            seen
            if mask is None
            else mask & seen
            if mask.element is BOOL
            else b.where(seen, mask, -math.inf)
        )
    if is_fused:
        y = b.op(nn.Attention, query, key, value, mask, scale=scale, causal=is_triangle)
        y, scores = _zero_if_blind(y, mask), []
    else:
        *scores, y = attend_in_steps(query, key, value, mask, scale, softcap)
    return y if q.rank == 4 else merge_heads(y), key, value, *scores[qk_matmul_output_mode:][:1]


def rotated(x: Expr, cos: Expr, sin: Expr, width: int, interleaved: int) -> Expr:
    """Rotates the first `width` features of each head by tables of [batch, length, pairs]."""
    cos, sin = (table[:, None, :, : width // 2] for table in (cos, sin))
    return b.op(nn.RotaryEmbedding, x, cos, sin, interleaved=bool(interleaved))


@translates("RotaryEmbedding")
def rotary_embedding(
    x: Expr,
    cos: Expr,
    sin: Expr,
    positions: Maybe = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Expr:
    if positions is not None:
        cos, sin = b.gather(cos, positions), b.gather(sin, positions)
    heads = split_heads(x, num_heads)
    y = rotated(heads, cos, sin, rotary_embedding_dim or heads.value.dim(3), interleaved)
    return y if x.rank == 4 else merge_heads(y)
