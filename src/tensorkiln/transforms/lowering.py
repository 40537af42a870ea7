"""Expands the nn ops that a back end, a runtime version or a device lacks."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.dialects.nn import NnOp
from tensorkiln.ir import Declined, Module, Value
from tensorkiln.rewrite import apply_rules, register_pass, rule

Supports = Callable[[NnOp], bool]


@register_pass("lower-nn")
def lower(module: Module, supports: Supports = lambda _: False) -> None:
    """Replace each nn op that is not supported by its decomposition."""

    @rule
    def decompose(op: NnOp) -> Value | None:
        """op(x, ...)  ->  its formula"""
        try:
            return None if supports(op) else op.lowered()
        except Declined as reason:
            raise op.error(str(reason)) from None

    if any(isinstance(op, NnOp) for op in module.walk()):
        apply_rules(module, [decompose])
