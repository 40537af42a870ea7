"""Scaled dot-product attention."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.attention import MASKED_LOGIT
from tensorkiln.frontends.torch.ops.registry import Training, aten, require
from tensorkiln.ir import (
    BOOL,
    F32,
    Value,
    unsplat,
)


@aten("scaled_dot_product_attention")
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    attn_mask: Expr | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Expr:
    """PyTorch gives zeros for a query that may look nowhere.

    The factor that does so depends on the mask alone. So all layers come to share it, and it folds
    away where the mask is constant and has no such row.
    """
    if dropout_p:
        raise Training("drops attention weights at random")
    bias, seen = attn_mask, None
    if attn_mask is not None and attn_mask.element is BOOL:
        seen = attn_mask
    elif attn_mask is not None and _may_be_infinite(attn_mask.value):
        seen = attn_mask > -math.inf
        bias = b.where(seen, b.maximum(attn_mask, MASKED_LOGIT), 2 * MASKED_LOGIT)
    require(seen is None or not is_causal, "with both a mask and is_causal")
    factor = query.size(-1) ** -0.5 if query.shape[-1] else b.rsqrt(b.cast(query.size(-1), F32))
    factor = factor if scale is None else scale
    if isinstance(factor, Expr):
        query, factor = query * b.cast(factor, query.element), 1.0
    y = b.op(nn.Attention, query, key, value, bias, scale=float(factor), causal=is_causal)
    return y if seen is None else y * b.cast(b.reduce_any(seen, -1, keep_dims=True), y.element)


def _may_be_infinite(mask: Value) -> bool:
    """Returns whether a float input, an infinite constant, a logarithm or a quotient goes into
    `mask`.

    The search ends at matmuls and layers, whose results are finite in any working model.
    """
    pending, visited = [mask], {mask}
    while pending:
        value = pending.pop()
        source = value.op
        if value.constant is not None:
            if np.isinf(unsplat(value.constant)).any():
                return True
        elif (
            source is None
            or source.regions
            or not source.pure
            or isinstance(source, tf.Log | tf.Log1p)
        ) or (
            isinstance(source, tf.RealDiv | tf.Reciprocal) and source.inputs[-1].constant is None
        ):
            return True
        elif not isinstance(source, nn.NnOp | tf.MatMul | tf.BatchMatMulV2):
            new = [x for x in source.inputs if x.element.is_float and x not in visited]
            visited.update(new)
            pending += new
    return False
