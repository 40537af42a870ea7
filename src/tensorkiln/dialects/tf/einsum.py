"""Contractions that an equation describes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import Array, MaybeDim, Op, Value

Labels = list[str]


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Returns a label for each axis of each operand, and of the result.

    The axes of an ellipsis are labelled from the right, ..., "2", "1", so they broadcast.
    """
    left, _, right = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    spare = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks)]
    if len(terms) != len(ranks) or any(n < 0 or (n and "." not in t) for n, t in zip(spare, terms)):
        raise ValueError(f"'{equation}' does not suit operands of rank {list(ranks)}")

    def labels(term: str, count: int) -> Labels:
        before, ellipsis, after = term.partition(".")
        return [*before, *(map(str, range(count, 0, -1)) if ellipsis else ()), *after]

    return list(map(labels, terms, spare)), labels(right, max(spare))


class Einsum(Op, name="tf.Einsum"):
    """A label that repeats in an operand takes a diagonal; in the result, it makes one."""

    values: list[Value]
    equation: str

    def result_shape(self) -> list[MaybeDim]:
        terms, result = einsum_labels(self.equation, [x.rank for x in self.values])
        sizes: dict[str, MaybeDim] = {}
        for term, value in zip(terms, self.values):
            for label, size in zip(term, value.dims):
                (sizes[label],) = broadcast((sizes.get(label, 1),), (size,))
        return [sizes[label] for label in result]

    def compute(self, values: list[Array]) -> Any:
        terms, result = einsum_labels(self.equation, [x.ndim for x in values])
        number = {label: n for n, label in enumerate(dict.fromkeys(x for t in terms for x in t))}
        distinct = list(dict.fromkeys(result))
        arguments: list[Any] = []
        for value, term in zip(values, terms):
            arguments += [value, [number[label] for label in term]]
        dense = np.einsum(*arguments, [number[label] for label in distinct], optimize=True)
        if distinct == result:
            return dense
        places = dict(zip(distinct, np.indices(dense.shape, sparse=True)))
        spread = np.zeros([places[label].size for label in result], dense.dtype)
        spread[tuple(places[label] for label in result)] = dense
        return spread
