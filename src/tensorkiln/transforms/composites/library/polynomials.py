"""Polynomials fitted to exact functions while tracing, so that no table of digits is kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import F32, Array
from tensorkiln.rewrite import require

_NODES = 200


class Polynomial:
    """A fit to `exact` from `low` to `high`, in relative error unless `weight` is given.

    It is in powers of `x − about`: terms that cancel each other would lose float32's digits.
    """

    def __init__(
        self,
        exact: Callable[[Array], Any],
        low: float,
        high: float,
        *,
        degree: int,
        about: float = 0,
        weight: Callable[[Array], Any] | None = None,
    ) -> None:
        self.exact, self.low, self.high = exact, low, high
        self.degree, self.about, self.weight = degree, about, weight

    @cached_property
    def coefficients(self) -> list[float]:
        """Fits by least squares at Chebyshev nodes, which comes close to the minimax fit."""
        angles = (np.arange(_NODES) + 0.5) * np.pi / _NODES
        x = self.low + (self.high - self.low) * (1 + np.cos(angles)) / 2
        with np.errstate(all="ignore"):
            y = self.exact(x)
        weights = 1 / np.abs(y) if self.weight is None else self.weight(x)
        return list(np.polyfit(x - self.about, y, self.degree, w=weights).tolist())

    def __call__(self, x: Expr) -> Expr:
        require(x.element is F32, "only its float32 form can be made of builtin ops")
        offset = x - self.about if self.about else x
        leading, *middle, last = self.coefficients
        total = offset * leading
        for coefficient in middle:
            total = (total + coefficient) * offset
        return total + last
