import numpy as np
import pytest

from support.rules import family_test, fires, size, stays, t
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I32, I64, Tensor, Value, const
from tensorkiln.transforms.optimize import integers
from tensorkiln.transforms.optimize.intervals import interval


def cast(x, element):
    return tfl.Cast.to(x, element).result


def long(number):
    return const(number, I64)


def arange(x):
    return t.Range(long(0), cast(size(x, 0), I64), long(1))


def wrapped(indices, count):
    return t.SelectV2(t.Less(indices, long(0)), t.Add(indices, long(count)), indices)


RANGE = "shape reshape range"
TABLE = np.arange(64, dtype=np.float32)

# fmt: off
test = family_test(
    integers,
    fires("count_in_float", "2x4xi32", lambda x: cast(t.Sum(cast(x, I64), [1]), F32), "cast sum"),
    stays("count_in_float", "2x4", lambda x: cast(t.Sum(cast(x, I64), [1]), F32)),
    fires("gather_one_row", "?x2",
          lambda x: t.Mul(x, t.Gather(TABLE.reshape(32, 2), t.Fill(t.Pack([size(x, 0)]), 3))),
          "mul"),
    stays("gather_one_row", "4xi32", lambda i: t.Gather(TABLE, t.FloorMod(i, 2))),
    fires("decide_comparison", "?", lambda x: t.Gather(TABLE, wrapped(arange(x), 64)),
          f"{RANGE} gather"),
    stays("decide_comparison", "?", lambda x: t.Greater(arange(x), long(0))),
    stays("decide_comparison", "4", lambda x: t.LessEqual(x, np.inf)),  # It may be NaN.
    stays("decide_comparison", "4xi32",  # The sum may wrap around.
          lambda x: t.Greater(t.Add(t.Maximum(x, 0), 1), 0)),
    fires("drop_idle_bound", "?", lambda x: cast(t.Maximum(arange(x), long(0)), F32),
          f"{RANGE} cast"),
    stays("drop_idle_bound", "?", lambda x: t.Maximum(arange(x), long(1))),
    fires("narrow_source", "2x5", lambda x: t.Equal(t.ArgMax(x, 1), long(2)), "arg_max equal"),
    stays("narrow_source", "2x5", lambda x: t.ArgMax(x, 1)),
    fires("narrow_to_int32", "?", lambda x: t.Add(arange(x), long(2)), f"{RANGE} add cast"),
    fires("narrow_to_int32", "2x4",
          lambda x: t.Gather(TABLE, t.Cumsum(cast(t.Greater(x, 0.0), I64), 1)),
          "greater cast cumsum gather"),
    stays("narrow_to_int32", "4xi32", lambda x: t.Mul(cast(x, I64), long(1 << 20))),
    stays("narrow_to_int32", "4xi64", lambda x: t.Add(x, long(1))),
)
# fmt: on


@pytest.mark.parametrize(
    ("formula", "bounds"),
    [
        (lambda x: t.FloorMod(x, 7), (0, 6)),
        (lambda x: t.Sub(3, t.FloorMod(x, 7)), (-3, 3)),
        (lambda x: t.FloorDiv(t.Neg(t.FloorMod(x, 8)), 2), (-4, 0)),
        (lambda x: t.Sum(t.FloorMod(x, 3), [0]), (0, 8)),
        (lambda x: t.Abs(x), I32.limits),  # The least int32 is its own absolute value.
        (lambda x: t.Mul(cast(t.Less(x, 0), F32), -1e9), (-1e9, 0)),
        (lambda x: t.Mul(cast(t.Less(x, 0), F32), -np.inf), None),  # 0 · ∞ is NaN.
    ],
)
def test_intervals(formula, bounds):
    assert interval(formula(Value(Tensor((4,), I32)))) == bounds
