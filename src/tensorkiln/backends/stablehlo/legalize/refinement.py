"""Dynamic dimensions. XLA refines a module for its arguments' shapes before it compiles it."""

from __future__ import annotations

from math import inf

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import constant, fixed, numbers_in
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.func import Func
from tensorkiln.ir import BOOL, Module, Op, Tensor, Value
from tensorkiln.ir.entries import MAX_ENTRIES
from tensorkiln.rewrite import apply_rules, fold, register_pass, require, rule
from tensorkiln.transforms.control_flow.shape_inference import infer_shapes

# The ops whose integer results XLA computes while it refines.
_FOLDED = (
    *(hlo.Add, hlo.Subtract, hlo.Multiply, hlo.Divide, hlo.Remainder, hlo.Maximum, hlo.Minimum),
    *(hlo.Compare, hlo.Select, hlo.Clamp, hlo.And, hlo.Or, hlo.Sign, hlo.Convert, hlo.Constant),
    *(hlo.Reshape, hlo.BroadcastInDim, hlo.Slice, hlo.Concatenate),
)
# The ops whose last operand is a shape.
_Shaped = hlo.DynamicBroadcastInDim | hlo.DynamicReshape | hlo.DynamicIota | hlo.DynamicGather


@register_pass("stablehlo-canonicalize-dynamism")
def make_static(module: Module) -> None:
    """Replace the dynamic form of an op by its static one, wherever the sizes are known."""
    rules = fix_size, fold_sizes, fix_shape, fix_slice, fix_pad
    while apply_rules(module, rules, folding=False):
        infer_shapes(module)  # Through loops.


@rule
def fix_size(op: hlo.GetDimensionSize) -> Value:
    """get_dimension_size(x, axis)  ->  that size"""
    return constant(op.input.dim(op.dimension), op.result.element)


@rule
def fold_sizes(op: Op) -> Value | None:
    """f(known sizes)  ->  its value"""
    is_small = isinstance(op, _FOLDED) and (op.result.tensor.size or inf) <= MAX_ENTRIES
    folded = is_small and _is_countable(op.result) and fold(op)
    return constant(folded[0].array, op.result.element) if folded else None


@rule
def fix_shape(op: _Shaped) -> Value:
    """dynamic_f(x, known sizes)  ->  f(x)"""
    sizes = numbers_in(op.inputs[-1])
    require(fixed(sizes) is not None, "a size is dynamic")
    match op:
        case hlo.DynamicBroadcastInDim():
            return forms.broadcast(op.input, sizes, op.broadcast_dimensions)
        case hlo.DynamicReshape():
            return forms.reshape(op.input, sizes)
        case hlo.DynamicIota():
            return forms.iota(sizes, op.iota_dimension, op.result.element)
    return forms.gather(op.operand, op.start_indices, op.dimension_numbers, sizes)


@rule
def fix_slice(op: hlo.RealDynamicSlice) -> Value:
    """real_dynamic_slice(x, start, start + known sizes)  ->  slice(x), or dynamic_slice(x)"""
    require(op.input.tensor.is_static, "a size is dynamic")
    match op.limit_indices:
        case Value(hlo.Add(corner, lengths)) if corner is op.start_indices:
            starts, sizes = numbers_in(corner), list(lengths.ints)
        case limits:
            sizes = [limit - start for start, limit in zip(op.start_indices.ints, limits.ints)]
            bounds = zip(op.start_indices.ints, sizes, op.input.static_shape)
            starts = [min(max(start, 0), whole - size) for start, size, whole in bounds]
    return forms.strided(forms.window(op.input, starts, sizes), op.strides.ints)


@rule
def fix_pad(op: hlo.DynamicPad) -> Op:
    """dynamic_pad(x, known amounts)  ->  pad(x)"""
    low, high, gaps = (amounts.ints for amounts in op.inputs[2:])
    return hlo.Pad(op.input, op.padding_value, low, high, gaps)


def unrefinable(function: Func) -> list[Op]:
    """Returns the ops whose shapes do not follow from the shapes of the function's arguments."""
    known: set[Value] = set()
    found = []
    for op in function.body.walk():
        if not all(x in known for x in _shape_operands(op)):
            found.append(op)
        is_folded = isinstance(op, _FOLDED) and all(x in known for x in op.inputs)
        if isinstance(op, hlo.GetDimensionSize) or (is_folded and _is_countable(op.result)):
            known.add(op.result)
    return found


def _is_countable(value: Value) -> bool:
    return isinstance(value.type, Tensor) and (value.element.is_integer or value.element is BOOL)


def _shape_operands(op: Op) -> list[Value]:
    match op:
        case hlo.RealDynamicSlice(_, start, Value(hlo.Add(corner, sizes)), steps) if (
            corner is start
        ):
            return [sizes, steps]
        case hlo.RealDynamicSlice() | hlo.DynamicPad():
            return op.inputs[-3:]
    return op.inputs[-1:] if isinstance(op, _Shaped | hlo.DynamicConv) else []
