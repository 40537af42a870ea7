"""The layers and attentions that ONNX Runtime's optimizer fuses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.attention import MASKED_LOGIT
from tensorkiln.dialects.sizes import larger
from tensorkiln.frontends.onnx.node import (
    MICROSOFT,
    Ints,
    Maybe,
    choose,
    only,
    plus,
    scalar,
    sizes_of,
    translates,
    translation_of,
)
from tensorkiln.frontends.onnx.ops.attention import (
    after,
    attend_in_steps,
    distances,
    merge_heads,
    rotated,
    scale_for,
    split_heads,
)
from tensorkiln.frontends.onnx.ops.convolution import conv
from tensorkiln.frontends.onnx.ops.layout import split_by
from tensorkiln.frontends.onnx.ops.matrices import gemm
from tensorkiln.frontends.onnx.ops.windows import windowed
from tensorkiln.ir import (
    I32,
    Declined,
)

_PLAIN = "Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"
_PARAMETERS: dict[str, tuple[str, ...]] = dict.fromkeys(_PLAIN, ())
_PARAMETERS |= {"Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta")}
_PARAMETERS |= dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",))


def _activated(x: Expr, name: str, parameters: Sequence[float]) -> Expr:
    if name == "Clip":
        return b.clip(x, *parameters)
    if not name:
        return x
    named = dict(zip(choose("activation", name, _PARAMETERS), parameters))
    result: Expr = translation_of(name)(x, **named)
    return result


@translates(MICROSOFT + "FusedConv")
@windowed
def fused_conv(
    x: Expr,
    kernel: Expr,
    bias: Maybe = None,
    residual: Maybe = None,
    *,
    group: int = 1,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Expr:
    y = plus(conv(x, kernel, bias, group=group, **geometry), residual)
    return _activated(y, activation, activation_params)


@translates(MICROSOFT + "FusedGemm")
def fused_gemm(
    x: Expr,
    y: Expr,
    bias: Maybe = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Expr:
    if activation_alpha is None and activation_beta is not None:
        raise Declined("activation_beta without activation_alpha is not supported")
    product = gemm(x, y, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(
        product, activation, [n for n in (activation_alpha, activation_beta) if n is not None]
    )


def _attend(
    query: Expr,
    key: Expr,
    value: Expr,
    padding: Maybe,
    bias: Maybe,
    scale: float,
    filler: float,
    unidirectional: int,
) -> Expr:
    """Attends, with `filler` for keys past `padding`: row lengths, or ones for the valid keys."""
    if padding is not None:
        if padding.rank == 1 and padding.shape[0] in (None, query.shape[0]):
            padding = b.cast(b.arange(key.size(2)) < padding[:, None], I32)
        if padding.rank not in (2, 3):
            raise Declined("this form of its mask is not supported")
        hidden = b.cast(padding <= 0, query.element) * filler
        bias = plus(hidden[:, None, None] if padding.rank == 2 else hidden[:, None], bias)
    if unidirectional:
        is_later = distances(query, key, key.size(2) - query.size(2)) < 0
        bias = b.where(is_later, MASKED_LOGIT, b.tensor(0, query.element) if bias is None else bias)
    return merge_heads(b.op(nn.Attention, query, key, value, bias, scale=scale_for(query, scale)))


@translates(MICROSOFT + "Attention")
def packed_attention(
    x: Expr,
    weights: Expr,
    bias: Maybe = None,
    mask: Maybe = None,
    past: Maybe = None,
    attention_bias: Maybe = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Expr, Maybe]:
    only("do_rotary", do_rotary, 0)
    only("past_present_share_buffer", past_present_share_buffer, 0)
    parts = split_by(plus(x @ weights, bias), qkv_hidden_sizes or [weights.size(1) // 3] * 3, 2)
    query, key, value = (split_heads(part, num_heads) for part in parts)
    if past is not None:
        key, value = after(past[0], key), after(past[1], value)
    y = _attend(query, key, value, mask, attention_bias, scale, mask_filter_value, unidirectional)
    return y, b.stack([key, value]) if key.shape == value.shape else None


@translates(MICROSOFT + "MultiHeadAttention")
def multi_head_attention(
    query: Expr,
    key: Maybe = None,
    value: Maybe = None,
    bias: Maybe = None,
    mask: Maybe = None,
    attention_bias: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Expr, ...]:
    if key is None or value is None:
        raise Declined("its packed forms are not supported")
    if bias is not None:
        width = query.size(2)
        query += bias[:width]
        if key.rank == 3:  # Else they are cached, and have their biases.
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    query, key, value = (split_heads(x, num_heads) for x in (query, key, value))
    key, value = after(past_key, key), after(past_value, value)
    y = _attend(query, key, value, mask, attention_bias, scale, mask_filter_value, unidirectional)
    return y, key, value


@translates(MICROSOFT + "RotaryEmbedding")
def rotary_embedding(
    x: Expr,
    positions: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Expr:
    only("scale", scale, 1)
    only("is_packed_batching", is_packed_batching, 0)
    width = rotary_embedding_dim or 2 * cos.value.dim(1)
    heads = split_heads(x, num_heads or x.value.dim(-1) // width)
    if positions.rank < 2:  # It is the first position.
        positions = (b.arange(heads.size(2)) + b.cast(scalar(positions), I32))[None]
    y = rotated(heads, b.gather(cos, positions), b.gather(sin, positions), width, interleaved)
    return y if x.rank == 4 else merge_heads(y)


@translates(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    query: Expr,
    key: Maybe = None,
    value: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    last_positions: Maybe = None,
    total_length: Maybe = None,
    cos: Maybe = None,
    sin: Maybe = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
) -> tuple[Expr, ...]:
    """Attends, after writing each row's new keys so that they end at its last position."""
    if last_positions is None or total_length is None:
        raise ValueError("it lacks the lengths of its sequences")
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = split_by(packed, [num_heads, kv_num_heads, kv_num_heads], 1)
    query, key, value = (
        split_heads(query, num_heads),
        split_heads(key, kv_num_heads),
        split_heads(value, kv_num_heads),
    )
    length, (total,), ends = (
        query.size(2),
        sizes_of(total_length),
        b.reshape(last_positions, [-1, 1]) + 1,
    )
    starts = b.maximum(ends - length, 0)  # A prompt is padded at its end.
    if do_rotary and cos is not None and sin is not None:
        tables = [b.gather(table, starts + b.arange(length)) for table in (cos, sin)]
        query, key = (
            rotated(x, tables[0], tables[1], 2 * cos.value.dim(1), rotary_interleaved)
            for x in (query, key)
        )

    def written(past: Maybe, new: Expr) -> Expr:
        kept = 0 if past is None else past.size(2)
        places = b.arange(larger(total, kept))
        sources = b.where(places < starts, places, b.minimum(places - starts, length) + kept)
        return b.gather(b.pad(after(past, new), [(0, 0), (0, 0), (0, 1), (0, 0)]), sources, 2, 1)

    key, value = written(past_key, key), written(past_value, value)
    behind = distances(query, key, starts[:, :, None, None])
    mask = (behind >= 0) & (behind < local_window_size) if local_window_size >= 0 else behind >= 0
    if softcap > 0:
        y = attend_in_steps(query, key, value, mask, scale_for(query, scale), softcap)[-1]
    else:
        y = b.op(nn.Attention, query, key, value, mask, scale=scale_for(query, scale))
    return merge_heads(y), key, value
