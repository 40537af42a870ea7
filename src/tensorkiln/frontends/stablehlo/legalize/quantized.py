"""An op on quantized types means dequantize, compute, quantize, and is expanded so."""

from __future__ import annotations

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import Const, Op, Value, const
from tensorkiln.rewrite import require, rule

_MAX_KERNEL_BITS = 16  # Wider types are accumulators and biases, which no builtin converts.


@rule
def compute_on_reals(op: Op) -> list[Value] | None:
    """f(q)  ->  uniform_quantize(f(uniform_dequantize(q)))"""
    if not op.name.startswith(("stablehlo.", "chlo.")) or isinstance(op, Const) or op.is_terminator:
        return None
    if not any(map(hlo.is_quantized, (*op.inputs, *op.results))):
        return None
    require(not op.regions and op.pure, "it has a body on quantized types")
    return hlo.on_reals(op)


@rule
def lower_quantize(op: hlo.UniformQuantize) -> Op | None:
    """uniform_quantize(x)  ->  quantize(x)"""
    element = quantized_element(op.result)
    return tfl.Quantize.to(_real(op.x), element) if element else None


@rule
def lower_dequantize(op: hlo.UniformDequantize) -> Value | None:
    """uniform_dequantize(q)  ->  dequantize(q)"""
    return _real(op.x) if hlo.is_quantized(op.x) else None


def _real(x: Value) -> Value:
    if (element := quantized_element(x)) is None:
        return x
    if element.storage.bits <= _MAX_KERNEL_BITS:
        return tfl.Dequantize(x).result
    if isinstance(x.op, tfl.Quantize):
        return x.op.input
    return const(element.dequantize(x.array))
