"""Attention whose memory is a matrix that each token updates."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.loops import for_loop, with_row
from tensorkiln.frontends.onnx.node import (
    Maybe,
    Node,
    choose,
    translates,
)
from tensorkiln.frontends.onnx.ops.attention import repeat_heads, scale_for, split_heads
from tensorkiln.ir import (
    F32,
)

_RULES = {"linear": (0, 0), "gated": (1, 0), "delta": (0, 1), "gated_delta": (1, 1)}


@translates("LinearAttention")
def linear_attention(
    query: Expr,
    key: Expr,
    value: Expr,
    past: Maybe = None,
    decay: Maybe = None,
    beta: Maybe = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    chunk_size: int = 64,
    node: Node,
) -> tuple[Expr, ...]:
    """`S = exp(decay)·S;  S += k ⊗ beta·(v − k·S);  y = scale · q·S`. `chunk_size` is a hint."""
    if choose("update_rule", update_rule, _RULES) != (decay is not None, beta is not None):
        raise ValueError(f"its decay and beta do not suit update_rule={update_rule}")
    heads, (batch, length, _) = v_num_heads or kv_num_heads, query.sizes

    def by_time(x: Expr, own: int, wanted: int) -> Expr:
        return b.move_axis(repeat_heads(split_heads(b.cast(x, F32), own), wanted), 2, 0)

    q = by_time(query, q_num_heads, v_num_heads or q_num_heads)
    k, v = by_time(key, kv_num_heads, heads), by_time(value, heads, heads)
    q = b.reshape(q * scale_for(q, scale), [length, batch, heads, q.size(2) // heads, q.size(3)])
    gates = None if decay is None else b.exp(by_time(decay, heads, heads))
    rates = None if beta is None else by_time(beta, beta.value.dim(2), beta.value.dim(2))

    def step(t: Expr, state: Expr, outputs: Expr, *history: Expr) -> list[Expr]:
        keys, values = b.gather(k, t), b.gather(v, t)[:, :, None]
        if gates is not None:
            state *= b.gather(gates, t)[..., None]
        if rates is not None:
            values = (values - keys[:, :, None] @ state) * b.gather(rates, t)[..., None]
        state += keys[..., None] * values
        row = b.reshape(b.gather(q, t) @ state, outputs.sizes[1:])
        return [state, with_row(outputs, t, row), *(with_row(x, t, state) for x in history)]

    sizes = [batch, heads, k.size(3), v.size(3)]
    initial = [
        b.fill(sizes, 0.0) if past is None else b.cast(past, F32),
        b.fill([length, batch, heads * q.size(3) * v.size(3)], 0.0),
        *[b.fill([length, *sizes], 0.0)] * node.uses(2),
    ]
    state, outputs, *history = for_loop(length, step, initial, unroll=1)
    kept = (query if past is None else past).element
    states = [b.cast(x, kept) for x in (state, *(b.move_axis(x, 0, 1) for x in history))]
    return b.cast(b.move_axis(outputs, 0, 1), query.element), *states
