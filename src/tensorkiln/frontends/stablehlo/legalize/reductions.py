"""Reductions and sorts. A body of several ops is recognized by running it on probe values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.frontends.stablehlo.legalize.broadcasts import compact, number
from tensorkiln.frontends.stablehlo.legalize.probing import run_body, telling_values
from tensorkiln.ir import BOOL, I32, Const, Declined, Op, Value
from tensorkiln.rewrite import require, rule

_SORT_PROBES = 4096


class Monoid(NamedTuple):
    reduction: type[Op]
    identity: Any


SUM = Monoid(tf.Sum, 0)


def monoid_of(op: hlo.Reducing) -> Monoid | None:
    """Returns None unless the body is a single op that a tf reduction also applies."""
    x, kind = op.initial[0], op.combiner
    if x.element is BOOL and kind in (hlo.And, hlo.Multiply, hlo.Minimum):
        return Monoid(tf.ReduceAll, True)
    if x.element is BOOL and kind in (hlo.Or, hlo.Add, hlo.Maximum):
        return Monoid(tf.ReduceAny, False)
    if kind in (hlo.Maximum, hlo.Minimum):
        least, *_, greatest = telling_values(x)
        return Monoid(tf.Max, least) if kind is hlo.Maximum else Monoid(tf.Min, greatest)
    return SUM if kind is hlo.Add else Monoid(tf.Prod, 1) if kind is hlo.Multiply else None


def starts_at_identity(op: hlo.Reducing) -> bool:
    monoid = monoid_of(op)
    return monoid is not None and number(op.initial[0]) == monoid.identity


def combined(op: hlo.Combining, *arguments: Expr) -> Expr:
    known = {old: new.value for old, new in zip(op.body.arguments, arguments, strict=True)}
    for step in list(op.body.block)[:-1]:
        require(isinstance(step, common.Elementwise | Const), "its body is not elementwise")
        operands = [known.get(x, x) for x in step.inputs]
        shape = broadcast(*(x.shape for x in operands), ())
        type = step.result.tensor.with_shape(shape)
        known[step.result] = step.build(operands, step.attributes, [type]).result
    (result,) = op.body.yielded
    require(result in known, "its body ignores its arguments")
    return Expr(known[result])


def with_initial(op: hlo.Reducing, reduced: Expr) -> Value:
    return (reduced if starts_at_identity(op) else combined(op, Expr(op.initial[0]), reduced)).value


@rule
def lower_reduce(op: hlo.Reduce) -> Value | None:
    """reduce(x, 0, add)  ->  sum(x), and so on;  any other body  ->  one window over the axes"""
    if len(op.reduced) != 1:
        return None
    x = b.cast(op.reduced[0], op.result.element)
    if monoid := monoid_of(op):
        return with_initial(op, b.op(monoid.reduction, x, b.vector(op.dimensions)))
    sizes = tuple(x.value.dim(axis) if axis in op.dimensions else 1 for axis in range(x.rank))
    window = hlo.ReduceWindow(op.body.clone(), [x.value, *op.initial], sizes)
    return b.squeeze(Expr(window.result), *op.dimensions).value


@rule
def recognize_arg_reduction(op: hlo.Reduce) -> list[Value] | None:
    """reduce((x, iota), keep the greater, or the earlier of equals)  ->  max(x), arg_max(x)"""
    if len(op.reduced) == 1:
        return None
    unknown = "it reduces several tensors together, and is not an arg-max or arg-min"
    require(len(op.reduced) == 2 and len(op.dimensions) == 1, unknown)
    (x, indices), (axis,) = op.reduced, op.dimensions
    require(_counts_along(indices, axis) and number(op.initial[1]) == 0, unknown)
    values, positions = telling_values(x), np.arange(3).astype(indices.dtype)
    first, i, second, j = np.meshgrid(values, positions, values, positions)
    best, chosen = run_body(op, [first, i, second, j])
    extremes = (tf.Max, tf.ArgMax, np.greater, values[0]), (tf.Min, tf.ArgMin, np.less, values[-1])
    for kind, locating, beats, worst in extremes:
        keeps_first = beats(first, second) | ((first == second) & (i < j))
        if (
            number(op.initial[0]) == worst
            and (best == np.where(keeps_first, first, second)).all()
            and (chosen == np.where(keeps_first, i, j)).all()
        ):
            place = b.op(locating, x, axis, output_type=indices.element)
            return [b.op(kind, x, b.vector([axis])).value, place.value]
    raise Declined(unknown)


def _counts_along(x: Value, axis: int) -> bool:
    """Returns whether each element is its own index along `axis`."""
    if x.shape[axis] == 1:
        return bool(number(x) == 0)
    counts = compact(x).value
    varying = [at for at, size in enumerate(counts.shape, x.rank - counts.rank) if size != 1]
    if varying != [axis] or not x.element.is_integer:
        return False
    if counts.constant is not None:
        return np.array_equal(counts.array.ravel(), range(counts.array.size))
    while isinstance(counts.op, tf.Reshape | tf.Cast):
        counts = counts.op.inputs[0]
    span = counts.op
    return isinstance(span, tf.Range) and (number(span.start), number(span.delta)) == (0, 1)


@rule
def lower_top_k(op: hlo.TopK) -> list[Value]:
    """top_k(x)  ->  top_k(x, k)"""
    return [x.value for x in b.results(tf.TopKV2, op.input, int(op.k))]


@rule
def lower_sort(op: hlo.Sort) -> list[Value]:
    """sort(keys, values)  ->  each gathered in the order of top_k(−key), for each key in turn"""
    rows = [b.move_axis(Expr(x), op.dimension, -1) for x in op.values]
    last = rows[0].rank - 1
    for place, descends in reversed(_sort_keys(op)):
        key = b.cast(rows[place], I32) if rows[place].element is BOOL else rows[place]
        ranked, order = b.results(tf.TopKV2, key if descends else _mirrored(key), key.size(last))
        rows = [b.gather(x, order, last, last) for x in rows]
        rows[place] = b.cast(ranked if descends else _mirrored(ranked), rows[place].element)
    return [b.move_axis(x, -1, op.dimension).value for x in rows]


def _mirrored(x: Expr) -> Expr:
    """Returns values that sort in the opposite order, with no overflow."""
    return -x if x.element.is_float else ~np.zeros((), x.dtype) - x


def _sort_keys(op: hlo.Sort) -> list[tuple[int, bool]]:
    """Returns the operands that the body orders by, first to last, and whether each descends."""
    random = np.random.default_rng(0)
    choices = [telling_values(x) for x in op.body.arguments]
    probes = [random.choice(values, _SORT_PROBES) for values in choices]
    for left, right in zip(probes[::2], probes[1::2]):
        np.copyto(right, left, where=random.random(_SORT_PROBES) < 0.5)  # Ties reach later keys.
    (precedes,) = run_body(op, probes)
    keys, tied, expected = [], np.ones(_SORT_PROBES, bool), np.zeros(_SORT_PROBES, bool)
    for place, (left, right) in enumerate(zip(probes[::2], probes[1::2])):
        if op.body.arguments[2 * place].users:
            descends = bool((precedes & tied & (left > right)).any())
            expected |= tied & (left > right if descends else left < right)
            tied &= left == right
            keys.append((place, descends))
    require((precedes == expected).all(), "its comparator is not an order of its operands' values")
    return keys
