"""softmax(x + mask), where the mask holds −1e9 or the like.

A range that covers −1e9 leaves no resolution for `x`. But a softmax cannot tell −1e9 from anything
far enough below `x`, so the mask's constants and ranges are cut down to that.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Op, Value
from tensorkiln.quantize.backend import replace_constant
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.parameters import Range, union

HUGE = 1e3  # No logit that matters is this far from the others.
MAX_DEPTH = 12  # Of the ops between a mask's constant and the softmax.
CUT = " (mask cut)"  # Ends the name of a tensor that no longer compares with the source's.
TYPICAL_WIDTH = 256  # Of a softmax whose width is dynamic.
RESOLUTION = 512  # All masked entries together stay below 1/this of the result.


def tame_masks(function: Func, extremes: dict[Value, Range]) -> dict[Value, Range]:
    """Edits the masks' constants. Returns the ranges to use in place of those that were seen."""
    masks = _Masks(extremes)
    for op in function.walk():
        if isinstance(op, tfl.Softmax) and op.beta > 0 and masks.is_huge(op.input):
            logits = masks.unmasked(op.input, MAX_DEPTH)
            if logits is not None and logits[1] > logits[0]:
                width = (op.input.tensor.shape or (None,))[-1] or TYPICAL_WIDTH
                margin = math.log(RESOLUTION * width) / op.beta
                masks.limit(op, 0, logits[1] - logits[0] + margin, margin)
    for (user, place), drop in masks.drops.items():
        array = user.inputs[place].array
        replace_constant(user, place, np.where(np.abs(array) < HUGE, array, np.sign(array) * drop))
    for value in masks.tamed:
        if value.op is not None:
            value.name = (value.name or value.op.loc) + CUT
    return masks.tamed


class _Masks:
    """A mask that several softmaxes share gets the deepest cut that any of them needs."""

    def __init__(self, extremes: dict[Value, Range]) -> None:
        self.extremes = extremes
        self.ordinary: dict[Value, Range | None] = {}
        self.tamed: dict[Value, Range] = {}
        self.drops: dict[tuple[Op, int], float] = {}  # For each use of a huge constant.

    def range(self, value: Value) -> Range:
        if (array := value.constant) is not None:
            return float(array.min(initial=np.inf)), float(array.max(initial=-np.inf))
        return self.extremes.get(value, (0.0, 0.0))

    def is_huge(self, value: Value) -> bool:
        return is_real(value) and max(map(abs, self.range(value))) >= HUGE

    def unmasked(self, value: Value, depth: int) -> Range | None:
        """Returns the range of the entries that are not masked, or None if this is no mask."""
        if not self.is_huge(value):
            return self.range(value)
        if value not in self.ordinary:
            self.ordinary[value] = self._unmasked(value, depth) if depth else None
        return self.ordinary[value]

    def _unmasked(self, value: Value, depth: int) -> Range | None:
        op = value.op
        if (array := value.constant) is not None:
            small = array[np.abs(array) < HUGE]
            return float(small.min(initial=0)), float(small.max(initial=0))
        if op is None:  # The caller passes the mask in.
            return (0.0, 0.0) if min(map(abs, self.range(value))) < 1 else None
        parts = [self.unmasked(x, depth - 1) for x in op.inputs if is_real(x)]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or not any(map(self.is_huge, op.inputs)):
            return None
        match op:
            case tfl.Add():
                return known[0][0] + known[1][0], known[0][1] + known[1][1]
            case tfl.Sub():
                return known[0][0] - known[1][1], known[0][1] - known[1][0]
            case tfl.Mul():
                products = [x * y for x in known[0] for y in known[1]]
                return min(products), max(products)
            case tfl.TflOp(quant=tfl.SameScale()):
                return union(*known)
        return None

    def limit(self, user: Op, place: int, drop: float, margin: float) -> None:
        """Makes the operand's masked entries lie `drop` from the others, instead of hugely far."""
        value = user.inputs[place]
        if value.constant is not None:
            self.drops[user, place] = max(drop, self.drops.get((user, place), 0))
            return
        ordinary, (low, high) = self.ordinary[value], self.range(value)
        assert ordinary is not None
        # What holds the logits too may saturate: `margin` below the lowest of them is enough.
        reach = max(drop - (ordinary[1] - ordinary[0]), margin)
        least, greatest = ordinary[0] - reach, ordinary[1] + reach
        bounds = min(max(low, least), greatest), max(min(high, greatest), least)
        self.tamed[value] = union(bounds, self.tamed.get(value, bounds))
        if (op := value.op) is None:
            return
        for inner, operand in enumerate(op.inputs):
            if self.is_huge(operand):
                factor = self.range(op.inputs[1 - inner]) if isinstance(op, tfl.Mul) else (1, 1)
                gain = max(map(abs, factor)) or 1
                self.limit(op, inner, drop / gain, margin / gain)
