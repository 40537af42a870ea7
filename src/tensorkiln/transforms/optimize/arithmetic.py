"""Chains of arithmetic with constants.

    (x · a) · b       ->  x · (a·b)
    (x + a) + b       ->  x + (a + b)
    (x · a + b) · c   ->  x · (a·c) + b·c
    x / c             ->  x · (1/c)

These hold for real numbers. Floats round, so each is declined where the rounding would show.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import F32, Array, Declined, Op, Value, const
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.matching import activation_of, private

# x − c is exact where x is near c, but x·m − c·m is off by 2⁻²⁴·c·m. Up to here, 2e-5 at most.
MAX_MOVED_SHIFT = 256
MIN_SHIFT_RATIO = 1e-3  # A smaller share of a sum is an epsilon, which merging would round away.
MAX_CONSTANT_SIZE = 1 << 16  # Larger constants are weights, and are not copied to be looked at.

_ONE, _ZERO = np.ones((), np.float32), np.zeros((), np.float32)
_Rounding = tfl.Floor | tfl.Ceil | tfl.Round | tfl.Cast | tfl.FloorDiv | tfl.FloorMod


class Affine(NamedTuple):
    """`x · scale + shift`, with the shape of `x`."""

    x: Value
    scale: Array = _ONE
    shift: Array = _ZERO

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def negates(self) -> bool:
        return bool((self.scale == -1).all())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())


def affine(op: Op | None) -> Affine | None:
    """Returns what `op` computes before its activation, if that is arithmetic with a constant."""
    if not isinstance(op, tfl.Arithmetic | tfl.Neg) or op.result.element is not F32:
        return None
    if isinstance(op, tfl.Neg):
        return Affine(op.x, -_ONE)
    x, c = (op.x, op.y.constant) if op.x.constant is None else (op.y, op.x.constant)
    if c is None or not 0 < c.size <= MAX_CONSTANT_SIZE or op.result.shape != x.shape:
        return None
    match op:
        case tfl.Add():
            found = Affine(x, shift=c)
        case tfl.Sub():
            found = Affine(x, shift=-c) if x is op.x else Affine(x, -_ONE, c)
        case tfl.Mul():
            found = Affine(x, c)
        case tfl.Div() if x is op.x:
            found = Affine(x, 1 / c)
        case _:
            return None
    return found if np.isfinite(found.scale).all() and np.isfinite(found.shift).all() else None


@contextmanager
def within_range(*, underflow: bool = True) -> Iterator[None]:
    """Leaves the rule if arithmetic on constants leaves the range of float32."""
    try:
        with np.errstate(over="raise", under="raise" if underflow else "ignore"):
            yield
    except FloatingPointError:
        raise Declined("a constant would leave the range of float32") from None


def require_movable(*shifts: Array) -> None:
    require(all(np.abs(shift).max() <= MAX_MOVED_SHIFT for shift in shifts), "digits would cancel")


@rule
def merge_constant_arithmetic(op: tfl.Arithmetic | tfl.Neg) -> Op | None:
    """Two or three ops -> x · scale + shift, where that is fewer"""
    terms = _chain(op)
    for count in range(2, len(terms) + 1):
        whole = reduce(_compose, terms[-count:])
        if count == 3 or not (whole.scales and whole.shifts) or whole.negates:
            require(not is_rounded(op.result), "its last digit matters")
            return _build(whole).replace(fused_activation_function=activation_of(op))
    return None


@rule
def multiply_by_reciprocal(op: tfl.Div) -> Op | None:
    """x / c  ->  x · (1/c), which is faster and which every integer runtime has"""
    if (term := affine(op)) is None or is_rounded(op.result):
        return None
    with within_range():
        return tfl.Mul(term.x, const(1 / op.y.array), op.fused_activation_function)


def _chain(op: Op) -> list[Affine]:
    """Returns the last three affine ops at most, in order."""
    terms: list[Affine] = []
    made: Op | None = op
    while len(terms) < 3 and (term := affine(made)):
        terms.insert(0, term)
        made = private(term.x)
    return terms


def _compose(first: Affine, second: Affine) -> Affine:
    with within_range():
        moved = first.shift * second.scale
        whole = Affine(first.x, first.scale * second.scale, moved + second.shift)
    if first.shifts:
        require_movable(first.shift, moved, second.shift)
        small, large = sorted(np.abs(shift).max() for shift in (moved, second.shift))
        require(not 0 < small < large * MIN_SHIFT_RATIO, "an epsilon would be rounded away")
    largest = max(array.size for term in (first, second) for array in term[1:])
    require(max(whole.scale.size, whole.shift.size) <= largest, "the constants would grow")
    return whole


def _build(term: Affine) -> tfl.Arithmetic:
    if not term.shifts:
        return tfl.Mul(term.x, const(term.scale))
    if term.negates:
        return tfl.Sub(const(term.shift), term.x)
    scaled = tfl.Mul(term.x, const(term.scale)).result if term.scales else term.x
    return tfl.Add(scaled, const(term.shift))


def is_rounded(value: Value, depth: int = 3) -> bool:
    """Returns whether rounding follows closely: floor(49 / 49) is 1, floor(49 · (1/49)) may be
    0."""
    return depth > 0 and any(
        isinstance(user, _Rounding | common.Comparison)
        or (isinstance(user, common.Elementwise) and is_rounded(user.result, depth - 1))
        for user in value.users
    )
