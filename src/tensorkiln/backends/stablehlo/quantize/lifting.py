"""Finds what can be quantized: `activation(contraction(x, weights) + bias)`, and lookups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import constant
from tensorkiln.dialects import shape
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.quant import DequantizeCast, QuantizeCast
from tensorkiln.ir import F32, Array, Module, Op, Quantized, ShapeReader, Value, unsplat
from tensorkiln.quantize.lifting.backend import lookup_unit, real_values
from tensorkiln.quantize.lifting.outline import BOUNDS, Form, QuantizableUnit, only_user, outline
from tensorkiln.rewrite import apply_rules, erase_if_dead, register_pass, rule

_KINDS: dict[type[Op], str] = {hlo.Convolution: "conv", hlo.DotGeneral: "dot_general"}


@register_pass("stablehlo-lift-quantizable-spots-as-functions")
def lift_units(module: Module) -> None:
    """Move each convolution, matmul or lookup, with its bias and activation, into a function."""
    apply_rules(module, [keep_trained_range], folding=False)
    outline(module, _unit_at)


@rule
def keep_trained_range(op: hlo.UniformQuantize | hlo.UniformDequantize) -> Value | None:
    """uniform_quantize(x)  ->  qcast(x);  uniform_dequantize(q)  ->  dcast(q)"""
    given, made = op.x.element, op.result.element
    if given is F32 and isinstance(made, Quantized):
        return QuantizeCast.to(op.x, made)
    return DequantizeCast(op.x).result if isinstance(given, Quantized) and made is F32 else None


def _unit_at(op: Op) -> QuantizableUnit | None:
    if isinstance(op, hlo.Gather):
        return lookup_unit(op)
    if type(op) not in _KINDS or op.inputs[0] is op.inputs[1]:
        return None
    if not all(x.element is F32 and x.tensor.shape for x in (*op.inputs, op.result)):
        return None
    chain, bias = [op], None
    if isinstance(adder := only_user(op, ShapeReader), hlo.Add):
        other = adder.y if adder.x is op.result else adder.x
        if (bias := _bias(other, op)) is not None:
            chain.append(adder)
    clamp = only_user(chain[-1], ShapeReader)
    activation = _activation(clamp, chain[-1].result)
    if clamp and activation:
        chain.append(clamp)
    is_dynamic = len(chain) > 1 and not op.result.tensor.is_static
    return _rebuilt(Form(_KINDS[type(op)], bias is not None, activation, is_dynamic), chain, bias)


def _filling(value: Value, combined: Value) -> Array | None:
    """Returns the least array that broadcasts to `value`, if constant beside `combined`."""
    match value.op:
        case hlo.DynamicBroadcastInDim(output_dimensions=Value(shape.ShapeOf(measured))) if (
            measured is not combined
        ):
            return None
        case hlo.Broadcasting() as spreading:
            if (array := _filling(spreading.input, combined)) is None:
                return None
            sizes = [1] * value.rank
            array = array.reshape((1,) * (spreading.input.rank - array.ndim) + array.shape)
            for axis, size in zip(spreading.broadcast_dimensions, array.shape):
                sizes[axis] = size
            return spreading.spread(array, sizes)
    array = real_values(value)
    return None if array is None else unsplat(array)


def _bias(value: Value, contraction: Op) -> Array | None:
    """Returns a constant that differs only from channel to channel, as a vector."""
    array, axis = _filling(value, contraction.result), forms.channel_axis(contraction)
    channels = contraction.result.shape[axis]
    if array is None or channels is None or array.ndim != contraction.result.rank:
        return None
    rows = np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])
    return np.broadcast_to(rows[0], channels) if len(rows) and (rows == rows[0]).all() else None


def _activation(op: Op | None, x: Value) -> str:
    def holds(value: Value, number: float) -> bool:
        array = _filling(value, x)
        return array is not None and bool((array == number).all())

    match op:
        case hlo.Maximum(first, second) if holds(second if first is x else first, 0):
            return "relu"
        case hlo.Clamp(low, middle, high) if middle is x and holds(low, 0) and holds(high, 6):
            return "relu6"
    return ""


def _rebuilt(form: Form, chain: Sequence[Op], bias: Array | None) -> QuantizableUnit:
    """Rebuilds the ops in one standard form, which reads shapes only from its own values."""
    first = chain[0]
    assert first.block is not None
    contraction = first.clone()
    x, arguments = contraction.result, contraction.inputs
    if bias is not None:
        arguments.append(constant(bias, F32))
        x = hlo.Add(x, forms.spread_over(x, arguments[-1], forms.channel_axis(first))).result
    x = forms.clamp(x, *BOUNDS[form.activation])
    x.name = chain[-1].result.name
    ops = first.block.insert([contraction, x.op or contraction], first, first.loc)
    producers = [each.op for op in chain for each in op.inputs if each.op]
    for op in reversed(chain):
        op.replace_with([x])
    erase_if_dead(producers)
    return QuantizableUnit(form, [op for op in ops if op.constant is None], arguments)
