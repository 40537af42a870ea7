"""A decoder's layers as builtins, and its parameters as the constants that the file holds."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tfl
from tensorkiln.ir import Module, Op, Value
from tensorkiln.rewrite import apply_rules, register_pass, rule


@rule
def legalize_linear(op: nn.Linear) -> Op:
    """linear(x, w, b)  ->  fully_connected(x, w, b)"""
    return tfl.FullyConnected(op.x, op.weight, op.bias, keep_num_dims=True)


@rule
def legalize_embedding(op: nn.Embedding) -> Value:
    """embedding(ids, table)  ->  reshape(embedding_lookup(flatten(ids), table))"""
    rows = b.op(tfl.EmbeddingLookup, b.reshape(b.Expr(op.ids), [-1]), op.table)
    return b.reshape(rows, op.result.static_shape).value


@register_pass("legalize-decoder-layers")
def legalize_layers(module: Module) -> None:
    """Replace linear layers and embeddings by builtins, whose weights are still parameters."""
    apply_rules(module, [legalize_linear, legalize_embedding])


def parameters(module: Module) -> dict[str, nn.Parameter]:
    return {op.key: op for op in module.walk() if isinstance(op, nn.Parameter)}


def with_constants(module: Module, constant: Callable[[nn.Parameter], Value]) -> Module:
    """Returns a copy with a constant for each parameter. The signatures share its memory."""
    known, copy = parameters(module), module.clone()
    made: Callable[[str], Any] = cache(lambda key: constant(known[key]).op)
    for op in [op for op in copy.walk() if isinstance(op, nn.Parameter)]:
        stored = made(op.key).clone()
        stored.result.name = op.key
        op.replace_with(stored)
    return copy
