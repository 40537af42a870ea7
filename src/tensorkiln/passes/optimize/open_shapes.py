"""Shape arithmetic stays in the graph only where it must.

    reshape(x, [shape(x)[0], 490])       ->  reshape(x, [-1, 490])
    reshape(x, [b, t, 1]) of x: [b, t]   ->  expand_dims(x, 2)
    shape(conv(x))[0]                    ->  shape(x)[0], which `cse` then shares

These change no element, so they also apply to quantized tensors.
"""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Open, Value, const, entries
from tensorkiln.passes.optimize.matching import ints, shape_constant
from tensorkiln.passes.optimize.sizes import OpenSize, Size, sizes
from tensorkiln.rewrite import rule


@rule
def make_shape_constant(op: tfl.Reshape) -> Op | None:
    """reshape(x, [n, 490])  ->  reshape(x, [-1, 490])"""
    if op.shape.constant is not None:
        return None
    return op.but(shape=shape_constant(sizes(op.result)))


@rule
def name_the_unit_axes(op: tfl.Reshape) -> Op | None:
    """A reshape to a computed shape that only adds or drops 1s  ->  expand_dims or squeeze"""
    if op.shape.constant is not None:
        return None
    before, after = sizes(op.input), sizes(op.result)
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
    wanted = sizes(op.input)
    for origin, _ in filter(None, map(_origin, wanted)):
        if origin is not op.input and sizes(origin) == wanted:
            return op.but(input=origin)
    return None


@rule
def read_earliest_size(op: tfl.StridedSlice) -> Op | Value | None:
    """shape(f(x))[i]  ->  shape(x)[j], where they are equal"""
    if not isinstance(shape := op.input.op, tfl.ShapeOf) or op.result.shape != ():
        return None
    match entries(op.result):
        case [Open(source=(value, axis))]:
            size = sizes(value)[axis]
            if isinstance(size, int):
                return const(size, op.result.element)
            if (origin := _origin(size)) and origin[0] is not value:
                begin, end, step = (ints([n]) for n in (origin[1], origin[1] + 1, 1))
                earlier = shape.but(input=origin[0]).result
                return tfl.StridedSlice(earlier, begin, end, step, shrink_axis_mask=1)
    return None


def _origin(size: Size) -> tuple[Value, int] | None:
    """The axis where this size first appears, if its value is still in the graph."""
    match size:
        case OpenSize(1, [(value, axis)]) if value.block is not None:
            return value, axis
    return None
