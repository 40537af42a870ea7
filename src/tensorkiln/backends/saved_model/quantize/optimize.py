"""Tidies the arithmetic of inlined twins, whose scales and zero points are constants by now."""

from __future__ import annotations

from tensorkiln.backends.saved_model.quantize.lifting import folding_all_but
from tensorkiln.dialects import tf
from tensorkiln.ir import F32, I8, I32, Module, Op, Value, const
from tensorkiln.rewrite import apply_rules, register_pass, rule
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions


@register_pass("quant-optimize")
def optimize_integers(module: Module) -> None:
    """Fold the parameters, drop redundant casts and merge constant additions. Weights stay int8."""
    rules = [folding_all_but(tf.Identity), skip_lossless_cast, drop_zero, merge_additions]
    apply_rules(module, rules, folding=False)
    eliminate_common_subexpressions(module)


@rule
def skip_lossless_cast(op: tf.Cast) -> Op | Value | None:
    """cast(cast(x: i8, i32 or f32), t)  ->  cast(x, t)"""
    match op.x:
        case Value(tf.Cast(x)) if x.element is I8 and op.x.element in (I32, F32):
            return x if op.result.element is I8 else op.replace(x=x)
    return None


@rule
def drop_zero(op: tf.AddV2 | tf.Sub) -> Value | None:
    """x ± 0  ->  x"""
    return op.x if op.y.array.ndim == 0 and op.y.item == 0 else None


@rule
def merge_additions(op: tf.AddV2) -> Op | None:
    """(x + a) + b  ->  x + (a + b), on integers"""
    match op.x:
        case Value(tf.AddV2(x, a)) if x.element is I32 and op.x.used_once:
            return tf.AddV2(x, const(a.array + op.y.array, I32))
    return None
