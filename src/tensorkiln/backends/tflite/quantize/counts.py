"""Counts a quantized model's weights and multiply-adds, by their precision."""

from __future__ import annotations

from collections import Counter

from tensorkiln.analysis import multiply_adds
from tensorkiln.backends.tflite.quantize.weights import weight_axes
from tensorkiln.dialects import tfl
from tensorkiln.ir import I4, I16, Module, Op


def weights_by_type(module: Module) -> dict[str, int]:
    """Returns counts such as {"int8": 9000, "float16": 10}, the commonest first."""
    operands = (op.operands[place] for op in module.walk() for place in weight_axes(op))
    counts: Counter[str] = Counter()
    for value in dict.fromkeys(map(tfl.before_widening, filter(None, operands))):
        if value.constant is not None and (value.element.is_float or tfl.quantized_element(value)):
            name = str(tfl.stored(value)).replace("f", "float").replace("i", "int")
            counts[name] += value.array.size
    return dict(counts.most_common())


def multiply_adds_by_precision(module: Module) -> dict[str, int]:
    """Returns how many run in each precision, the commonest first. A loop's body counts once."""
    counts: Counter[str] = Counter()
    for op in module.walk():
        if count := multiply_adds(op):
            counts[_precision(op)] += count
    return dict(counts.most_common())


def _precision(op: Op) -> str:
    """Returns what it multiplies in: float32 if weights are dequantized, as in `weight-only`."""
    x, weights = (op.input, op.filter) if isinstance(op, tfl.TransposeConv) else op.inputs[:2]
    if not tfl.quantized_element(x):
        return "dynamic" if tfl.quantized_element(weights) else "float32"
    if tfl.stored(x) is I16:
        return "int16" if tfl.stored(weights) is I16 else "int16x8"
    return "int8x4" if tfl.stored(weights) is I4 else "int8"
