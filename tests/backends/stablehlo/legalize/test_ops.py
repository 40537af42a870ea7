"""Each family of ops, with fixed and with dynamic shapes, on XLA against TensorFlow."""

from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import sample
from support.stablehlo_export import check, refusal

IMAGE, MATRIX, CUBE = sample(2, 6, 8, 4), sample(4, 6), sample(3, 4, 5)
INTEGERS = sample(4, 6, dtype="int32")
DIVISORS = np.array([3, -3, 2, -2, 5, -7], np.int32)
IDS = np.array([2, 0, 2, 1], np.int32)


def weights(*shape):
    return sample(*shape, seed=1) / 4


def transposed(x, stride, padding):
    n, h, w, _ = tf.unstack(tf.shape(x))
    extra = 3 - stride if padding == "VALID" else 0
    sizes = [n, h * stride + extra, w * stride + extra, 5]
    return tf.nn.conv2d_transpose(x, weights(3, 3, 5, 4), sizes, stride, padding)


def resized(x, method, **options):
    return getattr(tf.raw_ops, method)(images=x, size=[9, 5], **options)


CASES = {
    "arithmetic": (
        lambda x, y: [x + y, x - y, x * y, x / y, tf.maximum(x, y), tf.atan2(x, y), tf.abs(x) ** y],
        sample(4, 1, 6),
        sample(3, 1),
    ),
    "comparisons": (
        lambda x, y: [x < y, x >= y, tf.equal(x, y) | ~(x > y), tf.where(x <= y, x, y)],
        INTEGERS,
        DIVISORS,
    ),
    "floor division": (lambda x, y: [x // y, x % y, tf.truncatediv(x, y)], INTEGERS, DIVISORS),
    "floor division of floats": (lambda x, y: [x // y, x % y], MATRIX, sample(6)),
    "bits": (
        lambda x: [
            tf.bitwise.bitwise_xor(x, 5),
            tf.bitwise.right_shift(x, 2),
            tf.bitcast(x, "uint32"),
        ],
        INTEGERS,
    ),
    "unary": (
        lambda x: [f(x) for f in (tf.sign, tf.round, tf.floor, tf.exp, tf.sin, tf.square, tf.tanh)],
        MATRIX,
    ),
    "activations": (
        lambda x: [
            *(f(4 * x) for f in (tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.leaky_relu, tf.nn.silu)),
            *(tf.nn.gelu(x), tf.nn.gelu(x, True), x * tf.nn.relu6(x + 3) / 6),
            *(tf.clip_by_value(x, -1, 1), tf.clip_by_value(x, 0, 1), tf.nn.softplus(x)),
        ],
        MATRIX,
    ),
    "casts": (lambda x: [tf.cast(3 * x, kind) for kind in ("int32", "bool", "float64")], MATRIX),
    "float64": (lambda x: tf.exp(x) @ tf.transpose(x) - 1, MATRIX.astype("f8")),
    "normalizations": (
        lambda x: [tf.nn.softmax(x), tf.nn.log_softmax(x), tf.nn.l2_normalize(x, -1)],
        CUBE,
    ),
    "reductions": (
        lambda x: [
            *(f(x, [0, 2], True) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max)),
            *(tf.reduce_min(x, 1), tf.reduce_prod(x, -1), tf.reduce_any(x > 1, 0)),
        ],
        CUBE,
    ),
    "running sums": (
        lambda x: [tf.cumsum(x, 1, *flags) for flags in product([False, True], repeat=2)],
        CUBE,
    ),
    "ranking with ties": (
        lambda x: [tf.argmax(x, 1), tf.argmin(x, 0, "int32"), *tf.math.top_k(x, 3)],
        INTEGERS // 4,
    ),
    "ranking with NaN": (
        lambda x: [tf.argmax(x, 1), tf.argmin(x, 1)],
        np.float32([[1, np.nan, 3, -2], [np.nan, 0, 2, 1]]),
    ),
    "reshapes": (
        lambda x: [
            tf.reshape(x, [tf.shape(x)[0], -1]),
            tf.reshape(x, [-1, tf.reduce_prod(tf.shape(x)[1:])]),
            tf.reshape(x, tf.gather(tf.shape(x), [2, 0, 1])),
            tf.squeeze(tf.expand_dims(x, 1) + 1, 1),
            tf.transpose(x, [2, 0, 1]),
            tf.shape(x, "int64"),
        ],
        CUBE,
    ),
    "slices": (
        lambda x: [x[1], x[-1, ::2, None], x[..., ::-1], x[1:-1, -9:9, 3:0:-2], x[:, 3:1]],
        CUBE,
    ),
    "computed slices": (
        lambda x, i: [x[i], x[:, i - 3], tf.slice(x, [0, i, 1], [-1, 2, 3])],
        CUBE,
        np.int32(1),
    ),
    "joins": (
        lambda x: [
            *(tf.concat([x, 2 * x], 1), tf.stack([x, -x], -1), *tf.split(x, 2, 1)),
            *(*tf.split(x, [1, -1], 0), *tf.unstack(x, 4), tf.tile(x, [2, 3])),
        ],
        MATRIX,
    ),
    "pads": (
        lambda x: [
            *(tf.pad(x, [[1, 0], [2, 3]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
            tf.pad(x, [[0, tf.shape(x)[1]], [1, 0]], constant_values=2.5),
        ],
        MATRIX,
    ),
    "sources": (
        lambda x: [
            *(tf.fill(tf.shape(x), x[0, 0]), tf.zeros_like(x), tf.range(tf.shape(x)[1])),
            *(tf.range(tf.shape(x)[1], 0, -4), tf.broadcast_to(x, [2, *tf.unstack(tf.shape(x))])),
        ],
        MATRIX,
    ),
    "lookups": (
        lambda x, i: [
            *(
                tf.gather(x, i),
                tf.gather(x, [i, i], axis=1),
                tf.gather(x, i[:, None], batch_dims=1),
            ),
            *(tf.gather_nd(x, tf.stack([i, i + 1], 1)), tf.one_hot(i, 3, axis=0)),
            tf.reverse_sequence(x, i + 2, 1, 0),
        ],
        MATRIX,
        IDS,
    ),
    "scatters": (
        lambda x, i: [
            tf.scatter_nd(i[:, None], x, [5, 6]),
            *(tf.math.unsorted_segment_sum(x, i - 1, 3), tf.math.unsorted_segment_max(x, i, 4)),
            tf.raw_ops.SparseToDense(
                sparse_indices=i[1:3], output_shape=[4], sparse_values=x[0, :2], default_value=7.0
            ),
        ],
        MATRIX,
        IDS,
    ),
    "diagonals and buckets": (
        lambda x: [
            *(tf.linalg.diag(x), tf.linalg.set_diag(x, x[:, 0])),
            tf.raw_ops.Bucketize(input=x, boundaries=[-1.0, 0.0, 0.5]),
        ],
        MATRIX,
    ),
    "products": (
        lambda x, y: [
            x @ weights(5, 2),
            tf.matmul(x, y, transpose_b=True),
            tf.matmul(y[0, 0], x, transpose_b=True),
            tf.einsum("bij,bik->bjk", x, x),
        ],
        CUBE,
        sample(2, 1, 6, 5),
    ),
    "convolutions": (
        lambda x: [
            tf.nn.relu6(tf.nn.conv2d(x, weights(3, 2, 4, 5), 2, "SAME") + weights(5)),
            tf.nn.conv2d(x, weights(2, 2, 4, 3), 1, "VALID", dilations=2),
            tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
            tf.nn.conv3d(x[:, None], weights(2, 3, 3, 4, 2), [1, 1, 2, 1, 1], "SAME"),
        ],
        IMAGE,
    ),
    "transposed convolutions": (
        lambda x: [transposed(x, 2, "SAME"), transposed(x, 2, "VALID"), transposed(x, 1, "SAME")],
        IMAGE,
    ),
    "pools": (
        lambda x: [
            pool(x, 3, 2, padding)
            for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
            for padding in ("SAME", "VALID")
        ],
        IMAGE,
    ),
    "blocks": (
        lambda x: [
            *(tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2)),
            tf.space_to_batch(x, [2, 3], [[1, 1], [0, 1]]),
            tf.batch_to_space(x, [1, 2], [[0, 1], [2, 1]]),
        ],
        IMAGE,
    ),
    "resizes": (
        lambda x: [
            resized(x, method, **options)
            for method in ("ResizeBilinear", "ResizeNearestNeighbor")
            for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
        ],
        IMAGE,
    ),
    "complex numbers": (lambda x: tf.math.conj(tf.complex(x, 2 * x)) * 1j, MATRIX),
    "complex flags": (lambda x: tf.cast(tf.complex(tf.nn.relu(x), x), "bool"), MATRIX),
    "spectra": (lambda x: tf.abs(tf.signal.rfft2d(x, [4, 4])), CUBE),
}


@pytest.mark.parametrize("shapes", [None, "dynamic"], ids=["static", "dynamic"])
@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_ops(case, shapes):
    text = check(*case, shapes=shapes)
    assert shapes or "?" not in text


def test_response_normalization():
    check(lambda x: tf.nn.lrn(x, 1), IMAGE, shapes=[[None, None, None, 4]])


def test_either_dynamic_size_may_be_one():
    pairs = [(sample(*a), sample(*b)) for a, b in [((1, 3), (2, 1)), ((2, 3), (2, 3))]]
    check(lambda x, y: x * y + x, *pairs[0], shapes="dynamic", also=pairs[1:])


def test_sizes_of_one_origin_need_no_broadcast():
    text = check(lambda x: tf.tanh(x @ weights(6, 6)) * x, MATRIX, shapes=[[None, 6]])
    assert "broadcast" not in text


@pytest.mark.parametrize("shapes", [None, [[None, 6], []]], ids=["static", "dynamic"])
def test_loops_and_branches(shapes):
    def run(x, n):
        def step(i, y):
            y = tf.cond(i % 2 == 0, lambda: y @ weights(6, 6), lambda: y + x)
            return i + 1, tf.switch_case(i, [lambda: y, lambda: -y, lambda: tf.tanh(y)])

        return tf.while_loop(lambda i, _: i < n, step, [tf.constant(0), x])

    text = check(run, MATRIX, np.int32(4), shapes=shapes, also=[(MATRIX, np.int32(0))])
    assert "stablehlo.while" in text


def test_scan_over_a_dynamic_length():
    def run(x):
        return tf.scan(lambda h, row: tf.tanh(h @ weights(5, 5) + row), x, tf.zeros_like(x[0]))

    check(run, CUBE, shapes=[[None, None, 5]], also=[[sample(2, 1, 5)]])


def test_all_that_cannot_be_written_is_listed_at_once():
    def run(x):
        noise = tf.random.uniform([2], name="noise")
        return tf.where(x > 0, name="found"), tf.strings.as_string(x, name="spelled"), noise

    message = refusal(run, MATRIX)
    assert "'found': its shape depends on values" in message
    assert "tf.AsString at 'spelled'" in message
    assert "'noise/RandomUniform': StableHLO has no seeded generator" in message


def test_a_shape_that_is_read_from_an_input_is_refused():
    message = refusal(lambda x, n: tf.reshape(x, [n, -1], name="folded"), MATRIX, np.int32(2))
    assert "'folded': its shape depends on values" in message


def test_a_loop_that_grows_a_value_is_refused():
    def run(x):
        def step(i, y):
            return i + 1, tf.concat([y, x], 0)

        invariants = [tf.TensorShape([]), tf.TensorShape([None, 6])]
        return tf.while_loop(lambda i, _: i < 3, step, [0, x], invariants)[1]

    assert "changes its shape between iterations" in refusal(run, MATRIX)


def test_a_dynamic_size_that_an_op_needs_names_the_option():
    message = refusal(lambda x: tf.nn.lrn(x, 1), IMAGE, shapes="dynamic")
    assert "it needs a fixed size on axis -1" in message
    assert "--input" in message
