"""The plain cases: a builtin whose fields are named as the tf op's."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import BF16, Const, Declined, NotKnown, Op, Value
from tensorkiln.rewrite import require, rule, rule_for
from tensorkiln.transforms.legalize_tf.elements import require_element
from tensorkiln.transforms.legalize_tf.kernels import BUILTINS, data_element
from tensorkiln.transforms.legalize_tf.ranks import exceeds_rank

_TF_NAMES = {"num_splits": "num_split", "radius": "depth_radius", "idx_out_type": "out_idx"}


@rule
def legalize_constant(op: tf.Const) -> Op | None:
    """tf.Const  ->  arith.constant"""
    return None if op.constant is None else Const.build((), {"value": op.value}, [op.result.type])


@rule
def legalize_cast(op: tf.Cast) -> Op | Value:
    """tf.Cast  ->  tfl.cast"""
    if op.x.element == op.result.element:
        return op.x
    for value in (op.x, op.result):
        if value.element is not BF16:
            require_element(tfl.Cast, value.element)
    return tfl.Cast.to(op.x, op.result.element)


@rule
def legalize_bitcast(op: tf.Bitcast) -> Op:
    """tf.Bitcast  ->  tfl.bitcast"""
    return tfl.Bitcast.to(op.input, op.result.element)


@rule_for(BUILTINS)
def legalize_one_to_one(op: Op) -> Op | None:
    """tf.F(operands, attributes)  ->  tfl.f(operands, attributes)"""
    builtin = BUILTINS.get(type(op))
    if builtin is None:
        return None
    require_element(builtin, data_element(op))
    require(not exceeds_rank(op), "it has more axes than LiteRT's kernel takes")
    require(not (isinstance(op, tf.Formatted) and op.channels_first), "its channels come first")
    legalized = builtin(**_fields_for(builtin, op))
    with suppress(NotKnown):
        if cause := legalized.refusal():
            raise Declined(cause)
    return legalized


def _fields_for(builtin: type[Op], op: Op) -> dict[str, Any]:
    fields = {}
    for name in builtin.fields.kinds:
        if (source := _TF_NAMES.get(name, name)) in op.fields.kinds:
            field = getattr(op, source)
            becomes_attribute = isinstance(field, Value) and name in builtin.fields.attributes
            fields[name] = field.item if becomes_attribute else field
    return fields
