from support.rules import family_test, fires, size, stays, t, w
from tensorkiln.transforms.optimize import matmul

FC, BMM = "fully_connected", "batch_matmul"


def swapped(x):
    return t.Transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def merged_batches(x, y):
    product = t.BatchMatMul(t.Reshape(x, [6, 4, 5]), t.Reshape(y, [6, 5, 2]))
    return t.Reshape(product, [2, 3, 4, 2])


def tensordot(x):
    rows = t.Reshape(x, t.Pack([t.Mul(size(x, 0), size(x, 1)), 4]))
    product = t.Reshape(t.BatchMatMul(rows, w(4, 2)), t.Pack([size(x, 0), size(x, 1), 2]))
    return t.Relu(t.Add(product, w(2)))


def dense_between(before, after):
    return lambda x: t.Reshape(t.FullyConnected(t.Reshape(x, before), w(2, before[-1])), after)


def flattened(perm):
    return lambda x: t.FullyConnected(t.Reshape(t.Transpose(x, perm), [-1, 24]), w(5, 24))


def regrouped(y, shape):
    return t.Reshape(t.Transpose(t.Reshape(y, [6, 6, 5]), [0, 2, 1]), shape)


def repeated(y, single, several):
    return t.Reshape(t.BroadcastTo(t.Reshape(y, single), several), [1, 6, 7, 5])


test_rules = family_test(
    matmul,
    fires(
        "share_repeated_heads",
        "1x6x4x5 1x2x7x5",
        lambda x, y: t.BatchMatMul(x, repeated(y, [1, 2, 1, 7, 5], [1, 2, 3, 7, 5]), adj_y=True),
        "reshape batch_matmul reshape",
    ),
    stays(
        "share_repeated_heads",
        "1x6x4x5 1x2x7x5",
        lambda x, y: t.BatchMatMul(x, repeated(y, [1, 1, 2, 7, 5], [1, 3, 2, 7, 5]), adj_y=True),
    ),
    fires(
        "transpose_whole_batch",
        "2x3x4x5 2x3x6x5",
        lambda x, y: t.BatchMatMul(x, regrouped(y, [2, 3, 5, 6])),
        "batch_matmul",
    ),
    stays("transpose_whole_batch", "2x3x6x5", lambda y: regrouped(y, [2, 3, 6, 5])),
    fires(
        "scale_one_operand",
        "2x3 3x4",
        lambda x, y: t.BatchMatMul(t.Mul(x, 0.5), t.Mul(y, 3.0)),
        "mul batch_matmul",
    ),
    stays(
        "scale_one_operand", "2x3 3x4", lambda x, y: t.BatchMatMul(t.Mul(x, 0.5), t.Mul(y, w(4)))
    ),
    fires("multiply_by_weights", "?x3x4", lambda x: t.BatchMatMul(x, w(1, 4, 2)), FC),
    fires("multiply_by_weights", "3x4", lambda x: t.BatchMatMul(x, w(2, 4), adj_y=True), FC),
    stays("multiply_by_weights", "3x4", lambda x: t.BatchMatMul(x, w(1, 4, 2))),
    stays("multiply_by_weights", "2x3x4", lambda x: t.BatchMatMul(x, w(2, 4, 2))),
    fires(
        "absorb_transposed_operand",
        "2x4x3 2x5x4",
        lambda x, y: t.BatchMatMul(swapped(x), swapped(y)),
        BMM,
    ),
    stays(
        "absorb_transposed_operand", "3x3x3", lambda x: t.BatchMatMul(x, t.Transpose(x, [1, 0, 2]))
    ),
    fires("absorb_transposed_result", "2x3x4 4x5", lambda x, y: swapped(t.BatchMatMul(x, y)), BMM),
    stays("absorb_transposed_result", "3x3", lambda x: (y := t.BatchMatMul(x, x), swapped(y))),
    fires("absorb_transposed_filter", "3x4 4x5", lambda x, y: t.FullyConnected(x, swapped(y)), BMM),
    stays(
        "absorb_transposed_filter", "3x4 4x5", lambda x, y: t.FullyConnected(x, swapped(y), w(5))
    ),
    fires("keep_batch_axes", "2x3x4x5 2x3x5x2", merged_batches, BMM),
    stays("keep_batch_axes", "2x3x4x5 3x2x5x2", merged_batches),
    fires(
        "read_rows_directly",
        "?x1x1x4",
        lambda x: t.FullyConnected(t.Reshape(x, [-1, 4]), w(2, 4)),
        FC,
    ),
    stays(
        "read_rows_directly", "?x2x2", lambda x: t.FullyConnected(t.Reshape(x, [-1, 4]), w(2, 4))
    ),
    fires("keep_leading_axes", "?x?x4", tensordot, FC),
    fires("keep_leading_axes", "2x3x2x2", dense_between([6, 4], [2, 3, 2]), f"reshape {FC}"),
    stays("keep_leading_axes", "2x3x4", dense_between([6, 4], [2, 2, 3])),
    fires("reorder_weights", "?x2x3x4", flattened([0, 3, 1, 2]), f"reshape {FC}"),
    stays("reorder_weights", "2x2x3x4", flattened([1, 0, 3, 2])),
)
