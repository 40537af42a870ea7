"""An op on quantized types means dequantize, compute, quantize, and is spelled out so."""

from __future__ import annotations

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import Const, Op, Value, const
from tensorkiln.rewrite import require, rule

_MAX_KERNEL_BITS = 16  # Wider types are accumulators and biases, which no builtin converts.


def _real(x: Value) -> Value:
    if (element := quantized_element(x)) is None:
        return x
    if element.storage.bits <= _MAX_KERNEL_BITS:
        return tfl.Dequantize(x).result
    if isinstance(x.op, tfl.Quantize):
        return x.op.input
    return const(element.dequantize(x.array))


@rule
def compute_on_reals(op: Op) -> list[Value] | None:
    """f(q)  ->  quantize(f(dequantize(q)))"""
    values = (*op.inputs, *op.results)
    if not op.name.startswith(("stablehlo.", "chlo.")) or not any(map(quantized_element, values)):
        return None
    if isinstance(op, Const) or op.is_terminator:
        return None
    require(not op.regions and op.pure, "it has a body on quantized types")
    reals = list(map(_real, op.inputs))
    if not isinstance(op, hlo.UniformQuantize | hlo.UniformDequantize):
        types = [
            x.tensor.with_element(element.expressed)
            if (element := quantized_element(x))
            else x.type
            for x in op.results
        ]
        reals = op.build(reals, op.attributes, types).results
    return [
        tfl.Quantize.to(real, element).result if (element := quantized_element(result)) else real
        for real, result in zip(reals, op.results)
    ]
