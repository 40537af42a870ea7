import numpy as np
import pytest

from tensorkiln.ir import F32, Tensor, Value
from tensorkiln.verify.output_parts import small_parts


@pytest.mark.parametrize(
    ("gains", "labels"),
    [
        ([1, 2, 1, 3], []),
        ([640, 640, 1, 1], ["[..., (2,3)]"]),
        ([1, 1e-9, 1, 2], []),  # As a LayerNormalization whose gain went to zero in training gives.
        ([640, 1e-9, 640, 1], ["[..., (3)]"]),
    ],
)
def test_small_columns_are_judged_apart_unless_they_are_dead(gains, labels):
    right = np.random.default_rng(0).uniform(0.5, 1, (8, 4)) * gains
    parts = small_parts(Value(Tensor((8, 4), F32)), [right])
    assert [part.label for part in parts] == labels
