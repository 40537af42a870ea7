import numpy as np

from support.rules import RELU, family_test, fires, stays, t
from tensorkiln.dialects import tfl
from tensorkiln.ir import F16, F32, I32, I64
from tensorkiln.transforms.optimize import algebra


def through(element, back):
    return lambda x: t.Abs(tfl.Cast.to(tfl.Cast.to(x, element).result, back).result)


test_rules = family_test(
    algebra,
    fires(
        "drop_neutral_operand", "?x3", lambda x: t.Abs(t.Pow(t.Mul(1.0, t.Sub(x, 0.0)), 1.0)), "abs"
    ),
    stays("drop_neutral_operand", "3", lambda x: t.Sub(0.0, x)),
    stays("drop_neutral_operand", "3", lambda x: t.Add(x, 0.0, RELU)),
    stays("drop_neutral_operand", "3", lambda x: t.Mul(x, np.ones((1, 3), "f4"))),
    fires("cancel_involution", "3", lambda x: t.Abs(t.Neg(t.Neg(x))), "abs"),
    stays("cancel_involution", "3", lambda x: t.Neg(t.Abs(x))),
    fires("absorb_negation", "3 3", lambda x, y: t.Add(t.Neg(x), y), "sub"),
    stays("absorb_negation", "3 3", lambda x, y: t.Sub(t.Neg(x), y)),
    fires("expand_power", "3", lambda x: t.Pow(t.Pow(t.Pow(x, 2.0), 0.5), -0.5), "mul sqrt rsqrt"),
    stays("expand_power", "3", lambda x: t.Pow(x, [[2.0]])),
    fires("recognize_rsqrt", "3", lambda x: t.Div(1.0, t.Sqrt(t.Abs(x))), "abs rsqrt"),
    stays("recognize_rsqrt", "3", lambda x: t.Div(2.0, t.Sqrt(t.Abs(x)))),
    fires("divide_directly", "3 3", lambda x, y: t.Mul(t.Div(1.0, y), x), "div"),
    stays("divide_directly", "3xi32 3xi32", lambda x, y: t.Mul(t.Div(1, y), x)),
    fires(
        "recognize_squared_difference",
        "2x3 3",
        lambda x, y: t.Pow(t.Sub(x, y), 2.0),
        "squared_difference",
    ),
    stays("recognize_squared_difference", "3 3", lambda x, y: t.Square(t.Sub(x, y, RELU))),
    fires("simplify_select", "3 3", lambda x, y: t.SelectV2(False, x, t.Abs(y)), "abs"),
    fires("simplify_select", "3xi1 3 3", lambda c, x, y: t.Select(t.LogicalNot(c), x, y), "select"),
    stays("simplify_select", "3 2x3", lambda x, y: t.SelectV2(True, x, y)),
    fires("drop_cast", "3xi32", through(I64, I32), "abs"),
    stays("drop_cast", "3", through(F16, F32)),
    stays("drop_cast", "3", through(I32, F32)),
)
