"""How far one array is from the right one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorkiln.ir import Array


class Difference(NamedTuple):
    """An error summed over elements, so that differences over many samples merge exactly."""

    worst: float = 0.0  # The greatest absolute error; infinite if the shapes differ.
    peak: float = 0.0  # The greatest right magnitude.
    noise: float = 0.0  # Σ error²
    signal: float = 0.0  # Σ right²

    @classmethod
    def between(cls, got: Array, right: Array) -> Difference:
        """Compares arrays, except where the right value is NaN: runtimes spread NaN differently."""
        if got.shape != right.shape:
            return cls(math.inf, 0.0, math.inf, 0.0)
        if right.dtype == object:
            wrong = float(np.count_nonzero(got != right))
            return cls(min(wrong, 1.0), 1.0, wrong, float(right.size))
        wide = np.complex128 if right.dtype.kind == "c" else np.float64
        got, right = got.astype(wide), right.astype(wide)
        with np.errstate(all="ignore"):
            error = np.where((got == right) | np.isnan(right), 0, np.abs(got - right))
            error = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
            size = np.abs(right[np.isfinite(right)])
            sums = float(np.sum(error**2)), float(np.sum(size**2))
        return cls(float(error.max(initial=0)), float(size.max(initial=0)), *sums)

    @classmethod
    def over(cls, pairs: Iterable[tuple[Array, Array]]) -> Difference:
        return reduce(cls.merge, (cls.between(got, right) for got, right in pairs), cls())

    def merge(self, other: Difference) -> Difference:
        worst, peak = max(self.worst, other.worst), max(self.peak, other.peak)
        return Difference(worst, peak, self.noise + other.noise, self.signal + other.signal)

    @property
    def relative(self) -> float:
        """Returns the greatest error, as a share of the greatest right magnitude."""
        return self.worst / self.peak if self.peak else self.worst

    @property
    def decibels(self) -> float:
        """Returns the signal-to-noise ratio."""
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf

    def figures(self) -> dict[str, float | None]:
        """Returns the figures for a report, with None for infinity, which JSON lacks."""
        figures = {"error": self.worst, "relative_error": self.relative, "decibels": self.decibels}
        return {name: x if math.isfinite(x) else None for name, x in figures.items()}
