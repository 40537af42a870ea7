import numpy as np

from support.rules import family_test, fires, size, stays, t, w
from tensorkiln.transforms.optimize import dynamic_shapes


def flatten(x):
    return t.Reshape(t.Conv2D(x, w(2, 3, 3, 1)), t.Pack([size(x, 0), -1]))


def with_sizes_of(x, y):
    return t.Reshape(x, t.Pack([size(y, 0), size(y, 1), 1]))


def rows_up_to(x, y):
    return t.StridedSlice(x, [0, 1], t.Pack([size(y, 0), 3]), [1, 1])


def transposed_size(x):
    return size(t.Transpose(t.Abs(x), [1, 0]), 1)


def expanded_size(x, y):
    """The size that ONNX's Expand gives `y`, when it asks for the first size of `x`."""
    return t.SelectV2(t.Equal(size(x, 0), 1), size(y, 0), size(x, 0))


test_rules = family_test(
    dynamic_shapes,
    fires("read_size_before_transpose", "?x?", transposed_size, "shape strided_slice"),
    stays("read_size_before_transpose", "?x?", lambda x: t.ShapeOf(t.Transpose(x, [1, 0]))),
    fires(
        "pick_broadcast_size",
        "?x?",
        lambda x: expanded_size(x, t.StridedSlice(w(9), [0], t.Pack([size(x, 0)]), [1])),
        "shape strided_slice",
    ),
    stays("pick_broadcast_size", "?x? ?", expanded_size),
    fires("make_shape_constant", "?x5x5x1", flatten, "conv_2d reshape"),
    stays("make_shape_constant", "?x?x2", lambda x: t.Reshape(x, t.Pack([size(x, 0), -1]))),
    fires("name_the_unit_axes", "?x?", lambda x: with_sizes_of(t.Abs(x), x), "abs expand_dims"),
    fires(
        "name_the_unit_axes", "?x1x?", lambda x: t.Reshape(x, t.Pack([size(x, 0), -1])), "squeeze"
    ),
    stays("name_the_unit_axes", "?x?", lambda x: with_sizes_of(x, t.Transpose(x, [1, 0]))),
    fires(
        "rebuild_shape",
        "?x?x4",
        lambda x: t.Reshape(
            t.Abs(x), t.Concatenation([t.Slice(t.ShapeOf(x), [0], [2]), [2, 2]], 0)
        ),
        "abs shape strided_slice strided_slice pack reshape",
    ),
    stays(
        "rebuild_shape",
        "?x? 2xi32",
        lambda x, shape: t.Reshape(x, t.Abs(shape)),
        inputs=[w(2, 3), np.int32([3, 2])],
    ),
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
