"""Loops and branches keep their regions."""

from __future__ import annotations

from tensorkiln.dialects import common, tf
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.ir import BOOL, Op, Value
from tensorkiln.rewrite import rule


@rule
def lower_while(op: hlo.While) -> Op:
    """while  ->  tf.WhileRegion"""
    return tf.WhileRegion(op.initial, op.cond.clone(), op.body.clone())


@rule
def lower_branch(op: hlo.If | hlo.Case) -> Op:
    """if  ->  tf.IfRegion;  case(int(p), a, b)  ->  if(p, b, a);  case  ->  tf.CaseRegion"""
    regions = [region.clone() for region in op.regions]
    match op:
        case hlo.If(condition):
            return tf.IfRegion(condition, *regions)
        case hlo.Case(Value(tf.Cast(condition)), [_, _]) if condition.element is BOOL:
            return tf.IfRegion(condition, *regions[::-1])
    return tf.CaseRegion(op.inputs[0], regions)


@rule
def lower_return(op: hlo.Return) -> Op | None:
    """return  ->  tf.Yield"""
    return tf.Yield(op.values) if isinstance(op.parent, common.Loop | common.Branch) else None
