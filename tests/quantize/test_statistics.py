import math

import numpy as np
import pytest

from tensorkiln.errors import UsageError
from tensorkiln.quantize.methods import METHODS, Method, least_noise, method_named
from tensorkiln.quantize.statistics import MAX_BINS, Detail, Statistics


def merged(arrays, detail=Detail.HISTOGRAM):
    first, *rest = (Statistics(np.float32(array), detail) for array in arrays)
    for statistics in rest:
        first.merge(statistics)
    return first


@pytest.mark.parametrize("seed", range(20))
def test_merging_in_any_order_equals_counting_all_at_once(seed):
    random = np.random.default_rng(seed)
    parts = [random.normal(random.normal(), 1, 50) * 10.0 ** random.integers(-9, 9) for _ in "abc"]
    parts.append(np.zeros(3))
    whole = merged([np.concatenate(parts)]).histogram
    got = merged([parts[place] for place in random.permutation(4)]).histogram
    assert (got.first, got.exponent, got.zeros) == (whole.first, whole.exponent, 3)
    np.testing.assert_array_equal(got.counts, whole.counts)
    assert MAX_BINS / 2 <= len(got.counts) <= MAX_BINS


@pytest.mark.parametrize("shape", [(2, 64, 3), (5, 7), (3, 2048)])
def test_channels(shape):
    arrays = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
    seen = merged(arrays, Detail.CHANNELS)
    np.testing.assert_array_equal(seen.lows, arrays.reshape(-1, shape[-1]).min(0))
    np.testing.assert_array_equal(seen.highs, arrays.reshape(-1, shape[-1]).max(0))


def test_a_varying_width_leaves_one_range_and_nan_none():
    assert merged([[[1, 2]], [[-3, 0, 1]]], Detail.CHANNELS).range == (-3, 2)
    seen = merged([[1, 2], [np.nan, 0]])
    assert METHODS["histogram-percentile"](seen) == (-math.inf, math.inf)


def test_extremes_and_their_averages():
    seen = merged([[-1, 2], [-3, 6]], Detail.RANGE)
    assert (METHODS["min-max"](seen), METHODS["average-min-max"](seen)) == ((-3, 6), (-2, 4))


@pytest.fixture(scope="module")
def outlier():
    return merged([np.random.default_rng(0).laplace(size=2_000_000), [30]])


def test_percentiles(outlier):
    low, high = METHODS["histogram-percentile"](outlier)
    assert (low, high) == pytest.approx((math.log(2e-5), -math.log(2e-5)), abs=0.6)


def round_trip_error(seen, low, high):
    points, scale = seen.histogram.midpoints, (max(high, 0) - min(low, 0)) / 255
    zero = round(-min(low, 0) / scale)
    restored = (np.clip(np.rint(points / scale) + zero, 0, 255) - zero) * scale
    return seen.histogram.counts @ (points - restored) ** 2


def test_brute_force_beats_the_grown_windows_and_those_the_extremes(outlier):
    errors = {name: round_trip_error(outlier, *method(outlier)) for name, method in METHODS.items()}
    best = errors["histogram-mse-bruteforce"]
    assert best <= errors["histogram-mse-max-frequency"] < errors["min-max"]
    assert best <= errors["histogram-mse-symmetric"] <= errors["min-max"]
    pairs = np.random.default_rng(0).choice(outlier.histogram.midpoints[1:-1], (2000, 2))
    assert all(best <= round_trip_error(outlier, *sorted(pair)) for pair in pairs)


def test_least_noise_drops_an_outlier_but_not_a_hard_edge(outlier):
    assert 9 < Method(least_noise)(outlier)[1] < 25
    assert Method(least_noise)(merged([np.arange(256)])) == (0, 255)


@pytest.mark.parametrize("name", METHODS)
def test_constant_values(name):
    assert METHODS[name](merged([[0, 0], [0]])) == (0, 0)


def test_names():
    assert method_named("HISTOGRAM_MSE_SYMMETRIC") is METHODS["histogram-mse-symmetric"]
    with pytest.raises(UsageError, match=r"'entropy'.*min-max"):
        method_named("entropy")
