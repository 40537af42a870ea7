"""Symbolic dimensions. A type says only `?`; a `Dim` says which `?` it is.

    x: [b, t, 8]    reshape(x, [-1, 4]): [2·b·t, 4]    x + relu(x): [b, t, 8]

A `Dim` is a polynomial with integer coefficients, so sums and products simplify. Equal ones are
equal in every run. Unequal ones may be too, so only equality proves anything.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

# Past these, a result is unknown, so that no model can make the algebra slow.
MAX_TERMS = MAX_DEGREE = MAX_DEPTH = 16


class Axis(NamedTuple):
    """The size of `value` along an axis. As a symbol, it is where that size first appears."""

    value: Any
    axis: int


class Call(NamedTuple):
    """A function of sizes that no polynomial expresses."""

    function: str
    arguments: tuple[int | Dim, ...] | frozenset[int | Dim]


Monomial = frozenset[tuple[Hashable, int]]  # Each atom with its power.
_ONE: Monomial = frozenset()


class Dim:
    """An integer known only at run time. Arithmetic whose result is fixed gives an int."""

    __slots__ = ("_hash", "depth", "is_size", "origin", "terms")

    def __init__(self, terms: Mapping[Monomial, int], is_size: bool, depth: int) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))
        self.is_size = is_size  # It follows from shapes alone, and not from a tensor's values.
        self.depth = depth  # Of the calls in it.
        atom = self.atom
        self.origin = atom if isinstance(atom, Axis) else None  # The earliest axis of this size.

    @staticmethod
    def of(value: Any, axis: int) -> Dim:
        """Returns the symbol for a size that follows from nothing earlier."""
        return Dim({frozenset([(Axis(value, axis), 1)]): 1}, True, 0)

    @staticmethod
    def unknown() -> Dim:
        """Returns an integer that equals no other, and may be negative."""
        return Dim({frozenset([(object(), 1)]): 1}, False, 0)

    @property
    def atom(self) -> Hashable:
        """Returns the one symbol or call that it consists of, or None."""
        match list(self.terms.items()):
            case [(monomial, 1)] if len(monomial) == 1:
                ((atom, power),) = monomial
                return atom if power == 1 else None
        return None

    @property
    def is_nonnegative(self) -> bool:
        """Returns whether it is at least 0 for all sizes."""
        calls = [x for monomial in self.terms for x, _ in monomial if isinstance(x, Call)]
        arguments = (x for call in calls for x in call.arguments)
        return (
            self.is_size
            and min(self.terms.values()) > 0
            and all(x.is_nonnegative if isinstance(x, Dim) else x >= 0 for x in arguments)
        )

    def __add__(self, other: int | Dim) -> int | Dim:
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _simplified(terms, self, other)

    def __mul__(self, other: int | Dim) -> int | Dim:
        if not isinstance(other, Dim):
            factor = other.__index__()
            return (
                self
                if factor == 1
                else _simplified({m: a * factor for m, a in self.terms.items()}, self, other)
            )
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                powers = dict(left)
                for atom, power in right:
                    powers[atom] = powers.get(atom, 0) + power
                if sum(powers.values()) > MAX_DEGREE:
                    return Dim.unknown()
                monomial = frozenset(powers.items())
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _simplified(terms, self, other)

    def __neg__(self) -> int | Dim:
        return self * -1

    def __sub__(self, other: int | Dim) -> int | Dim:
        return self + -other

    def __rsub__(self, other: int) -> int | Dim:
        return -self + other

    def __floordiv__(self, other: int | Dim) -> int | Dim:
        exact = self._divided(other)
        return _call("//", (self, other)) if exact is None else exact

    def __rfloordiv__(self, other: int) -> Dim:
        return _call("//", (other, self))

    def __mod__(self, other: int | Dim) -> int | Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> int | Dim:
        return other - other // self * self

    __radd__, __rmul__ = __add__, __mul__

    def _divided(self, other: int | Dim) -> int | Dim | None:
        """Returns the quotient, if `other` is itself or divides each of its terms."""
        if other == self:
            return 1
        (divisor, factor), *others = _terms(other).items()
        terms: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            powers = dict(monomial)
            for atom, power in divisor:
                powers[atom] = powers.get(atom, 0) - power
            if others or not factor or coefficient % factor or min(powers.values(), default=0) < 0:
                return None
            terms[frozenset(x for x in powers.items() if x[1])] = coefficient // factor
        return _simplified(terms, self, other)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Dim) and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        raise TypeError("a symbolic dimension has no truth value")

    def __repr__(self) -> str:
        return "?"


def minimum(a: int | Dim, b: int | Dim) -> int | Dim:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return a if a == b else _call("min", frozenset([a, b]))


def evaluated(size: int | Dim, symbol: Callable[[Axis], int]) -> int:
    """Returns a size's value, given those of its symbols. Raises ValueError if it has none."""

    def atom_value(atom: Hashable) -> int:
        if isinstance(atom, Axis):
            return symbol(atom)
        if not isinstance(atom, Call):
            raise ValueError("a size is not known")
        values = [evaluated(argument, symbol) for argument in atom.arguments]
        if atom.function == "//":
            return values[0] // values[1]
        if atom.function == "min":
            return min(values)
        (widest,) = set(values) - {1} or {1}
        return widest

    return sum(
        factor * math.prod(atom_value(atom) ** power for atom, power in monomial)
        for monomial, factor in _terms(size).items()
    )


def broadcast_dims(dims: set[Dim]) -> Dim:
    """Returns the size that these broadcast to. Any of them may turn out to be 1."""
    if len(dims) == 1:
        return next(iter(dims))
    parts = {part for dim in dims for part in _arguments(dim, "broadcast") or [dim]}
    for part in list(parts):  # Beside t, min(t, n) is either t or 1, unless n is 0.
        bounds = _arguments(part, "min")
        if not parts.isdisjoint(bounds) and any(isinstance(n, int) and n > 0 for n in bounds):
            parts.remove(part)
    widest = parts.pop() if len(parts) == 1 else _call("broadcast", frozenset(parts))
    assert isinstance(widest, Dim)
    return next((dim for dim in dims if dim == widest), widest)  # That one knows its origin.


def _arguments(dim: int | Dim, function: str) -> list[int | Dim]:
    atom = dim.atom if isinstance(dim, Dim) else None
    return list(atom.arguments) if isinstance(atom, Call) and atom.function == function else []


def _terms(number: int | Dim) -> Mapping[Monomial, int]:
    return number.terms if isinstance(number, Dim) else {_ONE: number.__index__()}


def _call(function: str, arguments: tuple[int | Dim, ...] | frozenset[int | Dim]) -> Dim:
    dims = [x for x in arguments if isinstance(x, Dim)]
    depth = 1 + max(x.depth for x in dims)
    if depth > MAX_DEPTH or len(dims) > MAX_TERMS or not all(x.is_size for x in dims):
        return Dim.unknown()
    return Dim({frozenset([(Call(function, arguments), 1)]): 1}, True, depth)


def _simplified(terms: Mapping[Monomial, int], a: Dim, b: int | Dim) -> int | Dim:
    """Returns the result of arithmetic on `a` and `b`, given its terms."""
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if terms.keys() <= {_ONE}:
        return terms.get(_ONE, 0)
    if len(terms) > MAX_TERMS:
        return Dim.unknown()
    if terms == a.terms:
        return a
    other = b if isinstance(b, Dim) else a
    return Dim(terms, a.is_size and other.is_size, max(a.depth, other.depth))
