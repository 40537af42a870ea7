"""A loop's gradient adds lists and makes lists of zeros. These rules say both in list ops."""

from __future__ import annotations

from tensorkiln.dialects import common, tf
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import rule


@rule
def reserve_zeros(op: tf.ZerosLike) -> Op | None:
    """zeros_like(list)  ->  reserve(element_shape(list), length(list))"""
    if not tf.is_list(op.input) or not (held := common.held_types(op.input)):
        return None
    shape, length = tf.TensorListElementShape(op.input), tf.TensorListLength(op.input)
    return tf.TensorListReserve(shape.result, length.result, held[0].element)


def _writes_to_zeros(term: Value) -> bool:
    return isinstance(write := term.op, tf.TensorListSetItem) and isinstance(
        write.input_handle.op, tf.TensorListReserve
    )


@rule
def add_to_one_item(op: tf.AddN) -> Value | None:
    """list + set_item(zeros, i, x)  ->  set_item(list, i, list[i] + x)"""
    total, *others = sorted(op.terms, key=_writes_to_zeros)
    if not tf.is_list(total) or not all(map(_writes_to_zeros, others)):
        return None
    for term in others:
        assert term.op is not None
        _, index, x = term.op.inputs
        old = tf.TensorListGetItem(total, index, tf.Shape(x).result, x.element).result
        total = tf.TensorListSetItem(total, index, tf.AddV2(old, x).result).result
    return total
