"""Winograd's F(m, r): m results of a filter with r taps, as y = Aᵀ[(G g) ⊙ (Bᵀ d)].

With matrices scaled to integers, the same transforms are exact for int8 layers: transformed inputs
and weights fit int16, sums may wrap in int32, and the scale is divided out at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.runtime.native.vectors import Register

Registers = Sequence[Register]
Transform = Callable[[Registers], list[Register]]


class Form(NamedTuple):
    tile: int  # m
    weights: Sequence[Sequence[float]]  # G
    inputs: Transform  # Bᵀ
    outputs: Transform  # Aᵀ
    gain: int = 1  # How many times too large the results come out.

    @property
    def span(self) -> int:
        """Returns how many inputs a tile reads, which is also how many products it takes."""
        return len(self.weights)


def _lagrange(points: Sequence[float], taps: int) -> list[list[float]]:
    """Returns G: each point's powers, over the product of its distances to the others; then ∞'s."""
    distances = (math.prod(x - y for y in points if y != x) for x in points)
    rows = [[x**n / distance for n in range(taps)] for x, distance in zip(points, distances)]
    return [*rows, [0.0] * (taps - 1) + [1.0]]


def _two_of_three() -> Form:
    """Builds F(2, 3) at the points 0, ±1 and ∞."""

    def inputs(d: Registers) -> list[Register]:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]

    def outputs(m: Registers) -> list[Register]:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]

    return Form(2, [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], inputs, outputs, gain=2)


def _four_of_three(a: float, b: float, last: int = 1) -> Form:
    """Builds F(4, 3) at the points 0, ±a, ±b and ∞, for a G whose last row is over `last`."""

    def inputs(d: Registers) -> list[Register]:
        even_a, odd_a = d[4] - d[2] * b**2, d[3] - d[1] * b**2
        even_b, odd_b = d[4] - d[2] * a**2, d[3] - d[1] * a**2
        return [
            even_a - (d[2] - d[0] * b**2) * a**2,
            *(even_a + odd_a * a, even_a - odd_a * a),
            *(even_b + odd_b * b, even_b - odd_b * b),
            d[5] - d[3] * b**2 - odd_a * a**2,
        ]

    def outputs(m: Registers) -> list[Register]:
        p, q, r, s = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
        return [m[0] + p + r, q * a + s * b, p * a**2 + r * b**2, m[5] * last + q * a**3 + s * b**3]

    return Form(4, _lagrange([0, a, -a, b, -b], 3), inputs, outputs)


def _four_of_two() -> Form:
    """Builds F(4, 2) at the points 0, ±1, 2 and ∞."""

    def inputs(d: Registers) -> list[Register]:
        u, v, odd = d[2] - d[1] * 2, d[3] - d[2] * 2, d[3] - d[1]
        return [odd - (d[2] - d[0]) * 2, v + u, v - u, odd, d[4] - d[2] - odd * 2]

    def outputs(m: Registers) -> list[Register]:
        p, q = m[1] + m[2], m[1] - m[2]
        return [m[0] + p + m[3], q + m[3] * 2, p + m[3] * 4, m[4] + q + m[3] * 8]

    return Form(4, _lagrange([0, 1, -1, 2], 2), inputs, outputs)


def _with_stride_two(outer: Form) -> Form:
    """Builds a form of three taps: even inputs meet the outer two, and odd ones the middle."""

    def inputs(d: Registers) -> list[Register]:
        return [*outer.inputs(d[::2]), *d[1::2]]

    def outputs(m: Registers) -> list[Register]:
        return [x + y for x, y in zip(outer.outputs(m[: outer.span]), m[outer.span :])]

    weights = [[first, 0, last] for first, last in outer.weights] + [[0, 1, 0]] * outer.tile
    return Form(outer.tile, weights, inputs, outputs)


_WHOLE = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 12]]  # 24 G
_POINTS = 5 / 8, 3 / 2  # In floats, these lose less to rounding than 1 and 2.

ONE_TAP = Form(1, [[1]], list, list)
# The forms of three taps, by their stride.
FLOAT_FORMS = {
    1: [_two_of_three(), _four_of_three(*_POINTS)],
    2: [_with_stride_two(_four_of_two())],
}
INTEGER_FORMS = {1: [_two_of_three(), _four_of_three(1, 2, 2)._replace(weights=_WHOLE, gain=24)]}
