"""Builds the ops that compute symbolic dimensions, each from the earliest value that has it.

Equal dimensions get equal ops, which `cse` then merges.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import reduce

from tensorkiln.dialects import tfl
from tensorkiln.ir import Declined, Dim, Dims, Op, Value, const
from tensorkiln.ir.dims import Axis, Call
from tensorkiln.transforms.matching import ints, shape_constant

_FUNCTIONS = {"//": tfl.FloorDiv, "min": tfl.Minimum}


def reshaped_to(x: Value, dims: Dims, user: Op) -> Value:
    """Returns `x` in this shape, for a rule that replaces `user`."""
    if x.dims == dims:
        return x
    is_constant = sum(isinstance(size, Dim) for size in dims) <= 1
    return tfl.Reshape(x, shape_constant(dims) if is_constant else shape_vector(dims, user)).result


def broadcast_like(x: Value, op: Op) -> Value:
    """Returns `x` in the shape of the result of `op`."""
    if x.dims == op.result.dims:
        return x
    shape = shape_vector(op.result.dims, op)
    return (tfl.BroadcastTo(x, shape) if x.rank else tfl.Fill(shape, x)).result


def shape_vector(dims: Dims, user: Op) -> Value:
    """Returns an int32 vector of `dims`, computed from values that precede `user`."""
    if not any(isinstance(size, Dim) for size in dims):
        return ints(dims)
    if (value := earliest_of_shape(dims, user)) is not None:
        return tfl.ShapeOf(value).result
    return tfl.Pack([size_scalar(size, user) for size in dims]).result


def earliest_of_shape(dims: Dims, user: Op) -> Value | None:
    """Returns a value of just this shape, among those where its dimensions first appear."""
    origins = (origin_of(size, user) for size in dims)
    return next((x.value for x in origins if x and x.value.dims == dims), None)


def origin_of(size: int | Dim, user: Op) -> Axis | None:
    """Returns the axis where `size` first appears, if that is before `user` and still there."""
    origin = size.origin if isinstance(size, Dim) else None
    return origin if origin and _precedes(origin.value, user) else None


def size_scalar(size: int | Dim, user: Op) -> Value:
    """Returns an int32 scalar of `size`, computed from values that precede `user`."""
    if isinstance(size, int):
        return const(size)
    if origin := origin_of(size, user):
        return _atom(origin, user)
    terms = []
    for monomial, coefficient in size.terms.items():
        factors = [_atom(atom, user) for atom, power in monomial for _ in range(power)]
        factors.sort(key=_order)
        factors += [const(coefficient)] if coefficient != 1 or not factors else []
        terms.append(reduce(lambda x, y: tfl.Mul(x, y).result, factors))
    return reduce(lambda x, y: tfl.Add(x, y).result, terms)


def size_along(x: Value, axis: int) -> Value:
    """Returns `shape(x)[axis]`."""
    begin, end, stride = (ints([n]) for n in (axis, axis + 1, 1))
    return tfl.StridedSlice(tfl.ShapeOf(x).result, begin, end, stride, shrink_axis_mask=1).result


def _atom(atom: Hashable, user: Op) -> Value:
    match atom:
        case Axis(value, axis) if _precedes(value, user):
            return size_along(value, axis)
        case Call(function, arguments) if function in _FUNCTIONS:
            operands = [size_scalar(argument, user) for argument in arguments]
            if isinstance(arguments, frozenset):
                operands.sort(key=_order)
            return _FUNCTIONS[function](*operands).result
    raise Declined("no earlier value has this size")


def _order(size: Value) -> tuple[int, ...]:
    """Returns a key that puts the members of a set in the same order in every run."""
    if size.op is None or size.op.block is not None:
        return (size.index,)
    if size.constant is not None:
        return size.ints
    return tuple(n for operand in size.op.inputs for n in _order(operand))


def _precedes(value: Value, user: Op) -> bool:
    """A dimension of `user` stems from an ancestor, or from `user` itself."""
    return value.block is not None and value.op is not user
