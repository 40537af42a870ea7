"""JAX's own idioms. A rule's root is still StableHLO; its operands are tf ops.

max(x, −∞),  0 + 1 · i      ->  x,  i
x · n / n                   ->  x, which leaves the average of a pool that was a sum
x · (r · c)                 ->  (x · r) · c, so that a layer can absorb a normalization's scale
float(p) > 0                ->  p
float(i == [0, 1, 2, …])    ->  one_hot(i)
[x[k:0:−1], x]              ->  mirror_pad(x)
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.common import MirrorMode
from tensorkiln.frontends.stablehlo.legalize.broadcasts import compact, number, without_broadcasts
from tensorkiln.ir import BOOL, F32, I32, I64, Op, Value, const
from tensorkiln.rewrite import require, rule

_IDENTITIES = {hlo.Maximum: -np.inf, hlo.Minimum: np.inf, hlo.Add: 0, hlo.Multiply: 1}


@rule
def drop_identity(op: hlo.Maximum | hlo.Minimum | hlo.Add | hlo.Multiply) -> Value | None:
    """max(x, −∞),  min(x, ∞)  ->  x;  of integers, i + 0,  i · 1  ->  i"""
    if isinstance(op, hlo.Add | hlo.Multiply) and not op.result.element.is_integer:
        return None
    identity = _IDENTITIES[type(op)]
    return next((x for x, y in (op.inputs, op.inputs[::-1]) if number(y) == identity), None)


@rule
def cancel_count(op: hlo.Divide | hlo.Multiply) -> Value | None:
    """x · n / n,  x · n · (1/n)  ->  x"""
    match op.x:
        case Value(tf.Mul(x, counts)) if x.element.is_float and x.shape == op.result.shape:
            counted, factor = counts.array, compact(op.y).value.array
            net = counted / factor if isinstance(op, hlo.Divide) else counted * factor
            return x if (counted >= 1).all() and np.allclose(net, 1, 2e-7, 0) else None
    return None


@rule
def scale_last(op: hlo.Multiply) -> Value | None:
    """x · (r · c)  ->  (x · r) · c, where r · c would be larger than both"""
    match compact(op.y).value:
        case Value(tf.Mul(r, c)) as outer if op.y.used_once and compact(op.x).value is op.x:
            is_outer = c.constant is not None and outer.shape not in (r.shape, c.shape)
            return (b.Expr(op.x) * r * c).value if is_outer else None
    return None


@rule
def recover_flags(op: hlo.Compare) -> Value | None:
    """float(p) > 0,  int(p) ≠ 0  ->  p"""
    match compact(op.x).value:
        case Value(tf.Cast(flags)) if flags.element is BOOL and op.compare_type != "TOTALORDER":
            require(number(op.y) is not None and not op.y.element.is_complex, "it has no threshold")
            outcomes = hlo.COMPARISONS[op.comparison_direction]([0, 1], number(op.y))
            if outcomes.tolist() == [False, True]:
                return without_broadcasts(lambda *_: b.Expr(flags), op.inputs)
    return None


@rule
def recognize_one_hot(op: hlo.Convert) -> Value | None:
    """float(i == [0, 1, 2, …])  ->  one_hot(i)"""
    test, element = compact(op.x).value.op, op.result.element
    if not isinstance(test, tf.Equal) or test.x.element not in (I32, I64):
        return None
    ids, classes = sorted(test.inputs, key=lambda x: x.constant is not None)
    require(0 < classes.rank <= ids.rank and element in (F32, I32), "it has another form")
    axis, depth = ids.rank - classes.rank, classes.dim(0)
    if ids.shape[axis] != 1 or not np.array_equal(classes.array.ravel(), range(depth)):
        return None
    indices, on, off = b.squeeze(b.Expr(ids), axis), b.tensor(1, element), b.tensor(0, element)
    hot = b.op(tf.OneHot, indices, depth, on, off, axis=axis)
    return without_broadcasts(lambda _: hot, op.inputs)


@rule
def recognize_mirror(op: hlo.Concatenate) -> Op | None:
    """[x[k:0:−1], x]  ->  mirror_pad(x), and so at the other end"""
    axis = op.dimension
    match op.values:
        case [Value(tf.ReverseV2(Value(tf.StridedSlice() as edge), axes)), x] if edge.input is x:
            amounts = edge.result.dim(axis), 0
        case [x, Value(tf.ReverseV2(Value(tf.StridedSlice() as edge), axes))] if edge.input is x:
            amounts = 0, edge.result.dim(axis)
        case _:
            return None
    taken, places = edge.known_subscripts()[axis], np.arange(x.dim(axis))
    is_edge = axes.ints == (axis,) and edge.result.rank == x.rank and {*edge.strides.ints} == {1}
    require(is_edge and isinstance(taken.start, int), "it is no fixed edge")
    mirrored, paddings = places[taken][::-1], np.zeros((x.rank, 2), np.int32)
    joined = np.concatenate([mirrored, places] if amounts[0] else [places, mirrored])
    paddings[axis] = amounts
    for mode in MirrorMode:
        pad = tf.MirrorPad(x, const(paddings), mode)
        if np.array_equal(joined, pad.compute(places, paddings[axis])):
            return _merged(pad)
    return None


def _merged(pad: tf.MirrorPad) -> Op:
    """Merges it with the pad before it, if they pad different ends and it copies no padding."""
    inner = pad.input.op
    if not isinstance(inner, tf.MirrorPad) or inner.mode is not pad.mode:
        return pad
    first, second = inner.paddings.array, pad.paddings.array
    reaches = zip(second.max(1), inner.input.shape)
    if (first * second).any() or any(size is not None and n >= size for n, size in reaches):
        return pad
    return inner.replace(paddings=const(first + second))
