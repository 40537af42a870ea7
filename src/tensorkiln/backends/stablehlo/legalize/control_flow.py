"""Loops and branches. XLA fixes each shape once, so no value may change its shape in them."""

from __future__ import annotations

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.ir import Module, Op, ShapeReader, Value
from tensorkiln.rewrite import require, rule


def widen_narrow_starts(module: Module) -> None:
    """while(x, …)  ->  while(broadcast(x, shape after a pass), …), if the body broadcasts x

    A tensor list whose items have dynamic sizes starts so. The extra pass is read only for its
    shapes, so XLA drops it.
    """
    for loop in list(module.walk()):
        if not (isinstance(loop, common.Loop) and loop.block and loop.is_pure):
            continue
        narrow = [x.index for x in loop.body.arguments if _starts_narrow(loop, x)]
        if narrow:
            mapping, initial = dict(zip(loop.body.arguments, loop.initial)), list(loop.initial)
            loop.block.insert([op.clone(mapping) for op in list(loop.body.block)[:-1]], loop)
            for place in narrow:
                after = mapping.get(yielded := loop.body.yielded[place], yielded)
                initial[place] = tf.BroadcastTo(initial[place], tf.Shape(after).result).result
            loop.set_operands(initial)


def _starts_narrow(loop: common.Loop, carried: Value) -> bool:
    first = loop.initial[carried.index].tensor.shape
    if first == carried.tensor.shape or loop.cond.arguments[carried.index].users:
        return False
    users = [user for user in carried.users if not isinstance(user, ShapeReader)]
    return len(users) == 1 and isinstance(users[0], common.BroadcastTo)


@rule
def export_loop(op: common.Loop) -> Op:
    """tfl.while  ->  stablehlo.while"""
    for first, carried in zip(op.initial, op.body.arguments):
        require(first.shape == carried.shape, "a value changes its shape between iterations")
    return hlo.While(op.initial, op.cond.clone(), op.body.clone())


@rule
def export_branch(op: common.If) -> Op:
    """tfl.if  ->  stablehlo.if"""
    for first, second in zip(op.then_region.yielded, op.else_region.yielded):
        require(first.shape == second.shape, "its branches give different shapes")
    return hlo.If(forms.reshape(op.condition, []), op.then_region.clone(), op.else_region.clone())


@rule
def export_yield(op: tfl.Yield | tf.Yield) -> Op | None:
    """tfl.yield  ->  stablehlo.return"""
    if isinstance(op.parent, hlo.While) and op.block is op.parent.cond.block:
        return hlo.Return([forms.reshape(op.values[0], [])])
    return hlo.Return(op.values) if isinstance(op.parent, hlo.While | hlo.If) else None
