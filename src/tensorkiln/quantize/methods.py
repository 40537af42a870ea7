"""Calibration methods, which choose a tensor's range from its statistics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln.errors import UsageError
from tensorkiln.ir import Array
from tensorkiln.quantize.parameters import Range
from tensorkiln.quantize.statistics import Detail, Histogram, Statistics

STEPS = 255
PERCENTILES = 0.001, 99.999
CLIPPING_WEIGHT = 4  # Clipped values err all one way, and are the ones that later layers heed.


class Method:
    """A calibration method. `choose` reads a histogram; without it, the extremes make the range."""

    def __init__(self, choose: Callable[[Histogram], Range] | None = None, *, mean: bool = False):
        self._choose, self._mean = choose, mean
        self.detail = Detail.RANGE if choose is None else Detail.HISTOGRAM

    def __call__(self, seen: Statistics) -> Range:
        if self._mean:
            return seen.sum_of_lows / seen.count, seen.sum_of_highs / seen.count
        if self._choose is None or seen.histogram is None or seen.range[0] == seen.range[1]:
            return seen.range
        low, high = np.clip(self._choose(seen.histogram), *seen.range).tolist()
        return low, high


def percentile(histogram: Histogram) -> Range:
    shares = 100 * np.cumsum(histogram.counts) / histogram.counts.sum()
    low, high = histogram.midpoints[np.searchsorted(shares, PERCENTILES)]
    return float(low), float(high)


def mse_bruteforce(histogram: Histogram) -> Range:
    """Tries all windows, but for edges that alone clip more than the widest one errs."""
    points, last = histogram.midpoints, len(histogram.counts) - 1
    bound = _round_trip_errors(histogram, np.array([0]), np.array([last]))[0]
    slack = (points[-1] - points[0] + 2 * abs(points[0])) / STEPS  # Nudging the zero point.
    below = _clipping(np.minimum(points, 0)[:, None] - slack - points, histogram.counts)
    above = _clipping(points - slack - np.maximum(points, 0)[:, None], histogram.counts)
    lefts, rights = np.meshgrid(np.flatnonzero(below <= bound), np.flatnonzero(above <= bound))
    return _best(histogram, lefts[lefts <= rights], rights[lefts <= rights])


def mse_max_frequency(histogram: Histogram) -> Range:
    return _best_grown_from(histogram, int(histogram.counts.argmax()))


def mse_symmetric(histogram: Histogram) -> Range:
    return _best_grown_from(histogram, len(histogram.counts) // 2)


def least_noise(histogram: Histogram) -> Range:
    """Minimizes `scale²/12` for each non-zero value, plus the weighted squares of the clipping.

    Unlike a round trip of the midpoints, this does not favour scales that fall on the bins.
    """
    points, counts = histogram.midpoints, histogram.counts
    half_bin = 2.0**histogram.exponent / 2
    lows, highs = points[points < 0] - half_bin, points[points > 0] + half_bin
    lows = lows if lows.size else np.zeros(1)
    clipped = _clipping(lows[:, None] - points, counts)[:, None]
    clipped = clipped + _clipping(points - highs[:, None], counts)
    rounded = (counts.sum() - histogram.zeros) * ((highs - lows[:, None]) / STEPS) ** 2 / 12
    left, right = np.unravel_index(np.argmin(CLIPPING_WEIGHT * clipped + rounded), clipped.shape)
    return float(lows[left]), float(highs[right])


def _clipping(excess: Array, counts: Array) -> Any:
    return np.maximum(excess, 0) ** 2 @ counts


def _best_grown_from(histogram: Histogram, start: int) -> Range:
    """Returns the best window that grows a bin at a time, on alternate sides and left first."""
    last = len(histogram.counts) - 1
    turns = np.arange(2 * last + 1)
    lefts, rights = start - (turns + 1) // 2, start + turns // 2
    return _best(histogram, np.maximum(lefts, 0), np.minimum(rights, last))


def _best(histogram: Histogram, lefts: Array, rights: Array) -> Range:
    parts = [slice(start, start + 1024) for start in range(0, len(lefts), 1024)]
    errors = np.concatenate([_round_trip_errors(histogram, lefts[p], rights[p]) for p in parts])
    low, high = histogram.midpoints[[lefts[errors.argmin()], rights[errors.argmin()]]]
    return float(low), float(high)


def _round_trip_errors(histogram: Histogram, lefts: Array, rights: Array) -> Any:
    """Returns `Σ count · (midpoint − its 8-bit round trip)²`, for each window of bins."""
    points = histogram.midpoints
    lows, highs = np.minimum(points[lefts, None], 0), np.maximum(points[rights, None], 0)
    scales = (highs - lows) / STEPS
    least = np.rint(lows / scales)
    restored = np.clip(np.rint(points / scales), least, least + STEPS) * scales
    return (points - restored) ** 2 @ histogram.counts


METHODS = {  # In the order of TensorFlow's numbers for them, from 1.
    "min-max": Method(),
    "average-min-max": Method(mean=True),
    "histogram-percentile": Method(percentile),
    "histogram-mse-bruteforce": Method(mse_bruteforce),
    "histogram-mse-max-frequency": Method(mse_max_frequency),
    "histogram-mse-symmetric": Method(mse_symmetric),
}
FITTED = "fitted"  # The default: `least_noise` ranges, equalized channels and fitted weights.


def method_named(name: str) -> Method | None:
    """Looks up a method; None stands for `FITTED`. `MIN_MAX` and `minmax` are `min-max` too."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalpha, text.lower()))

    for known in (FITTED, *METHODS):
        if letters(known) == letters(name):
            return METHODS.get(known)
    raise UsageError(
        f"no calibration method is called '{name}'; use {FITTED}, {', '.join(METHODS)}"
    )
