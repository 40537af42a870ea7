"""Shape arithmetic stays in the graph only where it must.

    reshape(x, [shape(x)[0], 490])       ->  reshape(x, [-1, 490])
    reshape(x, [b, t, 1]) of x: [b, t]   ->  expand_dims(x, 2)
    shape(conv(x))[0]                    ->  shape(x)[0], which `cse` then shares
    x[0 : shape(x)[0]]                   ->  x[0:]

These change no element, so they also apply to quantized tensors.
"""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.ir import Dim, Op, const, entries
from tensorkiln.ir.dims import Axis
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import ints, shape_constant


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
def read_earliest_shape(op: tfl.ShapeOf) -> Op | None:
    """shape(f(x))  ->  shape(x), where they are equal"""
    wanted = op.input.dims
    for origin, _ in filter(None, map(_origin, wanted)):
        if origin is not op.input and origin.dims == wanted:
            return op.replace(input=origin)
    return None


@rule
def read_earliest_size(op: tfl.StridedSlice) -> Op | None:
    """shape(f(x))[i]  ->  shape(x)[j], where they are equal"""
    if not isinstance(shape := op.input.op, tfl.ShapeOf) or op.result.shape != ():
        return None
    (size,) = entries(op.result)
    if (origin := _origin(size)) is None or origin.value is shape.input:
        return None
    begin, end, stride = (ints([n]) for n in (origin.axis, origin.axis + 1, 1))
    earlier = shape.replace(input=origin.value).result
    return tfl.StridedSlice(earlier, begin, end, stride, shrink_axis_mask=1)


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


def _origin(size: int | Dim) -> Axis | None:
    """Returns the axis where this size first appears, if its value is still in the graph."""
    origin = size.origin if isinstance(size, Dim) else None
    return origin if origin and origin.value.block is not None else None
