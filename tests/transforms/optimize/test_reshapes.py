from support.rules import family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import reshapes

BEFORE = "compute_before_reshape"


def on_rows(function):
    return lambda *xs: t.Reshape(function(*(t.Reshape(x, [-1, 6]) for x in xs)), [-1, 2, 3])


test_rules = family_test(
    reshapes,
    fires("merge_reshapes", "?x6", lambda x: t.Reshape(t.Reshape(x, [-1]), [-1, 3]), "reshape"),
    fires("merge_reshapes", "?x?", lambda x: t.Abs(t.Squeeze(t.ExpandDims(x, 1), (1,))), "abs"),
    stays("merge_reshapes", "?x? ?x?", lambda x, y: t.Reshape(x, t.ShapeOf(y))),
    fires("spell_as_reshape", "?x1x2", lambda x: t.Squeeze(x, (1,)), "reshape"),
    stays("spell_as_reshape", "?x1x?", lambda x: t.Squeeze(x, (1,))),
    fires(
        "keep_reduced_axes",
        "?x3x3x2",
        lambda x: t.Reshape(t.Mean(x, [1, 2]), [-1, 1, 1, 2]),
        "mean",
    ),
    stays("keep_reduced_axes", "3x3", lambda x: t.Reshape(t.Mean(x, [1]), [1, 3])),
    fires(BEFORE, "?x2x3", on_rows(lambda x: t.Tanh(t.Add(x, 1.0))), "add tanh"),
    fires(BEFORE, "2x2x3 2x2x3", on_rows(t.Mul), "mul"),
    stays(BEFORE, "2x2x3", on_rows(lambda x: t.Add(x, w(6)))),
    stays(BEFORE, "2x2x3 2x3x2", on_rows(t.Mul)),
    stays(BEFORE, "6 6", lambda x, y: t.Add(t.Reshape(x, [6, 1]), t.Reshape(y, [1, 6]))),
)
