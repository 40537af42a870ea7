"""What is remembered of a tensor's values. Its size is fixed, and any two merge."""

from __future__ import annotations

import math
from copy import copy
from enum import Enum, auto

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.quantize.parameters import Range

MAX_BINS = 512
WIDE_ROW = 1024  # NumPy reduces down columns quickly only if the rows are long.


class Detail(Enum):
    RANGE = auto()
    CHANNELS = auto()  # A range for each index of the last axis.
    HISTOGRAM = auto()


class Histogram:
    """Bin `i` counts values in `[first + i, first + i + 1) · 2^exponent`.

    Edges are multiples of a power of two, so a wider histogram's bins are unions of a narrower
    one's: merging loses nothing more than counting all the values at once would.
    """

    __slots__ = ("counts", "exponent", "first", "zeros")

    def __init__(self, counts: Array, first: int, exponent: int, zeros: int) -> None:
        self.counts, self.first, self.exponent = counts, first, exponent
        self.zeros = zeros  # How many of the values are exactly 0.

    @classmethod
    def of(cls, values: Array, low: float, high: float) -> Histogram:
        exponent = max(math.frexp((max(high, 0) - min(low, 0)) / MAX_BINS)[1] - 1, -100)
        if low == high == 0:
            exponent = -100
        first, last = (math.floor(math.ldexp(x, -exponent)) for x in (min(low, 0), max(high, 0)))
        bins = np.floor(values.ravel() * np.float32(2.0**-exponent)).astype(np.intp)
        bins -= first
        counts = np.bincount(bins, minlength=last - first + 1)
        return cls(counts, first, exponent, int(np.count_nonzero(values == 0)))._fitted()

    @property
    def midpoints(self) -> Array:
        return (self.first + 0.5 + np.arange(len(self.counts))) * 2.0**self.exponent

    def merged(self, other: Histogram) -> Histogram:
        exponent = max(self.exponent, other.exponent)
        parts = self._coarsened(exponent), other._coarsened(exponent)
        first = min(part.first for part in parts)
        counts = np.zeros(max(part.first + len(part.counts) for part in parts) - first, np.int64)
        for part in parts:
            counts[part.first - first :][: len(part.counts)] += part.counts
        return Histogram(counts, first, exponent, self.zeros + other.zeros)._fitted()

    def _fitted(self) -> Histogram:
        fitted = self
        while len(fitted.counts) > MAX_BINS:
            fitted = fitted._coarsened(fitted.exponent + 1)
        return fitted

    def _coarsened(self, exponent: int) -> Histogram:
        if exponent == self.exponent:
            return self
        bins = (self.first + np.arange(len(self.counts))) >> min(exponent - self.exponent, 62)
        counts = np.bincount(bins - bins[0], self.counts).astype(np.int64)
        return Histogram(counts, int(bins[0]), exponent, self.zeros)


class Statistics:
    """The statistics of one tensor, over `count` observations. A NaN counts as both infinities."""

    __slots__ = ("count", "highs", "histogram", "lows", "sum_of_highs", "sum_of_lows")

    def __init__(self, values: Array, detail: Detail = Detail.RANGE) -> None:
        if detail is Detail.CHANNELS and values.ndim > 1:
            self.lows, self.highs = _channel_extremes(values)
        else:
            self.lows, self.highs = np.array([values.min()]), np.array([values.max()])
        low, high = self.range
        if math.isnan(low):
            low, high = -math.inf, math.inf
            self.lows, self.highs = np.array([low]), np.array([high])
        self.count, self.sum_of_lows, self.sum_of_highs = 1, low, high
        counted = detail is Detail.HISTOGRAM and math.isfinite(high - low)
        self.histogram = Histogram.of(values, low, high) if counted else None

    @property
    def range(self) -> Range:
        return float(self.lows.min()), float(self.highs.max())

    def affine(self, gains: Array | float, shifts: Array | float = 0) -> Statistics:
        """Returns the extremes of `x · gains + shifts`, where no gain is negative."""
        other = copy(self)
        other.lows, other.highs = self.lows * gains + shifts, self.highs * gains + shifts
        return other

    def clipped(self, low: float, high: float) -> Statistics:
        other = copy(self)
        other.lows, other.highs = self.lows.clip(low, high), self.highs.clip(low, high)
        return other

    def merge(self, other: Statistics) -> None:
        if self.lows.shape == other.lows.shape:
            self.lows = np.minimum(self.lows, other.lows)
            self.highs = np.maximum(self.highs, other.highs)
        else:
            self.lows = np.array([min(self.range[0], other.range[0])])
            self.highs = np.array([max(self.range[1], other.range[1])])
        self.count += other.count
        self.sum_of_lows += other.sum_of_lows
        self.sum_of_highs += other.sum_of_highs
        self.histogram = (
            self.histogram and other.histogram and self.histogram.merged(other.histogram)
        )


def _channel_extremes(values: Array) -> tuple[Array, Array]:
    channels = values.shape[-1]
    joined = math.gcd(values.size // channels, 1 << (WIDE_ROW // channels).bit_length())
    rows = values.reshape(-1, joined * channels)
    return rows.min(0).reshape(-1, channels).min(0), rows.max(0).reshape(-1, channels).max(0)
