"""Arithmetic multiplied out, so that one pattern matches a formula however it is written.

    0.5 · x · (1 + t)    x · ((t + 1) / 2)    x/2 + x·t/2    are all    {x: 0.5, x·t: 0.5}

Ops are identified by their NumPy function, so this reads any dialect.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from tensorkiln.dialects.common import functions
from tensorkiln.ir import Value
from tensorkiln.transforms.matching import bare, function_of, near, scalar

Monomial = tuple[Value, ...]
Polynomial = dict[Monomial, float]

MAX_DEPTH = 5  # Enough for the cubic inside gelu.
MAX_TERMS = 4

_DIVISIONS = (np.divide, functions.divide)


def expand(
    value: Value,
    depth: int = MAX_DEPTH,
    opens: Callable[[Value], bool] = lambda x: x.used_once,
    divisor: Value | None = None,
) -> Polynomial:
    """Multiplies out as far as `opens` allows. `divisor`, in the result, stands for its inverse."""

    def part(x: Value) -> Polynomial:
        if (number := scalar(x)) is not None:
            return {(): number}
        return expand(x, depth - 1, opens, divisor) if opens(x) else {(x,): 1}

    op = bare(value)
    function, found = function_of(op), None
    match op.inputs if op and function and depth else ():
        case [x] if function is np.negative:
            found = _times(part(x), {(): -1})
        case [x] if function is np.square:
            found = reduce(_times, [part(x)] * 2)
        case [x, y] if function is np.add:
            found = _plus(part(x), part(y))
        case [x, y] if function is np.subtract:
            found = _plus(part(x), _times(part(y), {(): -1}))
        case [x, y] if function is np.multiply:
            found = _times(part(x), part(y))
        case [x, y] if function in _DIVISIONS and scalar(y):
            found = _times(part(x), {(): 1 / scalar(y)})
        case [x, y] if function in _DIVISIONS and y is divisor:
            found = _times(part(x), {(y,): 1})
        case [x, y] if function is np.power and scalar(y) in (2, 3):
            found = reduce(_times, [part(x)] * int(scalar(y)))
    return found if found and len(found) <= MAX_TERMS else {(value,): 1}


def as_scaled(value: Value) -> tuple[Value, float] | None:
    """Returns x and c, if one op makes `value` as x · c."""
    match list(expand(value, depth=1, opens=lambda _: False).items()):
        case [((x,), factor)] if x is not value and x.dims == value.dims:
            return x, factor
    return None


def equals(polynomial: Polynomial, wanted: Polynomial) -> bool:
    return len(polynomial) == len(wanted) and all(
        near(polynomial.get(_ordered(monomial)), factor) for monomial, factor in wanted.items()
    )


def is_formula(value: Value, wanted: Polynomial) -> bool:
    """Returns whether `value` is `wanted`, which may be `value` itself."""
    return equals({(value,): 1}, wanted) or equals(expand(value), wanted)


def _ordered(monomial: Monomial) -> Monomial:
    return tuple(sorted(monomial, key=id))


def _plus(a: Polynomial, b: Polynomial) -> Polynomial:
    return a | {monomial: a.get(monomial, 0) + factor for monomial, factor in b.items()}


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    rows = ({_ordered(m + n): c * d for n, d in b.items()} for m, c in a.items())
    return reduce(_plus, rows)
