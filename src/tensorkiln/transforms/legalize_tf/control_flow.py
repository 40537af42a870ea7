"""Loops and branches. LiteRT has WHILE and IF, but no CASE."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import BOOL, STRING, Block, Op, Region, Value, const
from tensorkiln.rewrite import require, rule


@rule
def lift_growing_values(op: tf.WhileRegion) -> list[Value] | None:
    """while(x) -> while(x[None])[0], where x starts with at most one row and changes its size

    WHILE takes a change between 0 and 1 rows in the first iteration for no change of shape at all.
    """
    lifted = [
        (first.tensor.shape or (None,))[0] in (0, 1) and (x.tensor.shape or (1,))[0] is None
        for first, x in zip(op.initial, op.body.arguments)
    ]
    if not any(lifted):
        return None

    def lift(values: Sequence[Value]) -> list[Value]:
        return [b.expand_dims(b.Expr(x), 0).value if up else x for x, up in zip(values, lifted)]

    def drop(values: Sequence[Value]) -> list[Value]:
        return [b.squeeze(b.Expr(x), 0).value if up else x for x, up in zip(values, lifted)]

    regions = []
    for region in op.regions:
        block = Block(x.type for x in lift(region.arguments))
        mapping = dict(zip(region.arguments, drop(block.arguments)))
        block.insert([x.op for x in mapping.values() if x.op], None)
        for inner in list(region.block)[:-1]:
            block.append(inner.clone(mapping))
        yielded = [mapping.get(x, x) for x in region.yielded]
        block.append(tf.Yield(lift(yielded) if region is op.body else yielded))
        regions.append(Region(block))
    return drop(tf.WhileRegion(lift(op.initial), *regions).results)


@rule
def legalize_while(op: tf.WhileRegion) -> Op:
    """tf.WhileRegion  ->  tfl.while"""
    return tfl.While(op.initial, op.cond.clone(), op.body.clone())


@rule
def legalize_if(op: tf.IfRegion) -> Op:
    """tf.IfRegion  ->  tfl.if"""
    return tfl.If(op.condition, op.then_region.clone(), op.else_region.clone())


@rule
def halve_case(op: tf.CaseRegion) -> Op:
    """case(i, a…, b…)  ->  if(0 ≤ i < n, case(i, a…), case(i − n, b…))"""
    index, half = b.Expr(op.index), len(op.branches) // 2
    if half == 0:
        return tf.IfRegion(const(True), op.branches[0].clone(), op.branches[0].clone())
    in_first_half = index == 0 if half == 1 else (index >= 0) & (index < half)
    first, second = _case_of(index, op.branches[:half]), _case_of(index - half, op.branches[half:])
    return tf.IfRegion(in_first_half.value, first, second)


def _case_of(index: b.Expr, branches: list[Region]) -> Region:
    if len(branches) == 1:
        return branches[0].clone()
    block = Block()
    case = block.append(tf.CaseRegion(index.value, [branch.clone() for branch in branches]))
    block.append(tf.Yield(case.results))
    return Region(block)


@rule
def legalize_yield(op: tf.Yield) -> Op | None:
    """tf.Yield  ->  tfl.yield"""
    return tfl.Yield(op.values) if isinstance(op.parent, tfl.TflOp) else None


@rule
def legalize_truth(op: tf.ToBool) -> Value:
    """to_bool(x)  ->  x ≠ 0 for a scalar, and otherwise size(x) > 0"""
    x = b.Expr(op.input)
    if x.rank:
        return (b.op(tf.Size, x) > 0).value
    require(x.element is not STRING, "its condition is a string")
    return b.cast(x, BOOL).value


@rule
def explain_list(op: tf.ListOp) -> None:
    """Explains why a list that is still here could not become a tensor."""
    require(False, "the items of its list are not known to have one shape; give an element_shape")
