from support.rules import family_test, fires, stays, t
from tensorkiln.transforms.optimize import no_ops

SLICE = "reshape_whole_strided_slice"

test_rules = family_test(
    no_ops,
    fires(
        "take_parts_back",
        "2x3 2x3",
        lambda x, y: t.Add(*t.Unpack(t.Pack([x, y], 2), num=2, axis=-1)),
        "add",
    ),
    fires(
        "take_parts_back",
        "2x3 2x3",
        lambda x, y: t.Sub(*t.Split(1, t.Concatenation([x, y], 1), 2)),
        "sub",
    ),
    stays("take_parts_back", "2x1 2x3", lambda x, y: t.Split(1, t.Concatenation([x, y], 1), 2)),
    stays("take_parts_back", "2x2 2x2", lambda x, y: t.Unpack(t.Pack([x, y], 2), num=2, axis=0)),
    fires("drop_empty_padding", "?", lambda x: t.Abs(t.Pad(x, [[0, 0]])), "abs"),
    stays("drop_empty_padding", "3", lambda x: t.Pad(x, [[0, 1]])),
    fires("drop_single_copy", "?x2", lambda x: t.Softmax(t.Tile(x, [1, 1])), "softmax"),
    fires(
        "drop_single_copy", "?x2", lambda x: t.Softmax(t.BroadcastTo(x, t.ShapeOf(x))), "softmax"
    ),
    stays("drop_single_copy", "?x2", lambda x: t.Tile(x, [2, 1])),
    fires("drop_whole_slice", "?x2", lambda x: t.Abs(t.Slice(x, [0, 0], [-1, 2])), "abs"),
    stays("drop_whole_slice", "?x2", lambda x: t.Slice(x, [1, 0], [-1, 2])),
    fires(
        SLICE,
        "?x1x2",
        lambda x: t.StridedSlice(x, [0, 0], [0, 1], [1, 1], end_mask=1, shrink_axis_mask=2),
        "reshape",
    ),
    stays(SLICE, "3", lambda x: t.StridedSlice(x, [0], [0], [-1], begin_mask=1, end_mask=1)),
    stays(SLICE, "?", lambda x: t.StridedSlice(x, [0], [2], [1])),
    fires("drop_gather_in_order", "?x4", lambda x: t.Gather(x, [[0, 1], [2, 3]], 1), "reshape"),
    stays("drop_gather_in_order", "2", lambda x: t.Gather(x, [1, 0])),
    fires("reshape_reduction_of_one", "?x1x2", lambda x: t.Mean(x, [1]), "reshape"),
    stays("reshape_reduction_of_one", "?x1x2", lambda x: t.Mean(x, [0, 1])),
    fires("drop_single_part", "1x2", lambda x: t.Unpack(x, 1), "reshape"),
    stays("drop_single_part", "2x2", lambda x: t.Unpack(x, 2)),
    fires(
        "drop_needless_concat",
        "2x2 0x2",
        lambda x, y: t.Pack([t.Concatenation([x, y], 0)]),
        "reshape",
    ),
    stays("drop_needless_concat", "2x2 ?x2", lambda x, y: t.Concatenation([x, y], 0)),
    fires("concat_of_split", "?x4", lambda x: t.Abs(t.Concatenation(t.Split(1, x, 2), -1)), "abs"),
    fires("concat_of_split", "2x3x4", lambda x: t.Concatenation(t.Unpack(x, 3, 1), 1), "reshape"),
    stays("concat_of_split", "2x3x4", lambda x: t.Concatenation(t.Unpack(x, 3, 1), 0)),
    stays("concat_of_split", "2x4", lambda x: t.Concatenation(t.Split(1, x, 2)[::-1], 1)),
)
