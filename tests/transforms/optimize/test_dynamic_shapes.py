from support.rules import family_test, fires, size, stays, t, w
from tensorkiln.transforms.optimize import dynamic_shapes


def flatten(x):
    return t.Reshape(t.Conv2D(x, w(2, 3, 3, 1)), t.Pack([size(x, 0), -1]))


def with_sizes_of(x, y):
    return t.Reshape(x, t.Pack([size(y, 0), size(y, 1), 1]))


def rows_up_to(x, y):
    return t.StridedSlice(x, [0, 1], t.Pack([size(y, 0), 3]), [1, 1])


test_rules = family_test(
    dynamic_shapes,
    fires("make_shape_constant", "?x5x5x1", flatten, "conv_2d reshape"),
    stays("make_shape_constant", "?x?x2", lambda x: t.Reshape(x, t.Pack([size(x, 0), -1]))),
    fires("name_the_unit_axes", "?x?", lambda x: with_sizes_of(t.Abs(x), x), "abs expand_dims"),
    fires(
        "name_the_unit_axes", "?x1x?", lambda x: t.Reshape(x, t.Pack([size(x, 0), -1])), "squeeze"
    ),
    stays("name_the_unit_axes", "?x?", lambda x: with_sizes_of(x, t.Transpose(x, [1, 0]))),
    fires(
        "read_earliest_shape", "?x?", lambda x: t.ShapeOf(t.Softmax(t.Add(x, t.Abs(x)))), "shape"
    ),
    stays("read_earliest_shape", "? ?", lambda x, y: t.ShapeOf(t.Add(x, y))),  # Either may be 1.
    fires(
        "read_earliest_size",
        "?x4",
        lambda x: size(t.Transpose(t.FullyConnected(x, w(2, 4)), [1, 0]), 1),
        "shape strided_slice",
    ),
    fires("slice_to_the_end", "?x4", lambda x: rows_up_to(t.Abs(x), x), "abs strided_slice"),
    stays("slice_to_the_end", "?x4 ?x4", rows_up_to),
    stays("read_earliest_size", "?x4", lambda x: size(t.Reshape(x, [-1, 2]), 0)),
    stays("read_earliest_size", "?x4", lambda x: size(t.Pad(x, [[1, 0], [0, 0]]), 0)),
)
