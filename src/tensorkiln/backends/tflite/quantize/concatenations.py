"""Concatenations of very different ranges, such as boxes with scores.

The parts of an integer concatenation share one scale, in which a narrow part is all zeros. Where
layers read the result, the narrow parts are amplified and the weights make up for it. Elsewhere the
concatenation, and what follows it while the ranges stay mixed, is left in float.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Return
from tensorkiln.dialects.quant import RESCALED
from tensorkiln.ir import Array, Op, Value, const
from tensorkiln.quantize.backend import Backend, Layer
from tensorkiln.quantize.equalize import reads_channels, scale_inputs
from tensorkiln.quantize.parameters import Range, span, union
from tensorkiln.quantize.prepare import STAYS_FLOAT

MAX_RATIO = 16  # Past this, the narrowest part would keep under 4 of its 8 bits.


def _mixed_concatenations(
    concats: list[Op], ranges: dict[Value, Range]
) -> Iterator[tuple[Op, float]]:
    """Yields the concatenations of very different ranges, each with its narrowest part's width."""
    for op in concats:
        widths = [width for x in op.inputs if x in ranges and (width := span(ranges[x]))]
        if widths and MAX_RATIO * min(widths) < span(ranges.get(op.result, (0, 0))) < np.inf:
            yield op, min(widths)


def amplify_narrow_parts(concats: list[Op], backend: Backend, ranges: dict[Value, Range]) -> None:
    """layer(concat(a, b), W)  ->  layer(concat(a, g·b), W with b's columns over g)"""
    for op, _ in _mixed_concatenations(concats, ranges):
        whole = op.result
        layers = [layer for user in whole.users if (layer := backend.layer(user))]
        if not isinstance(op, tfl.Concatenation) or len(layers) < len(whole.users):
            continue
        widths = [(x.tensor.shape or (None,))[-1] or 0 for x in op.values]
        if not all(widths) or op.axis not in (-1, whole.rank - 1):
            continue
        if all(reads_channels(layer, whole) for layer in layers):
            spans = [span(ranges.get(x, (0, 0))) for x in op.values]
            gains = _gains(np.array(spans), _strengths(layers, widths))
            op.set_operands([_amplified(*part, ranges) for part in zip(op.values, gains.tolist())])
            ranges[whole] = union(ranges[whole], *(ranges[x] for x in op.values if x in ranges))
            whole.name = (whole.name or op.loc) + RESCALED
            for layer in layers:
                scale_inputs(layer, 1 / np.repeat(gains, widths))


def _strengths(layers: list[Layer], widths: list[int]) -> Array:
    """Returns how large the weights are that meet each part."""
    each = [x.input_strengths(x.operand(x.weight).array, sum(widths)) for x in layers]
    parts = np.split(np.mean(each, 0), np.cumsum(widths[:-1]))
    return np.array([part.mean() + 1e-30 for part in parts])


def _gains(spans: Array, strengths: Array) -> Array:
    """Returns each part's gain. It is free until the part's weights are no larger than the widest
    part's. Past that, it costs them resolution, so it goes half way."""
    room = spans.max() / np.where(spans > 0, spans, np.inf)
    free = np.maximum(strengths / strengths[spans.argmax()], 1)
    return np.where(room > MAX_RATIO, np.minimum(room / 2, np.sqrt(room * free)), 1).astype("f4")


def _amplified(value: Value, gain: float, ranges: dict[Value, Range]) -> Value:
    if gain == 1:
        return value
    amplified = tfl.Mul(value, const(gain)).result
    ranges[amplified] = ranges[value][0] * gain, ranges[value][1] * gain
    return amplified


def keep_mixed_ranges_in_float(
    concats: list[Op], backend: Backend, ranges: dict[Value, Range], integer_io: bool
) -> None:
    """Keeps them in float, unless a layer or an integer output would round the whole anyway."""
    for concat, narrowest in _mixed_concatenations(concats, ranges):
        island, helps = {concat: None}, False
        stack = [concat.result]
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
        ratio = span(ranges[concat.result]) / narrowest
        for op in island if helps else ():
            op.attributes[STAYS_FLOAT] = (
                f"'{concat.loc}' concatenates ranges that differ {ratio:,.0f}-fold"
            )
