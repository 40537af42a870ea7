"""Removes ops that change no value. Asserts need no rule: they have no result, so are dead."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import Tensor, Value, merge_shapes
from tensorkiln.rewrite import rule


@rule
def drop_identity(op: tf.Identity) -> Value:
    """identity(x)  ->  x, which inherits what was known of the result's shape"""
    x = op.input
    if not isinstance(x.type, Tensor) or x.type == op.result.type:
        return x
    shape = merge_shapes(x.type.shape, op.result.tensor.shape)
    if shape is None or shape == x.type.shape:
        return x
    if x.op is not None and x.block is op.block:
        x.type = x.type.with_shape(shape)
        return x
    # An argument keeps its type, and what holds in a branch may not hold outside it.
    measured = b.op(tf.Shape, x)
    sizes = [measured[axis] if size is None else size for axis, size in enumerate(shape)]
    return b.reshape(b.Expr(x), sizes).value


@rule
def drop_identities(op: tf.IdentityN) -> list[Value]:
    """identity_n(x, y, ...)  ->  x, y, ..."""
    return op.values


@rule
def drop_cast_to_same_type(op: tf.Cast) -> Value | None:
    """cast(x, type of x)  ->  x"""
    return op.x if op.x.element == op.result.element else None
