import math

import numpy as np
import pytest

from tensorkiln.dialects.common import functions


@pytest.mark.parametrize("name", ["erf", "erfc"])
@pytest.mark.parametrize(
    ("dtype", "end", "error"), [(np.float32, 9, 7e-8), (np.float64, 26, 1e-12)]
)
def test_error_functions_keep_their_relative_precision(name, dtype, end, error):
    points = [
        *np.linspace(-end, end, 20_000),
        *np.geomspace(1e-20, 1, 997),
        np.inf,
        -np.inf,
        np.nan,
    ]
    x = np.array(points, dtype).reshape(3, -1).T
    got = getattr(functions, name)(x)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, np.vectorize(getattr(math, name))(x), rtol=error)
