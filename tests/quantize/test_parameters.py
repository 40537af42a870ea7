import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorkiln.ir import I4, I8, I16, U8, Quantized
from tensorkiln.quantize.parameters import (
    activation_type,
    bias_type,
    least_weight_scales,
    range_of,
    round_trip,
    weight_type,
    with_storage,
)

bounds = st.floats(-1e6, 1e6)


@pytest.mark.parametrize(
    "low, high, scale, zero_point",
    [(0, 255, 1, -128), (-1, 3, 4 / 255, -64), (2, 51, 0.2, -128), (-51, -2, 0.2, 127)],
)
def test_int8_parameters(low, high, scale, zero_point):
    element = activation_type((low, high))
    assert (element.scales, element.zero_points) == (np.float32(scale), zero_point)


@settings(derandomize=True, deadline=None)
@given(bounds, bounds, st.sampled_from([I8, I16]))
def test_a_range_is_covered_and_zero_is_exact(a, b, storage):
    element = activation_type((min(a, b), max(a, b)), storage)
    values = np.float32([a, b, 0])
    restored = round_trip(values, element)
    assert restored[2] == 0 and (storage is I8 or element.zero_points == 0)
    assert np.abs(restored - values).max() <= 0.52 * element.scales
    assert (
        np.abs(restored - element.dequantize(element.quantize(values))).max()
        <= 1.01 * element.scales
    )


def test_weights_are_symmetric_for_each_channel():
    weights = np.float32([[1.27, -0.5], [0.1, -2.54], [0, 0]])
    element = weight_type(weights, I8, 0)
    np.testing.assert_array_equal(element.quantize(weights), [[127, -50], [5, -127], [0, 0]])
    assert weight_type(weights, I4, 0).quantize(weights).tolist() == [[7, -3], [0, -8], [0, 0]]


def test_a_large_bias_puts_a_floor_under_a_tiny_channel():
    weights, bias, input = np.float32([[1e-12], [1]]), np.float32([2.5, 1]), Quantized(I8, 0.02)
    weight = weight_type(weights, I8, 0, least_weight_scales(bias, input, input))
    np.testing.assert_allclose(round_trip(bias, bias_type(input, weight)), bias, 1e-4)
    assert weight.scales[1] == np.float32(1 / 127)


def test_uint8_has_the_same_grid():
    element = activation_type((-1, 3))
    assert range_of(with_storage(element, U8)) == range_of(element)
    assert with_storage(with_storage(element, U8), I8) == element
