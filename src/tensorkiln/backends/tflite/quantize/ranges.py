"""The range of each activation of a signature, after the edits that make those ranges narrower."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from tensorkiln.backends.tflite.quantize.concatenations import (
    amplify_narrow_parts,
    keep_mixed_ranges_in_float,
)
from tensorkiln.backends.tflite.quantize.masks import tame_masks
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func
from tensorkiln.dialects.quant import RANGE_GROUP
from tensorkiln.ir import I8, Op, Value
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.parameters import Range, union
from tensorkiln.quantize.prepare import STAYS_FLOAT
from tensorkiln.quantize.recipe import Precision
from tensorkiln.quantize.statistics import Statistics

SOFTMAX_SCALE = 1 / 256
EVERYTHING = -math.inf, math.inf

# Outside these, an op's result moves by less than a quarter of an int8 level.
_RESPONSIVE: dict[type[Op], Range] = {
    tfl.Logistic: (-7.0, 7.0),
    tfl.Tanh: (-3.5, 3.5),
    tfl.HardSwish: (-3.0, math.inf),
    tfl.Gelu: (-4.0, math.inf),
    tfl.Elu: (-7.0, math.inf),
    tfl.Relu: (0.0, math.inf),
    tfl.Relu6: (0.0, 6.0),
}


def avoid_traps(
    function: Func,
    backend: Backend,
    precision: Callable[[Op], Precision],
    ranges: dict[Value, Range],
    seen: Mapping[Value, Statistics],
    integer_io: bool,
) -> None:
    """Edits the graph and `ranges` where its structure would ruin any choice of ranges."""
    _concatenation_groups(function, ranges)
    ranges |= tame_masks(function, {value: each.range for value, each in seen.items()})
    narrow = [op for op in function.walk() if precision(op).activations is I8]
    for op in narrow:
        if isinstance(op, tfl.Softmax) and op.result in seen and _is_too_flat(op, seen[op.result]):
            op.attributes[STAYS_FLOAT] = "its probabilities are too small for a scale of 1/256"
    concats: list[Op] = [op for op in narrow if isinstance(op, tfl.Concatenation | tfl.Pack)]
    amplify_narrow_parts(concats, backend, ranges)
    keep_mixed_ranges_in_float(concats, backend, ranges, integer_io)


def _concatenation_groups(function: Func, ranges: dict[Value, Range]) -> None:
    groups: dict[tuple[str, int], list[Value]] = defaultdict(list)
    for op in function.walk():
        for result in op.results if RANGE_GROUP in op.attributes else ():
            if result in ranges:
                groups[op.attributes[RANGE_GROUP], result.index].append(result)
    for values in groups.values():
        ranges |= dict.fromkeys(values, union(*(ranges[x] for x in values)))


def _is_too_flat(op: tfl.Softmax, seen: Statistics) -> bool:
    """Returns whether a row's power, at least max² + 1/n, may be under 10× its rounding noise."""
    width = (op.result.tensor.shape or (None,))[-1] or 1
    noise = min(width * SOFTMAX_SCALE**2 / 12, SOFTMAX_SCALE / 2)
    return (seen.sum_of_highs / seen.count) ** 2 + 1 / width < 10 * noise


def responsive_range(value: Value) -> Range:
    """Returns the range outside which all its users saturate. It suits 8 bits."""
    return union(*[_RESPONSIVE.get(type(user), EVERYTHING) for user in value.users] or [EVERYTHING])


def without_saturated(value: Value, bounds: Range) -> Range:
    low, high = responsive_range(value)
    return min(max(bounds[0], low), high), max(min(bounds[1], high), low)
