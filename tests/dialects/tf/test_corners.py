"""Shapes and values at the edges, against TensorFlow: empty tensors, NaN, strings and overflow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from support.oracle import assert_close, sample, traced
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import shapes_agree

ops = tf.raw_ops
X = sample(2, 4, 2)
WITH_NAN = np.float32([[np.nan, 1, 3], [2, np.nan, -1], [np.nan] * 3])
WORDS = np.array([b"a", b"", b"ends in zero\0"], object)
COMPLEX = np.complex64([2j, 1 - 1j, -3])


def assert_evaluates_alike(function, *inputs):
    """Whether the importer is told the sizes, the ranks alone, or nothing."""
    expected = [np.asarray(y) for y in tf.nest.flatten(function(*map(tf.constant, inputs)))]
    for shapes in (None, "dynamic", [None] * len(inputs)):
        evaluator = Evaluator(traced(function, *inputs, shapes=shapes))
        got = evaluator({f"x{place}": np.asarray(x) for place, x in enumerate(inputs)})
        inferred = next(iter(evaluator.signatures.values())).outputs
        for place, right in enumerate(expected):
            name = f"y{place}"
            assert shapes_agree(inferred[name].tensor.shape, right.shape)
            assert_close(got[name], right, name, 1e-5, 1e-5)


def gather_in_batches(x, batch_dims):
    indices = tf.cast(x[..., :1] > 0, tf.int32)
    return ops.GatherV2(params=x, indices=indices, axis=-1, batch_dims=batch_dims)


ON_ANY_BATCH = {
    "flatten": lambda x: tf.reshape(x, [tf.shape(x)[0], -1]),
    "gather": lambda x: [gather_in_batches(x, batch_dims) for batch_dims in (1, 2, -1)],
    "diagonal": lambda x: [tf.linalg.diag(x), tf.linalg.diag(x, k=1)],
    "set_diagonal": lambda x: tf.linalg.set_diag(x, x[:, 0]),
    "scans": lambda x: [f(x, 0, True, True) for f in (tf.cumsum, tf.math.cumprod)],
    "own_range": lambda x: ops.QuantizeAndDequantizeV2(
        input=x, input_min=0.0, input_max=0.0, signed_input=False
    ),
}


@pytest.mark.parametrize("name", ON_ANY_BATCH)
@pytest.mark.parametrize("batch", [0, 2])
def test_a_batch_may_be_empty(name, batch):
    assert_evaluates_alike(ON_ANY_BATCH[name], X[:batch])


@pytest.mark.parametrize("last", [-1, 4])
def test_a_dynamic_size_that_a_reshape_names_twice_cancels_once(last):
    def reshape(x):
        batch = tf.shape(x)[0]
        return tf.reshape(x, [batch, batch, last])

    source = traced(reshape, X, shapes=[[None, 4, 2]])
    (signature,) = Evaluator(source).signatures.values()
    assert shapes_agree(signature.outputs["y0"].shape, (2, 2, 4))


def test_nan_is_never_the_greatest_or_the_least():
    assert_evaluates_alike(lambda x: [tf.argmax(x, 1), tf.argmin(x, 1)], WITH_NAN)


def test_no_two_nans_are_equal():
    assert_evaluates_alike(lambda x: list(tf.unique_with_counts(x)), WITH_NAN.ravel())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.pad(x, [[1, 2]]),
        lambda x: tf.pad(x, [[1, 2]], constant_values="pad"),
        lambda x: ops.ZerosLike(x=x),
        lambda x: ops.Empty(shape=tf.shape(x), dtype=tf.string, init=True),
        lambda x: tf.scatter_nd([[3], [0], [2]], x, [5]),
        lambda x: tf.dynamic_stitch([[3, 0, 2]], [x]),
        lambda x: tf.TensorArray(tf.string, 5, element_shape=[]).scatter([3, 0, 2], x).stack(),
    ],
)
def test_the_zero_of_strings_is_the_empty_one(function):
    assert_evaluates_alike(function, WORDS)


def test_integers_keep_all_their_digits():
    assert_evaluates_alike(lambda x: tf.reduce_mean(x, 1), sample(3, 2, dtype="int64") - 2**60)
    assert_evaluates_alike(tf.range, *np.int32([-(2**31) + 5, 2**31 - 5, 2**30]))


def test_complex_numbers():
    assert_evaluates_alike(lambda z: tf.math.squared_difference(z, 2 * z), COMPLEX)
    assert_evaluates_alike(lambda z: ops.Cast(x=z, DstT=tf.bool), COMPLEX)
    assert_evaluates_alike(lambda z: ops.SqrtGrad(y=z, dy=z + 1), COMPLEX)


def test_no_gradient_stays_none_where_the_slope_is_infinite():
    assert_evaluates_alike(lambda x: ops.SqrtGrad(y=x, dy=x), np.float32([0, 2]))
    assert_evaluates_alike(lambda x: ops.RsqrtGrad(y=1 / x, dy=x), np.float32([0, 2]))


@pytest.mark.parametrize("mode", ["CONSTANT", "REFLECT"])
def test_a_scalar_can_be_padded(mode):
    assert_evaluates_alike(lambda x: tf.pad(x, np.zeros((0, 2), "i4"), mode), sample())


def test_padded_suppression_takes_a_limit_of_unknown_rank():
    def suppress(boxes, scores, limit):
        return list(
            ops.NonMaxSuppressionV4(
                boxes=boxes,
                scores=scores,
                max_output_size=limit,
                iou_threshold=0.5,
                score_threshold=0.0,
                pad_to_max_output_size=True,
            )
        )

    assert_evaluates_alike(suppress, sample(6, 4), sample(6), np.int32(5))


def test_an_index_out_of_range_is_named():
    indices = np.int32([[1, 3], [0, 4]])
    with pytest.raises(ModelError, match=r"the index 4 is outside \[0, 4\)"):
        Evaluator(traced(tf.gather_nd, X, indices))({"x0": X, "x1": indices})


@pytest.mark.parametrize("starts", [[0, 1, 0], [-3, 9, 1]])
def test_a_dynamic_slice_is_moved_until_it_fits(starts):
    @tf.function(jit_compile=True, autograph=False)
    def take(x, starts):
        return xla.dynamic_slice(x, starts, [1, 2, 2])

    assert_evaluates_alike(take, X, np.int32(starts))


def test_zeros_like_a_list_keeps_its_length():
    def length(x):
        items = ops.TensorListFromTensor(tensor=x, element_shape=-1)
        return ops.TensorListLength(input_handle=ops.ZerosLike(x=items))

    assert_evaluates_alike(length, X)
