"""What the ranges of values decide.

    arange(n) ≥ 0,  max(arange(n), 0)   ->  true,  arange(n)
    f(int64(x), int64(y))               ->  int64(f(x, y))       where the result fits int32
    gather(x, int64(i))                 ->  gather(x, i)

The casts to int64 move toward the outputs, and vanish at a comparison, an index or another cast.
"""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import BOOL, F32, I32, I64, Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import function_of, private, with_operands
from tensorkiln.transforms.optimize.intervals import interval
from tensorkiln.transforms.optimize.sizes import broadcast_like

_Narrowable = (
    common.Elementwise | tfl.Movement | tfl.Select | tfl.Range | tfl.Sum | tfl.Cumsum | tfl.OneHot
)


@rule
def decide_comparison(op: tfl.Comparison) -> Value | None:
    """x < y  ->  true or false, where the ranges of x and y do not overlap"""
    if (x := interval(op.x)) is None or (y := interval(op.y)) is None:
        return None
    if isinstance(op, tfl.Equal | tfl.NotEqual):
        require(x[1] < y[0] or y[1] < x[0], "they may be equal")
    first, second = (bool(function_of(op)(a, b)) for a, b in ((x[0], y[1]), (x[1], y[0])))
    return broadcast_like(const(first, BOOL), op) if first == second else None


@rule
def drop_idle_bound(op: tfl.Maximum | tfl.Minimum) -> Value | None:
    """max(x, y)  ->  x, for integers, where x ≥ y always"""
    for x, y in (op.inputs, op.inputs[::-1]) if op.result.element.is_integer else ():
        low, high = map(interval, (y, x) if isinstance(op, tfl.Maximum) else (x, y))
        if low and high and low[1] <= high[0] and x.dims == op.result.dims:
            return x
    return None


@rule
def gather_one_row(op: tfl.Gather) -> Value | None:
    """gather(table, i)  ->  broadcast_to(that row), where i can have only one value"""
    table = op.params.array
    if op.axis or op.batch_dims or (bounds := interval(op.indices)) is None:
        return None
    require(0 <= bounds[0] == bounds[1] < len(table), "it may pick several rows")
    return broadcast_like(const(table[int(bounds[0]), ...], op.params.element), op)


@rule
def narrow_source(op: tfl.ShapeOf | tfl.ArgMax | tfl.ArgMin) -> Op | None:
    """shape(x) in int64  ->  int64(shape(x)), and so for arg_max, where its users can narrow"""
    if op.result.element is not I64:
        return None
    for user in op.result.users:
        others = (x for x in user.inputs if x.element is I64 and x is not op.result)
        require(isinstance(user, _Narrowable) and all(map(_narrowed, others)), "it stays int64")
    field: dict[str, Any] = {"out_type" if isinstance(op, tfl.ShapeOf) else "output_type": I32}
    return tfl.Cast.to(op.replace(**field).result, I64)


@rule
def narrow_to_int32(op: _Narrowable) -> list[Value] | Op | None:
    """f(int64(x), int64(y))  ->  int64(f(x, y)), where every value fits int32"""
    wide = [x for x in op.inputs if x.element is I64]
    if not wide or isinstance(op, tfl.RightShift):
        return None
    narrow = {x: _narrowed(x) for x in wide}
    if not all(narrow.values()) or not all(_fits(x) for x in op.results if x.element is I64):
        return None
    if all(x.constant is not None for x in wide):
        users = (user for x in op.results if x.element is I64 for user in x.users)
        require(all(isinstance(user, _Narrowable) for user in users), "it would only add a cast")
    new = with_operands(op, [narrow.get(x) or x for x in op.inputs])
    pairs = zip(op.results, new.results)
    return [x if x.element is old.element else tfl.Cast.to(x, I64).result for old, x in pairs]


@rule
def count_in_float(op: tfl.Cast) -> Op | None:
    """float(sum(int64(x)))  ->  sum(float(x)), as in a mean over a mask. It is exact up to 2²⁴."""
    match private(op.x):
        case tfl.Sum(Value(tfl.Cast(x))) as total if op.result.element is F32:
            if op.x.element is I64 and x.element in (BOOL, I32):
                return total.replace(input=tfl.Cast.to(x, F32).result)
    return None


def _narrowed(x: Value) -> Value | None:
    """Returns the int64 `x` as int32, if that takes no further op."""
    if x.constant is not None:
        return const(x.array, I32) if _fits(x) else None
    if not isinstance(x.op, tfl.Cast) or x.op.x.element.is_float or not _fits(x):
        return None
    return x.op.x if x.op.x.element is I32 else tfl.Cast.to(x.op.x, I32).result


def _fits(x: Value) -> bool:
    bounds, (least, greatest) = interval(x), I32.limits
    return bounds is not None and least <= bounds[0] and bounds[1] <= greatest
