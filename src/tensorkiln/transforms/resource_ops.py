"""Every use of a variable, as plain reads and writes. Only those can be frozen, or be builtins."""

from __future__ import annotations

import sys

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.ir import Module, Op, Value
from tensorkiln.rewrite import apply_rules, register_pass, rule, rules_in


@register_pass("tf-device-decompose-resource-ops")
def decompose_resource_ops(module: Module) -> None:
    """Express gathers, scatters and updates of variables as plain reads and assignments."""
    rules = rules_in(sys.modules[__name__])
    roots = tuple(each.root for each in rules)
    if any(isinstance(op, roots) for op in module.walk()):
        apply_rules(module, rules, folding=False)


def _read(resource: Value, like: Value) -> b.Expr:
    type = tf.variable_type(resource, like)
    return b.Expr(tf.ReadVariableOp.build([resource], {}, [type]).result)


@rule
def read_for_shape(op: tf.VariableShape) -> Value:
    """variable_shape(v)  ->  shape(read(v))"""
    return b.op(tf.Shape, _read(op.resource, op.result), out_type=op.result.element).value


@rule
def read_for_gather(op: tf.ResourceGather) -> Value:
    """resource_gather(v, i)  ->  gather(read(v), i)"""
    return b.gather(_read(op.resource, op.result), op.indices, op.batch_dims, op.batch_dims).value


@rule
def read_for_gather_nd(op: tf.ResourceGatherNd) -> Value:
    """resource_gather_nd(v, i)  ->  gather_nd(read(v), i)"""
    return b.op(tf.GatherNd, _read(op.resource, op.result), op.indices).value


@rule
def assign_update(op: tf.VariableUpdate) -> Op:
    """v ±= x  ->  assign(v, read(v) ± x)"""
    old, adds = _read(op.resource, op.value), isinstance(op, tf.AssignAddVariableOp)
    return tf.AssignVariableOp(op.resource, (old + op.value if adds else old - op.value).value)


@rule
def assign_scatter(op: tf.ResourceScatterNd) -> Op:
    """v[i] ∘= x  ->  assign(v, scatter(read(v), i, x))"""
    old, indices, updates = _read(op.resource, op.updates), b.Expr(op.indices), b.Expr(op.updates)
    if isinstance(op, tf.ResourceScatter):
        updates = b.broadcast_to(updates, [*indices.sizes, *old.sizes[1:]])
        indices = b.expand_dims(indices, -1)
    return tf.AssignVariableOp(
        op.resource, op.scatter(old.value, indices.value, updates.value).result
    )


@rule
def assign_slice(op: tf.ResourceStridedSliceAssign) -> Op:
    """v[s] = x  ->  assign(v, update_slice(read(v), s, x))"""
    return tf.AssignVariableOp(op.resource, op.update_of(_read(op.resource, op.value).value).result)
