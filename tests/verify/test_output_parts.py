import numpy as np
import pytest

from tensorkiln.verify.output_parts import column_groups


def groups(gains, offsets=0.0):
    rows = np.random.default_rng(0).normal(size=(64, len(gains))) * gains + offsets
    return [group.tolist() for group in column_groups(rows)]


def test_each_of_a_few_columns_is_judged_however_small_unless_it_is_constant():
    assert groups([300, 1e-7, 0, 1e-9], [1e5, 0, 0, 2.5]) == [[0], [1]]


@pytest.mark.parametrize(("gain", "is_apart"), [(1e-2, True), (1e-9, False), (0.3, False)])
def test_a_feature_is_judged_apart_if_it_is_far_smaller_but_not_dead(gain, is_apart):
    assert ([0] in groups([gain, *[1] * 31])) == is_apart


def test_the_weaker_half_of_features_is_judged_even_without_a_gap():
    assert groups(np.geomspace(1e-4, 1, 20)) == [list(range(10))]
