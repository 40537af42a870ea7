"""LiteRT computes in float32, so half precision is kept only where it is stored or passed."""

from __future__ import annotations

from collections.abc import Mapping

from tensorkiln.dialects import tf
from tensorkiln.ir import (
    BF16,
    F16,
    F32,
    F64,
    Const,
    Element,
    Handle,
    Module,
    Op,
    Scalar,
    Tensor,
    UnknownOp,
    Value,
)
from tensorkiln.rewrite import erase_if_dead, register_pass

Retyping = Mapping[Element, Element]  # For each element type to avoid, the one to compute in.

_WIDER: Retyping = {F16: F32, BF16: F32}


@register_pass("tf-widen-half")
def widen_half(module: Module) -> None:
    """Compute float16 and bfloat16 ops in float32, without rounding between them."""
    for op in list(module.walk()):
        if computes_on(op, _WIDER):
            compute_in(op, _WIDER)


def _has(x: Value, elements: Retyping) -> bool:
    return isinstance(x.type, Tensor) and x.type.element in elements


def computes_on(op: Op, elements: Retyping) -> bool:
    """Returns whether it is a tf or nn op on plain tensors of `elements`, valid at any width."""
    values = op.inputs + op.results
    if elements.keys().isdisjoint([x.type.element for x in values if isinstance(x.type, Tensor)]):
        return False
    if not op.name.startswith(("tf.", "nn.")) or op.regions or op.is_terminator:
        return False
    if isinstance(op, Const | tf.Cast | tf.StatelessFill | UnknownOp) or op.name == "tf.Bitcast":
        return False
    on_handles = any(isinstance(x.type, Tensor) and isinstance(x.element, Handle) for x in values)
    return not on_handles and (op.pure or op.is_random)


def compute_in(op: Op, elements: Retyping) -> None:
    """f(x)  ->  cast_back(f(cast(x))), where a cast that undoes another is left out"""
    operands = [
        _cast(x, elements[x.element]) if x and _has(x, elements) else x for x in op.operands
    ]
    attributes = {
        name: elements.get(value, value) if isinstance(value, Scalar) else value
        for name, value in op.attributes.items()
    }
    types = [
        x.tensor.with_element(elements[x.element]) if _has(x, elements) else x.type
        for x in op.results
    ]
    retyped, used = op.build(operands, attributes, types, loc=op.loc), op.inputs
    restored = [
        tf.Cast(new, old.element).result if _has(old, elements) else new
        for old, new in zip(op.results, retyped.results)
    ]
    op.replace_with(restored)
    for value, new in zip(restored, retyped.results):
        for cast in [user for user in value.users if isinstance(user, tf.Cast)]:
            cast.set_operands([new])
    erase_if_dead(x.op for x in (*used, *restored) if x.op)


def _cast(value: Value, element: Element) -> Value:
    match value:
        case Value(tf.Cast(x)) if x.element is element:
            return x
        case Value(tf.Cast(x)) if value.element is F64:  # That cast lost nothing of note.
            return tf.Cast(x, element).result
    return tf.Cast(value, element).result
