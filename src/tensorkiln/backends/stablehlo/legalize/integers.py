"""From `!quant.uniform` types to the plain integers that XLA runs.

Each rule reads and writes stored integers through `bitcast_convert`. When no arithmetic on
quantized types is left, every value takes its storage type, and those casts vanish.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import constant
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import F32, I32, Array, Element, Module, Quantized, Tensor, Value
from tensorkiln.rewrite import apply_rules, register_pass, rule


@register_pass("stablehlo-legalize-quant-to-math")
def lower_to_integers(module: Module) -> None:
    """Replace quantized types by plain integers, and their ops by arithmetic on those."""
    rules = [lower_quantize, lower_dequantize, lower_contraction, lower_alike, lower_any]
    apply_rules(module, rules, folding=False)
    for op in list(module.walk()):
        for value in (*op.results, *(x for region in op.regions for x in region.arguments)):
            if element := quantized_element(value):
                value.type = value.tensor.with_element(_storage(element))
        if isinstance(op, hlo.BitcastConvert) and op.input.element is op.result.element:
            op.replace_with([op.input])


def _storage(element: Quantized) -> Element:
    """Returns the storage type, in which integers narrower than a byte take a whole one."""
    return Tensor.of(np.zeros((), element.dtype)).element


def _stored(x: Value) -> Value:
    element = quantized_element(x)
    return x if element is None else _viewed(x, _storage(element))


def _viewed(x: Value, element: Element) -> Value:
    return hlo.BitcastConvert.of(x.tensor.with_element(element), x).result


def _parameter(x: Value, element: Quantized, values: Array) -> Value:
    """Returns scales or zero points in the shape and type of `x`."""
    if element.block_size:
        blocks = [*values.shape, element.block_size]
        spread = forms.broadcast(constant(values, x.element), blocks, range(values.ndim))
        return forms.reshape(spread, x.static_shape)
    return forms.spread_over(x, constant(values, x.element), element.axis)


def _centered(x: Value, element: Quantized, wide: Element) -> Value:
    x = forms.convert(x, wide)
    if not element.zero_points.any():
        return x
    return hlo.Subtract(x, _parameter(x, element, element.zero_points)).result


@rule
def lower_dequantize(op: hlo.UniformDequantize) -> Value | None:
    """uniform_dequantize(q)  ->  (q − zero_point) · scale"""
    if (element := quantized_element(op.x)) is None:
        return None
    stored = _stored(op.x)
    if op.x.constant is not None and op.x.rank > 1:
        stored = hlo.OptimizationBarrier([stored]).result  # Else XLA would keep float weights.
    steps = _centered(stored, element, op.result.element)
    return hlo.Multiply(steps, _parameter(steps, element, element.scales)).result


@rule
def lower_quantize(op: hlo.UniformQuantize) -> Value | None:
    """uniform_quantize(x)  ->  round(clamp(x / scale + zero_point))"""
    if (element := quantized_element(op.result)) is None:
        return None
    x = forms.convert(hlo.dequantized(op.x), F32)
    steps = hlo.Divide(x, _parameter(x, element, element.scales)).result
    if element.zero_points.any():
        steps = hlo.Add(steps, _parameter(x, element, element.zero_points)).result
    rounded = hlo.RoundNearestEven(forms.clamp(steps, *element.limits)).result
    return _viewed(forms.convert(rounded, _storage(element)), element)


@rule
def lower_contraction(op: hlo.DotGeneral | hlo.Convolution) -> Value | None:
    """Σ (x − z) · w  ->  Σ x · w − z · Σ w, in int32, with x padded by z"""
    input, weights, result = map(quantized_element, (op.lhs, op.rhs, op.result))
    if not (input and weights and result and _holds_plain_sums(input, weights, result)):
        return None
    x, w, attributes = _stored(op.lhs), _stored(op.rhs), dict(op.attributes)
    type, zero = op.result.tensor.with_element(I32), int(input.zero_points)
    offsets = _weight_sums(op) if not weights.zero_points.any() and x.element is w.element else None
    if offsets is None:
        x, w = _centered(x, input, I32), _centered(w, weights, I32)
    elif isinstance(op, hlo.Convolution) and zero:
        x = _padded_with(op, x, constant(zero, x.element))
        attributes |= {"padding": None, "lhs_dilation": None}
    sums = op.build([x, w], attributes, [type]).result
    if offsets is not None and zero:
        offset = forms.spread_over(sums, constant(zero * offsets, I32), forms.channel_axis(op))
        sums = hlo.Subtract(sums, offset).result
    return _viewed(sums, result)


def _holds_plain_sums(input: Quantized, weights: Quantized, result: Quantized) -> bool:
    """Returns whether the result's integers are the sums of products, with no rescaling."""
    if not input.is_per_tensor or result.storage is not I32 or result.zero_points.any():
        return False
    scales = input.scales * weights.scales
    return scales.shape == result.scales.shape and np.allclose(scales, result.scales, 1e-6, 0)


def _weight_sums(op: hlo.DotGeneral | hlo.Convolution) -> Array | None:
    """Sums the weights of each output channel, if they are constant and have one such axis."""
    if isinstance(op, hlo.Convolution):
        channels = op.layouts.kernel[-1:]
    else:
        _, roles = op.roles
        channels = [] if roles.batch else roles.free
    if op.rhs.constant is None or len(channels) != 1:
        return None
    return np.asarray(op.rhs.array.sum(tuple(hlo.others(op.rhs.rank, channels)), np.int32))


def _padded_with(op: hlo.Convolution, x: Value, value: Value) -> Value:
    edges, gaps = [(0, 0)] * x.rank, [0] * x.rank
    for axis, ends, gap in zip(op.layouts.input[1:-1], op.edges, op.gaps):
        edges[axis], gaps[axis] = ends, gap
    return forms.pad(x, edges, value, gaps)


@rule
def lower_alike(op: hlo.Add | hlo.Maximum | hlo.Minimum | hlo.Clamp | hlo.Select) -> Value | None:
    """f(p, q)  ->  f on their integers, where all have the result's parameters"""
    element = quantized_element(op.result)
    numbers = op.inputs[1:] if isinstance(op, hlo.Select) else op.inputs
    if element is None or any(x.element != element for x in numbers):
        return None
    if isinstance(op, hlo.Add) and (element.storage is not I32 or element.zero_points.any()):
        return None  # It could overflow.
    return _viewed(type(op)(*map(_stored, op.inputs)).result, element)


@rule
def lower_any(op: hlo.OnReals) -> list[Value] | None:
    """f(q)  ->  uniform_quantize(f(uniform_dequantize(q)))"""
    return hlo.on_reals(op)
