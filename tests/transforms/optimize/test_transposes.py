from support.rules import family_test, fires, stays, t
from tensorkiln.transforms.optimize import transposes

SQUEEZE, EXPAND = "transpose_after_squeeze", "transpose_before_expand_dims"
ACROSS = "merge_transposes_across_reshape"


def across(first, shape, second):
    return lambda x: t.Transpose(t.Reshape(t.Transpose(x, first), shape), second)


test_rules = family_test(
    transposes,
    fires(
        "merge_transposes_by_factoring",
        "1x4x4x3",
        lambda x: t.Transpose(t.Reshape(t.Transpose(x, [0, 3, 1, 2]), [6, 2, 2, 2]), [0, 2, 1, 3]),
        "reshape transpose reshape",
    ),
    stays(
        "merge_transposes_by_factoring",
        "2x3",
        lambda x: t.Transpose(t.Reshape(t.Transpose(x, [1, 0]), [2, 3]), [1, 0]),
    ),
    fires(
        "merge_transposes",
        "2x3x4",
        lambda x: t.Transpose(t.Transpose(x, [1, 2, 0]), [0, 2, 1]),
        "transpose",
    ),
    stays(
        "merge_transposes", "2x3", lambda x: t.Transpose(t.Softmax(t.Transpose(x, [1, 0])), [1, 0])
    ),
    fires(ACROSS, "?x2x3x4", across([0, 3, 1, 2], [-1, 4, 6], [0, 2, 1]), "reshape"),
    fires(ACROSS, "?x6x4", across([0, 2, 1], [-1, 4, 2, 3], [0, 2, 3, 1]), "reshape"),
    fires(ACROSS, "2x3x4", across([2, 0, 1], [2, 2, 6, 1], [1, 3, 2, 0]), "reshape transpose"),
    stays(ACROSS, "2x3x4", across([2, 0, 1], [8, 3], [1, 0])),
    fires(
        SQUEEZE,
        "?x1x3x4",
        lambda x: t.Transpose(t.Squeeze(t.Transpose(x, [0, 3, 1, 2]), (2,)), [0, 2, 1]),
        "reshape",
    ),
    stays(SQUEEZE, "2x3x4", lambda x: t.Reshape(t.Transpose(x, [2, 0, 1]), [8, 3])),
    fires(
        EXPAND,
        "?x3x4",
        lambda x: t.Transpose(t.ExpandDims(x, 2), [0, 2, 3, 1]),
        "transpose reshape",
    ),
    stays(EXPAND, "6x4", lambda x: t.Transpose(t.Reshape(x, [2, 3, 4]), [2, 0, 1])),
    fires(
        "reshape_trivial_transpose", "?x1x1x4", lambda x: t.Transpose(x, [0, 3, 1, 2]), "reshape"
    ),
    stays("reshape_trivial_transpose", "?x4", lambda x: t.Transpose(x, [1, 0])),
)
