"""Counts a quantized model's weights, by how they are stored."""

from __future__ import annotations

from collections import Counter

from tensorkiln.dialects import tfl
from tensorkiln.ir import Module
from tensorkiln.quantize.tfl.weights import weight_axes


def weights_by_type(module: Module) -> dict[str, int]:
    """Such as {"int8": 9000, "float16": 10}, the commonest first."""
    operands = (op.operands[place] for op in module.walk() for place in weight_axes(op))
    counts: Counter[str] = Counter()
    for value in dict.fromkeys(map(tfl.before_widening, filter(None, operands))):
        if value.constant is not None and (value.element.is_float or tfl.quantized_element(value)):
            name = str(tfl.stored(value)).replace("f", "float").replace("i", "int")
            counts[name] += value.array.size
    return dict(counts.most_common())
