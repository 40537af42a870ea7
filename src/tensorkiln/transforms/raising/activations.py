"""Activations, recognized by their values.

Every framework writes GELU or hard-swish its own way. So a formula of one tensor and some small
numbers is evaluated on a grid, and compared with each activation of the nn dialect.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from tensorkiln.dialects import common, nn
from tensorkiln.dialects.common import functions
from tensorkiln.ir import BOOL, F32, F64, Array, Op, Value, const
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import function_of, scalar

MAX_DEPTH = 9  # In ops. Enough for the cubic inside GELU.
MAX_NUMBER = 16  # With larger ones, a formula could do something between two points of the grid.
TOLERANCE = 2e-6  # For float32's rounding, and digits that a model's author left off.

_FAR = np.geomspace(10, 1e6, 24)
_GRID = np.concatenate([-_FAR, np.linspace(-10, 10, 321) + 0.01, [0], _FAR])
_JUMPING = (
    *(np.floor, np.ceil, np.rint, np.sign, np.mod, np.fmod, functions.floor_divide),
    *(np.equal, np.not_equal),
)


def is_gate(op: Op) -> bool:
    """Returns whether it is the core of an activation, about to be expanded past recognition."""
    return function_of(op) in (functions.erf, functions.erfc, np.expm1)


@rule
def raise_activation(op: common.Elementwise) -> nn.Activation | None:
    """x · (1 + erf(x/√2)) / 2 -> gelu(x), however it is written, and so for the others"""
    if op.result.element is not F32:
        return None
    *others, last = [x for x in op.inputs if x.constant is None] or op.inputs
    if others and all(x.used_once for x in _bottlenecks(last, MAX_DEPTH, {})):
        return None  # No other operand can be a function of the same value.
    for x in _bottlenecks(op.result, MAX_DEPTH, {})[1:]:
        # An activation that is more than a chain reads its input twice.
        if x.used_once or x.type != op.result.type or _is_alone(op, x):
            continue
        with np.errstate(all="ignore"):
            values = _evaluate(op.result, {x: _GRID})
            for kind, attributes, wanted in _table():
                if (np.abs(values - wanted) <= TOLERANCE * (1 + np.abs(wanted))).all():
                    return kind(x, **attributes)
    return None


def _is_alone(op: Op, x: Value) -> bool:
    return all(operand is x or operand.constant is not None for operand in op.inputs)


def _bottlenecks(value: Value, depth: int, seen: dict[Value, list[Value]]) -> list[Value]:
    """Returns the values of which `value` is an elementwise function, nearest first."""
    if value not in seen:
        chains = []
        if depth and value.op is not None and _is_tame(value.op):
            chains = [
                _bottlenecks(x, depth - 1, seen) for x in value.op.inputs if x.constant is None
            ]
        first, *others = chains or [[]]
        seen[value] = [value, *(x for x in first if all(x in chain for chain in others))]
    return seen[value]


def _is_tame(op: Op) -> bool:
    """Returns whether it is elementwise, has small constants, and is continuous except at 0."""
    if not isinstance(op, common.Elementwise | common.Select) or function_of(op) in _JUMPING:
        return False
    if isinstance(op, common.Cast) or op.result.element not in (F32, BOOL):
        return False
    numbers = [scalar(x) for x in op.inputs if x.constant is not None]
    if isinstance(op, common.Comparison):
        return numbers == [0]
    return all(number is not None and abs(number) <= MAX_NUMBER for number in numbers)


def _evaluate(value: Value, known: dict[Value, Any]) -> Any:
    if value.constant is not None:
        return np.full(_GRID.shape, scalar(value), np.float64)
    if value not in known:
        assert value.op is not None
        (known[value],) = value.op.compute_all([_evaluate(x, known) for x in value.op.inputs])
    return known[value]


@cache
def _table() -> list[tuple[type[nn.Activation], Mapping[str, Any], Array]]:
    grid = const(_GRID, F64)
    return [
        (kind, attributes, kind(grid, **attributes).compute(_GRID))
        for kind in nn.ACTIVATIONS.values()
        for attributes in kind.variants
    ]
