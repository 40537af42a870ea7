"""softmax(x + mask), where the mask holds −1e9 or the like.

A range that covers −1e9 leaves no step for `x`. But a softmax cannot tell −1e9 from anything far
enough below `x`, so the mask's constants and ranges are cut down to that.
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
RESOLUTION = 512  # All masked entries together stay below 1/this of the result.


def tame_masks(function: Func, extremes: dict[Value, Range]) -> dict[Value, Range]:
    """Edits the masks' constants. Returns the ranges to use in place of those that were seen."""
    tamed: dict[Value, Range] = {}
    for op in function.walk():
        if isinstance(op, tfl.Softmax) and op.beta > 0:
            path = _Path(extremes, tamed)
            logits = path.unmasked(op.input, MAX_DEPTH) if path.is_huge(op.input) else None
            if logits is not None and logits[1] > logits[0]:
                margin = (
                    math.log(RESOLUTION * ((op.input.tensor.shape or (0,))[-1] or 64)) / op.beta
                )
                path.limit(op, op.input, logits[1] - logits[0] + margin, margin)
    return tamed


class _Path:
    def __init__(self, extremes: dict[Value, Range], tamed: dict[Value, Range]) -> None:
        self.extremes, self.tamed = extremes, tamed
        self.ordinary: dict[Value, Range | None] = {}

    def range(self, value: Value) -> Range:
        if (array := value.constant) is not None:
            return float(array.min(initial=np.inf)), float(array.max(initial=-np.inf))
        return self.extremes.get(value, (0.0, 0.0))

    def is_huge(self, value: Value) -> bool:
        return is_real(value) and max(map(abs, self.range(value))) >= HUGE

    def unmasked(self, value: Value, depth: int) -> Range | None:
        """The range of the entries that are not masked, or None if this is no mask."""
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
                products = np.outer(*known)
                return float(products.min()), float(products.max())
            case tfl.TflOp(quant=tfl.SameScale()):
                return union(*known)
        return None

    def limit(self, user: Op, value: Value, drop: float, margin: float) -> None:
        """Make masked entries lie `drop` below the others, instead of hugely."""
        ordinary = self.ordinary[value]
        assert ordinary is not None
        low, high = self.range(value)
        if value.constant is not None:
            array = np.where(np.abs(value.array) < HUGE, value.array, np.sign(value.array) * drop)
            replace_constant(user, user.operands.index(value), array)
            return
        # What holds the logits too may saturate: `margin` below the lowest of them is enough.
        reach = margin if ordinary[1] - ordinary[0] >= drop - margin else drop
        bounds = max(low, ordinary[0] - reach), min(high, ordinary[1] + reach)
        self.tamed[value] = union(bounds, self.tamed.get(value, bounds))
        if (op := value.op) is not None:
            value.name = (value.name or op.loc).removesuffix(CUT) + CUT
            for operand in filter(self.is_huge, dict.fromkeys(op.inputs)):
                others = [x for x in op.inputs if x is not operand and isinstance(op, tfl.Mul)]
                gain = max((abs(end) for x in others for end in self.range(x)), default=1) or 1
                if operand in self.ordinary:  # Else it was cut for another softmax meanwhile.
                    self.limit(op, operand, drop / gain, margin / gain)
