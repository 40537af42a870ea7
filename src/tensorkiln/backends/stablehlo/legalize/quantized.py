"""A builtin on quantized types means dequantize, compute, quantize, and is expanded so."""

from __future__ import annotations

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import functions
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import F16, F32, Module, Quantized, Value, const
from tensorkiln.rewrite import register_pass, require, rule


@register_pass("stablehlo-dequantize-interface")
def dequantize_interface(module: Module) -> None:
    """Make quantized inputs and outputs float32. Plain integers would not tell their scale."""
    for function in functions(module):
        for argument in function.arguments:
            if element := quantized_element(argument):
                argument.type = argument.tensor.with_element(F32)
                argument.pass_through(tfl.Quantize.to(argument, element))
        function.body.block.terminator.set_operands(map(hlo.dequantized, function.returned))


def widen_half_weights(module: Module) -> None:
    """Widens float16 weights, since a quantizer takes only float32 constants."""
    for op in module.walk():
        if isinstance(op, tfl.Dequantize) and op.input.element is F16 and tfl.is_weight(op.input):
            op.replace_with([const(op.input.array, F32)])


@rule
def export_quantize(op: tfl.Quantize) -> Value:
    """quantize(x)  ->  uniform_quantize(x), or the integers of a constant"""
    element = op.result.element
    require(isinstance(element, Quantized), "its result has no scale")
    if op.input.constant is not None and op.input.element.is_float:
        return const(op.execute(None, [op.input.array])[0], element)
    return hlo.UniformQuantize.to(op.input, element)


@rule
def export_dequantize(op: tfl.Dequantize) -> Value | None:
    """dequantize(q)  ->  uniform_dequantize(q)"""
    return hlo.dequantized(op.input) if quantized_element(op.input) else None


@rule
def compute_on_reals(op: tfl.TflOp) -> list[Value] | None:
    """f(q)  ->  uniform_quantize(f(uniform_dequantize(q)))"""
    is_cast = isinstance(op, tfl.Quantize | tfl.Dequantize)
    return hlo.on_reals(op) if op.pure and not (is_cast or op.regions) else None
