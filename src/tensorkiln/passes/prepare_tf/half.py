"""LiteRT computes in float32, so half precision is kept only where it is stored or passed."""

from __future__ import annotations

from tensorkiln.dialects import tf
from tensorkiln.ir import BF16, F16, F32, Const, Handle, Module, Op, Tensor, Type, UnknownOp, Value
from tensorkiln.rewrite import erase_if_dead, register_pass


@register_pass("tf-widen-half")
def widen_half(module: Module) -> None:
    """Compute float16 and bfloat16 ops in float32, without rounding between them."""
    for op in list(module.walk()):
        if any(_is_half(x.type) for x in (*op.inputs, *op.results)) and _computes(op):
            _widen(op)


def _is_half(type: Type) -> bool:
    return isinstance(type, Tensor) and type.element in (F16, BF16)


def _computes(op: Op) -> bool:
    """Whether it is a tf op on plain tensors, whose meaning does not hang on their width."""
    if not op.name.startswith("tf.") or op.regions or op.is_terminator:
        return False
    if isinstance(op, Const | tf.Cast | UnknownOp) or op.name == "tf.Bitcast":
        return False
    values = (*op.inputs, *op.results)
    on_handles = any(isinstance(x.type, Tensor) and isinstance(x.element, Handle) for x in values)
    return not on_handles and (op.pure or op.is_random)


def _widen(op: Op) -> None:
    operands = [_wide(x) if x and _is_half(x.type) else x for x in op.operands]
    attributes = {k: F32 if v is F16 or v is BF16 else v for k, v in op.attributes.items()}
    types = [x.tensor.with_element(F32) if _is_half(x.type) else x.type for x in op.results]
    wide, used = op.build(operands, attributes, types, loc=op.loc), op.inputs
    narrowed = [
        tf.Cast(new, old.element).result if _is_half(old.type) else new
        for old, new in zip(op.results, wide.results)
    ]
    op.replace(narrowed)
    for value, new in zip(narrowed, wide.results):
        for cast in [user for user in value.users if isinstance(user, tf.Cast)]:
            cast.set_operands([new])
    erase_if_dead(x.op for x in (*used, *narrowed) if x.op)


def _wide(half: Value) -> Value:
    match half:
        case Value(tf.Cast(x)) if x.element is F32:
            return x
    return tf.Cast(half, F32).result
