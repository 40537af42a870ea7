"""Special functions that NumPy lacks, in double precision."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.ir import Array

_BESSEL_ASYMPTOTIC_FROM = 100.0
_BESSEL_ANGLES = 64


def lgamma(x: Array) -> Any:
    wide = x.astype(np.float64)
    is_pole = (wide <= 0) & (wide == np.floor(wide))
    regular = np.vectorize(math.lgamma, [np.float64])(np.where(is_pole, 1, wide))
    return np.where(is_pole, np.inf, regular)


def digamma(x: Array) -> Any:
    """ψ(z) = ψ(z + 12) − Σ 1 / (z + k), and ψ(x) = ψ(1 − x) − π / tan(πx)."""
    wide = x.astype(np.float64)
    z = np.where(wide <= 0, 1 - wide, wide)
    far, steps = z + 12, sum(1 / (z + k) for k in range(12))
    series = np.polyval([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], far**-2)
    psi = np.log(far) - 0.5 / far - series - steps
    fraction = wide - np.rint(wide)
    reflected = np.where(fraction == 0, np.nan, psi - np.pi / np.tan(np.pi * fraction))
    return np.where(wide <= 0, reflected, psi)


def ndtri(p: Array) -> Any:
    """Returns the quantile of the standard normal distribution."""
    from statistics import NormalDist

    is_inside = (p > 0) & (p < 1)
    inside = np.vectorize(NormalDist().inv_cdf, [np.float64])(np.where(is_inside, p, 0.5))
    return np.select([is_inside, p == 0, p == 1], [inside, -np.inf, np.inf], np.nan)


def erfinv(x: Array) -> Any:
    wide = x.astype(np.float64)
    far = -np.sign(wide) * ndtri((1 - np.abs(wide)) / 2) / math.sqrt(2)
    return np.where(np.abs(wide) < 1e-6, wide * math.sqrt(math.pi) / 2, far)


def scaled_bessel(x: Array, order: int) -> Any:
    """exp(−|x|) · Iₙ(x) for n of 0 or 1, where Iₙ(a) = aⁿ · mean(exp(a cos θ) · sin²ⁿ θ)."""
    a = np.abs(x.astype(np.float64))
    angles = (np.arange(_BESSEL_ANGLES) + 0.5) * np.pi / _BESSEL_ANGLES
    terms = (np.exp(a * (math.cos(t) - 1)) * math.sin(t) ** (2 * order) for t in angles)
    near = a**order * sum(terms) / _BESSEL_ANGLES
    term = far = 1 / np.sqrt(2 * np.pi * a)
    for k in range(1, 7):
        term = term * ((2 * k - 1) ** 2 - 4 * order) / (8 * k * a)
        far = far + term
    return np.sign(x) ** order * np.where(a < _BESSEL_ASYMPTOTIC_FROM, near, far)
