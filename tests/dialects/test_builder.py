import numpy as np
import pytest

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.func import Func, Return
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import I32, Module, Tensor, verify

X = np.arange(24, dtype="f4").reshape(2, 3, 4) - 7.5


def evaluated(formula):
    function = Func.empty("main", [Tensor.of(X).with_shape([None, 3, 4])])
    function.body.block.append(Return([formula(b.Expr(function.arguments[0])).value]))
    verify(module := Module.of(function))
    return Evaluator(module)({"input_0": X})["output_0"]


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 2 - abs(-x) ** 2 / 3 + 5 % x // 2,
        lambda x: np.arange(4, dtype="f4") * x @ np.ones((4, 2), "f4"),
        lambda x: ~(x > 0) & (x != -1.5) | (x == 2.5),
        lambda x: x[1:, ..., None, -1],
        lambda x: x[-1, ::-2],
    ],
)
def test_operators_mean_what_they_do_in_numpy(formula):
    np.testing.assert_allclose(evaluated(formula), formula(X), 1e-6, strict=True)


def test_dynamic_sizes_are_tensors():
    picked = evaluated(lambda x: b.reshape(x, [b.product(x.sizes)])[x.size(0) :])
    np.testing.assert_array_equal(picked, X.ravel()[2:])


def test_a_fraction_is_not_silently_made_an_integer():
    with pytest.raises(TypeError, match="not a whole number"):
        b.tensor(3, I32) * 0.5
