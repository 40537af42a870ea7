from support.rules import RELU, family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import arithmetic

MERGE = "merge_constant_arithmetic"

test_rules = family_test(
    arithmetic,
    fires(MERGE, "?x3", lambda x: t.Div(t.Mul(w(3), t.Neg(x)), 3.0), "mul"),
    fires(MERGE, "?x3", lambda x: t.Sub(t.Add(x, w(3)), 2.0, RELU), "add"),
    fires(MERGE, "?x3", lambda x: t.Sub(2.0, t.Add(x, w(3))), "sub"),
    fires(MERGE, "?x3", lambda x: t.Mul(t.Sub(t.Mul(x, 2.0), w(3)), w(3)), "mul add"),
    fires(MERGE, "?x3", lambda x: t.Add(t.Mul(t.Sub(x, 2.0), w(3)), w(3)), "mul add"),
    stays(MERGE, "3", lambda x: t.Mul(t.Add(x, 1.0), 2.0)),
    stays(MERGE, "3", lambda x: t.Mul(t.Mul(x, 2.0, RELU), -2.0)),
    stays(MERGE, "3", lambda x: t.Sub(t.Add(x, 1.5 * 2**23), 1.5 * 2**23)),  # This rounds x.
    stays(MERGE, "3", lambda x: t.Add(t.Sub(1.0, x), 1e-10)),
    stays(MERGE, "3", lambda x: t.Mul(t.Mul(x, 1e-30), 1e-30)),
    stays(MERGE, "3x3", lambda x: t.Mul(t.Mul(x, w(3, 1)), w(3))),
    stays(MERGE, "3xi32", lambda x: t.Mul(t.Div(x, 2), 2)),
    fires("multiply_by_reciprocal", "3", lambda x: t.Div(x, 49.0), "mul"),
    stays("multiply_by_reciprocal", "3", lambda x: t.Floor(t.Div(x, 49.0))),
    stays("multiply_by_reciprocal", "3", lambda x: t.Div(x, 0.0)),
)
