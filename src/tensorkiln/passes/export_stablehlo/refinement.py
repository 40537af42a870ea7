"""Open dimensions. XLA refines a module for its arguments' shapes before it compiles it."""

from __future__ import annotations

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.func import Func
from tensorkiln.ir import BOOL, Module, Op, Tensor, Value
from tensorkiln.passes.export_stablehlo import forms
from tensorkiln.passes.export_stablehlo.sizes import constant, fixed, numbers_in
from tensorkiln.rewrite import apply_rules, register_pass, require, rule

# The ops whose integer results XLA computes while it refines.
_FOLDED = (
    *(hlo.Add, hlo.Subtract, hlo.Multiply, hlo.Divide, hlo.Remainder, hlo.Maximum, hlo.Minimum),
    *(hlo.Compare, hlo.Select, hlo.Clamp, hlo.And, hlo.Or, hlo.Sign, hlo.Convert, hlo.Constant),
    *(hlo.Reshape, hlo.BroadcastInDim, hlo.Slice, hlo.Concatenate),
)


@register_pass("stablehlo-canonicalize-dynamism")
def make_static(module: Module) -> None:
    """Replace the dynamic form of an op by its static one, wherever the sizes are known."""
    apply_rules(module, [fix_size, fix_shape], folding=False)


@rule
def fix_size(op: hlo.GetDimensionSize) -> Value:
    """get_dimension_size(x, axis)  ->  that size"""
    return constant(op.input.dim(op.dimension), op.result.element)


@rule
def fix_shape(
    op: hlo.DynamicBroadcastInDim | hlo.DynamicReshape | hlo.DynamicIota | hlo.DynamicGather,
) -> Value:
    """dynamic_f(x, known sizes)  ->  f(x)"""
    sizes = numbers_in(op.inputs[-1])
    require(fixed(sizes) is not None, "a size is open")
    match op:
        case hlo.DynamicBroadcastInDim():
            return forms.broadcast(op.input, sizes, op.broadcast_dimensions)
        case hlo.DynamicReshape():
            return forms.reshape(op.input, sizes)
        case hlo.DynamicIota():
            return forms.iota(sizes, op.iota_dimension, op.result.element)
    return forms.gather(op.operand, op.start_indices, op.dimension_numbers, sizes)


def unrefinable(function: Func) -> list[Op]:
    """The ops whose shapes do not follow from the shapes of the function's arguments."""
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
        case hlo.DynamicBroadcastInDim() | hlo.DynamicReshape() | hlo.DynamicIota():
            return op.inputs[-1:]
        case hlo.DynamicGather() | hlo.DynamicConv():
            return op.inputs[-1:]
    return []
