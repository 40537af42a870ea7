"""A Cast with Truncate drops the bits that the narrower float lacks, where LiteRT's rounds them."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import F32, I32, I64, Module, Value
from tensorkiln.rewrite import apply_rules, register_pass, rule


@register_pass("tf-expand-truncating-casts")
def expand_truncating_casts(module: Module) -> None:
    """Expand Truncate, so that later passes may take any Cast for one that rounds."""
    if any(isinstance(op, tf.Cast) and op.dropped_bits for op in module.walk()):
        apply_rules(module, [truncate_by_bits])


@rule
def truncate_by_bits(op: tf.Cast) -> Value | None:
    """cast(x, Truncate)  ->  cast(bitcast(bits − bits mod 2ⁿ)), where bits = bitcast(x)"""
    if not op.dropped_bits:
        return None

    def truncated(x: b.Expr) -> b.Expr:
        bits = b.op(tf.Bitcast, x, type=I32 if x.element is F32 else I64)
        return b.op(tf.Bitcast, bits - bits % 2**op.dropped_bits, type=x.element)

    x, element = b.Expr(op.x), op.result.element
    if not x.element.is_complex:
        return b.cast(truncated(x), element).value
    real, imaginary = (truncated(b.op(part, x)) for part in (tf.Real, tf.Imag))
    return b.cast(b.op(tf.Complex, real, imaginary), element).value
