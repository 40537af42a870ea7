"""Shape arithmetic stays in the graph only where it must.

    reshape(x, [shape(x)[0], 490])       ->  reshape(x, [-1, 490])
    reshape(x, [b, t, 1]) of x: [b, t]   ->  expand_dims(x, 2)
    reshape(x, concat(shape(y)[:2], …))  ->  reshape(x, [b, t, …]), from the earliest sizes
    shape(conv(x))[0]                    ->  shape(x)[0], which `cse` then shares
    x[0 : shape(x)[0]]                   ->  x[0:]

These change no element, so they also apply to quantized tensors.
"""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import I32, Dim, Op, Tensor, Value, const, entries
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import ints, scalar, shape_constant
from tensorkiln.transforms.optimize.sizes import (
    earliest_of_shape,
    origin_of,
    shape_vector,
    size_along,
    size_scalar,
)


@rule
def make_shape_constant(op: tfl.Reshape) -> Op | None:
    """reshape(x, [n, 490])  ->  reshape(x, [-1, 490])"""
    if op.shape.constant is not None:
        return None
    return op.replace(shape=shape_constant(op.result.dims))


@rule
def name_the_unit_axes(op: tfl.Reshape) -> Op | None:
    """A reshape to a computed shape that only adds or drops 1s  ->  expand_dims or squeeze"""
    if op.shape.constant is not None:
        return None
    before, after = op.input.dims, op.result.dims
    units = tuple(axis for axis, size in enumerate(before) if size == 1)
    if units and after == tuple(size for size in before if size != 1):
        return tfl.Squeeze(op.input, units)
    for axis in range(max(len(before), len(after))):
        if after == (*before[:axis], 1, *before[axis:]):
            return tfl.ExpandDims(op.input, const(axis))
        if before == (*after[:axis], 1, *after[axis:]):
            return tfl.Squeeze(op.input, (axis,))
    return None


@rule
def rebuild_shape(op: tfl.Reshape | tfl.BroadcastTo | tfl.Fill) -> Op | None:
    """reshape(x, any arithmetic on shapes)  ->  reshape(x, [b, t, 64]), from the earliest sizes"""
    name = "dims" if isinstance(op, tfl.Fill) else "shape"
    shape, dims = getattr(op, name), op.result.dims
    if shape.constant is not None or isinstance(shape.op, tfl.ShapeOf):
        return None
    is_packed = isinstance(shape.op, tfl.Pack) or len(dims) == 1
    if is_packed and shape.element is I32 and not earliest_of_shape(dims, op):
        return None
    return op.replace(**{name: shape_vector(dims, op)})


@rule
def read_size_before_transpose(op: tfl.StridedSlice) -> Value | None:
    """shape(transpose(x, p))[i]  ->  shape(x)[p[i]], so that no size keeps a transpose alive"""
    match op.input.op:
        case tfl.ShapeOf(Value(tfl.Transpose(x, perm))) if op.result.type == Tensor((), I32):
            axis = op.compute(*(each.array for each in (perm, *op.inputs[1:]))).item() % x.rank
            return size_along(x, axis)
    return None


@rule
def read_earliest_shape(op: tfl.ShapeOf) -> Op | None:
    """shape(f(x))  ->  shape(x), where they are equal"""
    earliest = earliest_of_shape(op.input.dims, op)
    if earliest is None or earliest is op.input or _awaits_fusion(earliest):
        return None
    return op.replace(input=earliest)


@rule
def read_earliest_size(
    op: tfl.StridedSlice | tfl.Cast | tfl.Gather | tfl.Squeeze | tfl.Reshape | tfl.Arithmetic,
) -> Value | None:
    """Any scalar that equals shape(x)[i]  ->  shape(x)[i], for the earliest such x"""
    if op.result.element is not I32 or op.result.shape != ():
        return None
    (size,) = entries(op.result)
    if (origin := origin_of(size, op)) is None or _awaits_fusion(origin.value):
        return None
    match op.inputs[0]:
        case Value(tfl.ShapeOf(x)) if x is origin.value and not isinstance(op, tfl.Gather):
            return None
    return size_scalar(size, op)


@rule
def pick_broadcast_size(op: tfl.SelectV2) -> Value | None:
    """n = 1 ? m : n  ->  n, for sizes of which m is 1 wherever n is"""
    match op.condition.op:
        case tfl.Equal(n, one) if n is op.y and op.result.shape == () and scalar(one) == 1:
            (given,), (wanted,) = entries(op.x), entries(n)
            return n if broadcast((given,), (wanted,)) == (wanted,) else None
    return None


@rule
def slice_to_the_end(op: tfl.StridedSlice) -> Op | None:
    """x[0 : shape(x)[0], 2:4]  ->  x[0:, 2:4]"""
    if op.end.constant is not None or op.ellipsis_mask or op.new_axis_mask or op.offset:
        return None
    ends, mask = entries(op.end), op.end_mask
    for axis, (end, step) in enumerate(zip(ends, op.strides.ints)):
        if isinstance(end, Dim) and not mask >> axis & 1:
            if end != op.input.dims[axis] or step < 0 or op.shrink_axis_mask >> axis & 1:
                return None
            mask |= 1 << axis
    return op.replace(end=ints(0 if isinstance(end, Dim) else end for end in ends), end_mask=mask)


def _awaits_fusion(value: Value) -> bool:
    """Returns whether a layer may yet absorb its only user, which a second user would prevent."""
    if not isinstance(value.op, tfl.Linear | tfl.Transposed) or len(value.users) != 1:
        return False
    (user,) = value.users
    has_constant = isinstance(user, tfl.Arithmetic) and any(
        x.constant is not None for x in user.inputs
    )
    return has_constant or isinstance(user, tfl.Relu | tfl.Relu6)
