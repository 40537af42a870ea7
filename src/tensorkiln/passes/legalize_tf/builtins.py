"""The plain cases: a builtin whose fields are named as the tf op's."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import common, tf, tfl
from tensorkiln.ir import BF16, F16, Const, Op, Value
from tensorkiln.passes.legalize_tf.elements import require_element
from tensorkiln.passes.legalize_tf.kernels import CASTABLE, KERNELS, data_element
from tensorkiln.passes.legalize_tf.ranks import exceeds_rank
from tensorkiln.rewrite import require, rule

_TF_SPELLING = {"num_splits": "num_split", "radius": "depth_radius", "idx_out_type": "out_idx"}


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
        require_element(value.element, (*CASTABLE, F16, BF16))
    return tfl.Cast.to(op.x, op.result.element)


@rule
def legalize_one_to_one(op: Op) -> Op | None:
    """tf.F(operands, attributes)  ->  tfl.f(operands, attributes)"""
    kernel = KERNELS.get(type(op))
    if kernel is None:
        return None
    if kernel.elements is not None:
        require_element(data_element(op), kernel.elements)
    require(not exceeds_rank(op), f"LiteRT's kernel takes at most {kernel.max_rank} axes")
    require(not (isinstance(op, tf.Formatted) and op.channels_first), "its channels come first")
    if isinstance(op, common.Resize):
        require(not (op.align_corners and op.half_pixel_centers), "it has two kinds of alignment")
    if isinstance(op, tf.RFFT2D):
        require(all(n.bit_count() == 1 for n in op.fft_length.ints), "a length is no power of two")
    return kernel.builtin(**_fields_for(kernel.builtin, op))


def _fields_for(builtin: type[Op], op: Op) -> dict[str, Any]:
    fields = {}
    for name in builtin.fields.kinds:
        if (source := _TF_SPELLING.get(name, name)) in op.fields.kinds:
            field = getattr(op, source)
            becomes_attribute = isinstance(field, Value) and name in builtin.fields.attributes
            fields[name] = field.item if becomes_attribute else field
    return fields
