"""Concatenations of very different ranges, such as boxes with scores.

The parts of an integer concatenation share one scale, in which a narrow part is all zeros.
Where layers read the result, the narrow parts are amplified and the weights make up for it.
Elsewhere the join, and what follows it while the ranges stay mixed, is left in float.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return
from tensorkiln.dialects.quant import RESCALED
from tensorkiln.ir import Op, Value, const
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.equalize import reads_channels, scale_inputs
from tensorkiln.quantize.parameters import Range, span, union
from tensorkiln.quantize.prepare import STAYS_FLOAT

MAX_RATIO = 16  # Past this, the narrowest part would keep under 4 of its 8 bits.


def _mixed_joins(function: Func, ranges: dict[Value, Range]) -> Iterator[tuple[Op, float]]:
    """Each with the width of its narrowest part."""
    for op in function.walk():
        if isinstance(op, tfl.Concatenation | tfl.Pack) and op.result in ranges:
            widths = [width for x in op.inputs if x in ranges and (width := span(ranges[x]))]
            if widths and MAX_RATIO * min(widths) < span(ranges[op.result]) < np.inf:
                yield op, min(widths)


def amplify_narrow_parts(function: Func, backend: Backend, ranges: dict[Value, Range]) -> None:
    """layer(concat(a, b), W)  ->  layer(concat(a, g·b), W with b's columns over g)"""
    for op, _ in list(_mixed_joins(function, ranges)):
        joined = op.result
        layers = [layer for user in joined.users if (layer := backend.layer(user))]
        if not isinstance(op, tfl.Concatenation) or len(layers) < len(joined.users):
            continue
        widths = [(x.tensor.shape or (None,))[-1] for x in op.values]
        if None in widths or op.axis not in (-1, joined.rank - 1):
            continue
        if all(reads_channels(layer, joined) for layer in layers):
            gains = [_gain(ranges.get(x), span(ranges[joined])) for x in op.values]
            op.set_operands([_amplified(*part, ranges) for part in zip(op.values, gains)])
            ranges[joined] = union(ranges[joined], *(ranges[x] for x in op.values if x in ranges))
            joined.name = (joined.name or op.loc) + RESCALED
            for layer in layers:
                scale_inputs(layer, 1 / np.repeat(np.array(gains, "f4"), [w or 0 for w in widths]))


def _gain(part: Range | None, whole: float) -> float:
    return whole / span(part) / 2 if part and 0 < MAX_RATIO * span(part) < whole else 1.0


def _amplified(value: Value, gain: float, ranges: dict[Value, Range]) -> Value:
    if gain == 1:
        return value
    amplified = tfl.Mul(value, const(gain)).result
    ranges[amplified] = ranges[value][0] * gain, ranges[value][1] * gain
    return amplified


def keep_mixed_ranges_in_float(
    function: Func, backend: Backend, ranges: dict[Value, Range], integer_io: bool
) -> None:
    """Only where it helps: a layer, or an integer output, would round the whole again anyway."""
    for join, narrowest in _mixed_joins(function, ranges):
        island, helps = {join: None}, False
        stack = [join.result]
        while stack:
            for user in stack.pop().users:
                if isinstance(user, Return):
                    helps |= not integer_io
                elif not (
                    user in island or user.is_terminator or user.regions or backend.layer(user)
                ):
                    island[user] = None
                    known = [x for x in user.results if x in ranges]
                    wide = [x for x in known if span(ranges[x]) > MAX_RATIO * narrowest]
                    helps |= len(wide) < len(known) and not isinstance(user, tfl.Softmax)
                    stack += wide
        ratio = span(ranges[join.result]) / narrowest
        for op in island if helps else ():
            op.attributes[STAYS_FLOAT] = f"'{join.loc}' joins ranges that differ {ratio:,.0f}-fold"
