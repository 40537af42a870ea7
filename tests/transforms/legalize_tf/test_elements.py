"""Each op on each element type that TensorFlow has it for: converted exactly, or refused."""

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, refusal, sample

ops = tf.raw_ops

NARROW = "int8 uint8 int16 uint16"
INTEGERS = f"{NARROW} int32 uint32 int64"
NUMBERS = f"float32 {INTEGERS}"
SIGNED = "float32 int8 int16 int32 int64"
STORED = f"{NUMBERS} bool float16 bfloat16 float64 complex64"
HALF = {"float16": 4e-3, "bfloat16": 4e-2}


def nonzero(x):
    return np.where(x == 0, 3, x).astype(x.dtype)


def check_as(dtype, function, *inputs, **options):
    tolerance = HALF.get(dtype, 1e-5)
    check(function, *inputs, rtol=tolerance, atol=tolerance, **options)


def each_type(table):
    cases = [(name, dtype) for name, row in table.items() for dtype in row[-1].split()]
    return pytest.mark.parametrize(("name", "dtype"), cases)


UNARY = {
    **dict.fromkeys(("Abs", "Neg", "Sign"), (f"{SIGNED} float16",)),
    **dict.fromkeys(("Relu", "Relu6"), (f"{NUMBERS} float16",)),
    **dict.fromkeys(("Floor", "Ceil", "Sin", "Cos", "Exp", "Tanh"), ("float32 float16",)),
    **dict.fromkeys(("Sigmoid", "Elu", "Softmax", "LogSoftmax"), ("float32 bfloat16",)),
    **dict.fromkeys(("Real", "Imag", "ComplexAbs"), ("complex64",)),
    "LeakyRelu": ("float32",),
    "Round": ("float32 int32 int64",),
    "Square": (NUMBERS,),
    "LogicalNot": ("bool",),
}


@each_type(UNARY)
def test_unary(name, dtype):
    first = next(iter(getattr(ops, name).__signature__.parameters))
    check_as(dtype, lambda x: getattr(ops, name)(**{first: x}), sample(3, 7, dtype=dtype))


@pytest.mark.parametrize("function", [tf.sqrt, tf.math.rsqrt, tf.math.log])
def test_unary_of_positive_numbers(function):
    check(function, np.float32([1e-30, 1e-3, 0.5, 1, 7, 1e30]), atol=0)


def test_round_takes_halves_to_even():
    check(tf.round, np.arange(-4, 4, 0.5, np.float32))


BINARY = {
    **dict.fromkeys(("AddV2", "Sub", "Maximum", "Minimum"), (f"{NUMBERS} float16",)),
    **dict.fromkeys(("Less", "LessEqual", "Greater", "GreaterEqual"), (NUMBERS,)),
    **dict.fromkeys(("Equal", "NotEqual"), (f"{NUMBERS} bool",)),
    **dict.fromkeys(("Div", "FloorDiv", "FloorMod"), (NUMBERS,)),
    **dict.fromkeys(("LogicalAnd", "LogicalOr"), ("bool",)),
    **dict.fromkeys(("SigmoidGrad", "TanhGrad", "SqrtGrad", "RsqrtGrad", "ReluGrad"), ("float32",)),
    **dict.fromkeys(("BitwiseXor", "RightShift"), (f"{NARROW} int32 uint32",)),
    "Add": ("float32 int32",),
    "Mul": (f"{NUMBERS} complex64",),
    "RealDiv": ("float32 bfloat16",),
    "SquaredDifference": ("float32 int32 int64",),
    "Atan2": ("float32 float64",),
}


@each_type(BINARY)
def test_binary(name, dtype):
    op = getattr(ops, name)
    first, second, *_ = op.__signature__.parameters
    shapes = [(3, 4, 5)] * 2 if name.endswith("Grad") else [(3, 1, 5), (4, 5)]
    x, y = (sample(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes))
    y = y if dtype == "bool" else nonzero(y)
    x = nonzero(x) if name.endswith("Grad") else x
    check_as(dtype, lambda x, y: op(**{first: x, second: y}), x, y)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int32"])
def test_pow(dtype):
    check(tf.pow, abs(sample(4, 5, dtype=dtype)), abs(sample(5, dtype=dtype)))


@pytest.mark.parametrize("dtype", NARROW.split())
def test_narrow_integers_wrap(dtype):
    x = np.array([np.iinfo(dtype).min, 100, np.iinfo(dtype).max], dtype)
    check(lambda x: [x + x, x * x, x - x[::-1], tf.reduce_sum(x), tf.cumsum(x)], x)


def test_long_division_is_exact():
    random = np.random.default_rng(0)
    x, y = (random.integers(-(2**62), 2**62, 500) >> random.integers(0, 62, 500) for _ in range(2))
    check(lambda x, y: [x // y, ops.Div(x=x, y=y)], x, nonzero(y))


@pytest.mark.parametrize("shapes", [None, "dynamic"])
def test_a_product_with_zero_keeps_its_shape(shapes):
    def function(x, y):
        return [tf.maximum(tf.tanh(x) * 0 + 1, y), y * np.zeros((2, 1, 3), np.float32)]

    check(function, sample(6, 4), sample(6, 1), shapes=shapes)


def test_floor_division_rounds_the_quotient_first():
    check(lambda x, y: x // y, np.float32([1, 6, -1]), np.float32([0.1, 0.3, 0.1]))


ON_A_BLOCK = {
    "sum": (lambda x: tf.reduce_sum(x, [0, -1]), f"{NUMBERS} float16"),
    "mean": (lambda x: tf.reduce_mean(x, 1, keepdims=True), f"{NUMBERS} float16"),
    "prod": (lambda x: tf.reduce_prod(x, 0), NUMBERS),
    "max": (lambda x: tf.reduce_max(x, 2), NUMBERS),
    "min": (lambda x: tf.reduce_min(x), NUMBERS),
    "all": (lambda x: tf.reduce_all(x, 0), "bool"),
    "any": (lambda x: tf.reduce_any(x, 0), "bool"),
    "cumsum": (lambda x: tf.cumsum(x, 1), NUMBERS),
    "arg_max": (lambda x: tf.argmax(x, 1), f"{NUMBERS} bool"),
    "arg_min": (lambda x: tf.argmin(x, -1, tf.int32), NUMBERS),
    "top_k": (lambda x: tuple(tf.math.top_k(x, 2)), NUMBERS),
    "add_n": (lambda x: tf.add_n([x, x[::-1], x]), NUMBERS),
    "matmul": (lambda x: tf.matmul(x, x, adjoint_b=True), "float32 float16 int32 int64"),
    "reshape": (lambda x: tf.squeeze(tf.reshape(x, [6, 1, -1])[..., None], 1), STORED),
    "transpose": (lambda x: tf.transpose(x, [2, 0, 1]), STORED),
    "reverse": (lambda x: tf.reverse(x, [0, -1]), STORED),
    "tile": (lambda x: tf.tile(x, [2, 1, 2]), STORED.replace("uint16", "")),
    "broadcast": (lambda x: tf.broadcast_to(x, [2, 2, 3, 4]), STORED),
    "pad": (lambda x: tf.pad(x, [[0, 1], [2, 0], [1, 1]]), STORED),
    "pad_with": (lambda x: tf.pad(x, [[0, 1]] * 3, constant_values=x[0, 0, 0]), STORED),
    "mirror": (lambda x: tf.pad(x, [[1, 0], [2, 1], [0, 3]], "REFLECT"), STORED),
    "pack": (lambda x: tf.stack([x, x[::-1]], -2), STORED),
    "unpack": (lambda x: tf.unstack(x, axis=-2), STORED),
    "concat": (lambda x: tf.concat([x, x[:, :1]], -2), STORED),
    "split": (lambda x: tf.split(x, 2, -1), STORED),
    "split_v": (lambda x: tf.split(x, [1, -1], 1), STORED),
    "slice": (lambda x: tf.slice(x, [1, 0, 1], [1, -1, 2]), STORED),
    "strided_slice": (lambda x: x[-1, ::-2, 1:], STORED),
    "gather": (lambda x: tf.gather(x, [[2, 0]], axis=1), STORED),
    "gather_nd": (lambda x: tf.gather_nd(x, [[1, 2], [0, 0]]), STORED),
    "select": (lambda x: tf.where([True, False, True, True], x, x[:1]), STORED),
    "select_rows": (lambda x: tf.compat.v1.where([True, False], x, x[::-1]), STORED),
    "fill": (lambda x: tf.fill([2, 2], x[0, 1, 2]), STORED),
    "zeros_like": (lambda x: ops.ZerosLike(x=x), STORED),
    "one_hot": (lambda x: tf.one_hot([0, 2, 5], 3, x[0, 0, 0], x[0, 0, 1]), STORED),
    "where": (tf.where, "float32 bool int8 uint8 int16 int32 int64"),
    "space_to_depth": (lambda x: tf.nn.space_to_depth(tf.reshape(x, [1, 2, 4, 3]), 2), STORED),
    "depth_to_space": (lambda x: tf.nn.depth_to_space(x[None], 2), STORED),
    "space_to_batch": (lambda x: tf.space_to_batch(x, [2], [[1, 0]]), f"{NUMBERS} float64"),
    "batch_to_space": (lambda x: tf.batch_to_space(x, [2], [[1, 0]]), f"{NUMBERS} float64"),
    "nearest": (lambda x: tf.image.resize(x, [3, 5], "nearest"), f"float32 {NARROW} int32"),
    "bilinear": (lambda x: tf.image.resize(x, [3, 5]), "float32 float16 uint8 int32"),
    "max_pool": (lambda x: tf.nn.max_pool2d(x[None], 2, 1, "SAME"), f"float32 {NARROW}"),
    "reverse_sequence": (lambda x: tf.reverse_sequence(x, [3, 2], 1), STORED),
    "unique": (lambda x: tuple(tf.unique(tf.reshape(x, [-1]))), f"{NUMBERS} bool"),
    "scatter": (lambda x: tf.scatter_nd([[3], [3]], x, [4, 3, 4]), NUMBERS),
    "to_dense": (lambda x: tf.compat.v1.sparse_to_dense([0, 2, 3], [5], x[0, :, 0]), NUMBERS),
    "segment_sum": (lambda x: tf.math.segment_sum(x, [1, 3]), f"float32 {NARROW} int32"),
    "segment_max": (lambda x: tf.math.unsorted_segment_max(x, [2, 2], 3), f"{NARROW} int32"),
    "diag": (tf.linalg.diag, STORED),
    "set_diag": (lambda x: tf.linalg.set_diag(x, x[::-1, :, 0]), STORED),
    "bucketize": (lambda x: ops.Bucketize(input=x, boundaries=[-1, 0, 2]), "float32 float64 int64"),
    "size": (lambda x: [tf.size(x), tf.shape(x), ops.Rank(input=x)], "float32 bool float64"),
}


@each_type(ON_A_BLOCK)
def test_op_on_a_block(name, dtype):
    shapes = [[None, 3, 4]] if name in ("zeros_like", "size") else None
    check_as(dtype, ON_A_BLOCK[name][0], sample(2, 3, 4, dtype=dtype), shapes=shapes)


@pytest.mark.parametrize("source", STORED.split())
def test_cast(source):
    x = sample(9, dtype=source)
    x = x if source == "bool" else (abs(x) * 3).astype(x.dtype)
    targets = [
        t for t in STORED.split() if "complex64" not in (source, t) or "float32" in (source, t)
    ]
    check(lambda x: [ops.Cast(x=x, DstT=target) for target in targets], x)


@pytest.mark.parametrize(
    ("source", "target"), [("float32", "int32"), ("float32", "uint8"), ("uint8", "int32")]
)
def test_bitcast(source, target):
    check(lambda x: tf.bitcast(x, target), sample(3, 4, dtype=source))


def test_strings_are_moved_and_compared():
    words = np.array([[b"a", b"bc"], [b"", b"a"]], object)
    check(lambda x: [tf.gather(x[0], [1]), x[:, 0], tf.tile(x, [2, 1]), x == "a"], words)


def test_long_index_operands():
    def function(x, n):
        one = tf.constant(1, tf.int64)
        return [
            tf.reshape(x, tf.stack([n, -one])),
            tf.tile(x, tf.stack([n, one])),
            tf.pad(x, tf.stack([[n, one], [one, n]])),
            tf.transpose(x, np.int64([1, 0])),
            tf.reduce_sum(x, one),
            tf.gather(x, n, axis=one),
            tf.strided_slice(x, [one, one], np.int64([2**63 - 1] * 2), [one, n]),
            tf.strided_slice(x, [one, one], [tf.constant(2**63 - 1, tf.int64), n]),
            tf.fill(tf.stack([n, n]), 1.5),
            tf.range(n),
            tf.argmax(x, one, tf.int16),
            tf.math.top_k(x, 2, index_type=tf.int64).indices,
            tf.one_hot(tf.cast(n, tf.uint8), 4),
        ]

    check(function, sample(3, 4), np.int64(2))


@pytest.mark.parametrize(
    ("function", "dtype", "reason"),
    [
        (lambda x: tf.cast(tf.cast(x, tf.float64) / 0.3, tf.int32), "int32", "tf.RealDiv"),
        (lambda x: tf.cast(x, tf.float32), "uint64", "on uint64"),
        (lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"), "int32", "on int32"),
    ],
)
def test_what_cannot_be_exact_is_refused(function, dtype, reason):
    assert reason in refusal(function, sample(2, 2, 2, 2, dtype=dtype))


@pytest.mark.parametrize("op", [ops.SqrtGrad, ops.RsqrtGrad])
def test_a_root_passes_on_no_gradient_where_it_gets_none(op):
    check(lambda y, dy: op(y=y, dy=dy), np.float32([0, 2, 4]), np.float32([0, 0, 3]))


@pytest.mark.parametrize("exponent", [0, 1, 2, 13, [0, 3, 39], [[2], [2]], 70])
def test_int64_powers_are_exact(exponent):
    check(lambda x: x ** tf.constant(exponent, tf.int64), np.int64([-7, 0, 3]))


@pytest.mark.parametrize("shapes", [None, "dynamic"])
def test_int64_powers_with_a_computed_exponent(shapes):
    x, n = np.int64([-7, -1, 0, 2, 3]), np.int64([[0], [1], [22], [39], [2**40 + 1]])
    check(lambda x, n: [x**n, 2**n], x, n, shapes=shapes)
