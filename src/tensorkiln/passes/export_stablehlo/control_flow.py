"""Loops and branches. XLA fixes each shape once, so no value may change its shape in them."""

from __future__ import annotations

from tensorkiln.dialects import common, tf, tfl
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.ir import Op
from tensorkiln.passes.export_stablehlo import forms
from tensorkiln.rewrite import require, rule


@rule
def export_loop(op: common.Loop) -> Op:
    """tfl.while  ->  stablehlo.while"""
    for first, carried in zip(op.initial, op.body.arguments):
        require(first.shape == carried.shape, "a value changes its shape from turn to turn")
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
