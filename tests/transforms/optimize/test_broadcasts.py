import numpy as np

from support.rules import family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import broadcasts

IMPLICIT, SELECT = "broadcast_implicitly", "select_with_broadcasting"


def ones_like(x):
    return t.Fill(t.ShapeOf(x), 1.0)


def weighted_mean(x):
    rows, weights = (t.Reshape(each, [-1, 2, 3]) for each in (x, ones_like(x)))
    total = t.Sum(weights, [2])
    return t.Div(t.Sum(t.Mul(rows, weights), [2]), t.SelectV2(t.Equal(total, 0.0), 1.0, total))


test_rules = family_test(
    broadcasts,
    fires(IMPLICIT, "2x3 3", lambda x, y: t.Sub(t.BroadcastTo(y, [2, 3]), x), "sub"),
    fires(IMPLICIT, "2x3 2x1", lambda x, y: t.Less(x, t.Tile(y, [1, 3])), "less"),
    fires(
        IMPLICIT,
        "2x1 3",
        lambda x, y: t.Mul(t.BroadcastTo(x, [2, 3]), t.BroadcastTo(y, [2, 3])),
        "mul",
    ),
    fires(IMPLICIT, "?x?", lambda x: t.Mul(t.Abs(x), t.Fill(t.ShapeOf(x), 2.0)), "abs mul"),
    fires(IMPLICIT, "?x?", lambda x: t.Add(t.ZerosLike(x), t.Abs(x)), "abs"),
    fires(
        IMPLICIT,
        "2x4",
        lambda x: t.Add(t.FullyConnected(x, w(3, 4)), np.tile(w(3), (2, 1))),
        "fully_connected",
    ),
    fires(IMPLICIT, "?x6", weighted_mean, "reshape mean"),
    stays(IMPLICIT, "?x6", lambda x: t.Div(t.Sum(x, [0]), t.Sum(ones_like(x), [0]))),
    stays(IMPLICIT, "2x4 2x2", lambda x, y: t.Add(x, t.Tile(y, [1, 2]))),
    stays(IMPLICIT, "? ?", lambda x, y: t.Add(x, t.ZerosLike(y))),
    stays(IMPLICIT, "3", lambda x: t.Add(x, np.ones((2, 1), "f4"))),
    stays(IMPLICIT, "2x3 3", lambda x, y: t.Atan2(x, t.BroadcastTo(y, [2, 3]))),
    fires(
        SELECT,
        "?x2xi1 ?x2",
        lambda c, x: t.Select(t.Less(x, 1.0), x, t.ZerosLike(x)),
        "less select_v2",
    ),
    stays(SELECT, "2xi1 2x2", lambda c, x: t.Select(c, x, t.ZerosLike(x))),
    fires(
        "compute_before_broadcast",
        "3",
        lambda x: t.Exp(t.BroadcastTo(x, [2, 3])),
        "exp broadcast_to",
    ),
    fires(
        "compute_before_broadcast",
        "?x?",
        lambda x: t.Exp(t.Fill(t.ShapeOf(x), 1.0)),
        "shape fill",
    ),
    fires(
        "compute_before_broadcast",
        "?x3 3xi1",
        lambda x, mask: t.SelectV2(t.LogicalAnd(t.Fill(t.ShapeOf(x), True), mask), x, -9.0),
        "select_v2",
    ),
    stays("compute_before_broadcast", "3", lambda x: (y := t.BroadcastTo(x, [2, 3]), t.Exp(y))),
)
