"""Functions that are applied to tensors between layers: keras.ops, and tf.* in Keras 2."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops

from support.keras_models import Toolkit, check_cases, edited, engines, sample_for, saved
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.keras import import_keras
from tensorkiln.frontends.keras.layer import OPERATIONS

MATRIX = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)
KERNEL = np.linspace(-1, 1, 32, dtype="float32").reshape(2, 2, 4, 2)


def each(module, names, *arguments, **named):
    return [getattr(module, name)(*arguments, **named) for name in names.split()]


def pooled(t, x):
    """Shows whether `x` has a mask."""
    return t.GlobalAveragePooling1D()(x)


def length(t):
    return tf.shape(t.open_steps)[1]


def preprocess(t, mode):
    return t.keras.applications.imagenet_utils.preprocess_input(t.rgb * 50, mode=mode)


KERAS_ARITHMETIC = [
    lambda t: each(ops, "sin cos tan sinh cosh tanh exp expm1 exp2 erf erfc", t.vector / 3),
    lambda t: each(ops, "log log1p log2 log10 sqrt rsqrt lgamma reciprocal", abs(t.vector) + 1),
    lambda t: each(ops, "arcsin arccos arctan arcsinh arctanh erfinv", ops.tanh(t.vector / 3)),
    lambda t: ops.arccosh(abs(t.vector) + 1),
    lambda t: each(ops, "floor ceil round trunc isnan isinf isfinite", t.vector),
    lambda t: each(ops, "abs absolute negative sign square copy stop_gradient", t.tokens - 2),
    lambda t: ops.round(t.vector, 1),
    lambda t: each(ops, "add subtract multiply divide true_divide arctan2", t.steps, t.other_steps),
    lambda t: each(ops, "add maximum minimum divide_no_nan", t.float_tokens, t.tokens),
    lambda t: each(ops, "floor_divide mod divide power", t.tokens + 5, 3),
    lambda t: each(ops, "equal not_equal less less_equal greater greater_equal", t.tokens, 2),
    lambda t: each(ops, "logical_and logical_or logical_xor", t.tokens, t.other_tokens > 1),
    lambda t: [~(t.tokens > 1), 1 - t.vector, 2.0**t.vector, t.tokens * 0.5],
    lambda t: [t.vector * MATRIX[:, 0], t.vector + ops.ones(4), ops.clip(t.vector, -1, 0.5)],
    lambda t: ops.where(t.tokens > 1, t.float_tokens, 0.5),
    lambda t: [ops.cast(t.vector, "int32"), ops.cast(t.allowed, "float32")],
    lambda t: ops.cast(ops.cast(t.vector, "float16"), "float32"),
    lambda t: each(ops, "relu relu6 sigmoid silu hard_sigmoid hard_silu selu elu celu", t.steps),
    lambda t: each(ops, "gelu glu softplus softsign log_sigmoid leaky_relu hard_tanh", t.steps),
    lambda t: each(ops, "hard_shrink soft_shrink tanh_shrink squareplus sparse_plus", t.steps),
    lambda t: each(ops, "softmax log_softmax sparsemax", t.steps, axis=1),
    lambda t: [ops.threshold(t.steps, 0.5, 2.0), ops.softmax(t.steps, None)],
    lambda t: [ops.sparse_sigmoid(t.steps), ops.convert_to_tensor(t.tokens, "float32")],
    lambda t: keras.activations.relu(t.steps, 0.1, 2.0),
    lambda t: each(ops, "sum prod mean max min amax amin var std logsumexp", t.steps, axis=1),
    lambda t: each(ops, "sum mean any all", t.allowed, axis=(1, 2), keepdims=True),
    lambda t: each(ops, "argmax argmin cumsum cumprod average sort argsort", t.steps, axis=1),
    lambda t: [ops.max(t.steps), ops.argmax(t.steps, -1, True), ops.count_nonzero(t.tokens, 1)],
    lambda t: [ops.moments(t.steps, [1]), ops.top_k(t.steps, 2)],
    lambda t: [ops.norm(t.steps, axis=1), ops.normalize(t.steps), ops.normalize(t.steps, 1, 1)],
    lambda t: each(ops, "matmul dot", t.steps, MATRIX),
    lambda t: [t.steps @ MATRIX[:, 0], ops.tensordot(t.steps, MATRIX, 1)],
    lambda t: ops.einsum("bik,bjk->bij", t.steps, t.few_steps),
    lambda t: [ops.einsum(implicit, t.steps, MATRIX) for implicit in ("bij,jk", "...j,jk")],
    lambda t: [
        ops.outer(t.vector[0], t.tokens[0]),
        ops.diff(t.steps),
        ops.norm(t.steps, np.inf, 1),
    ],
    lambda t: each(ops, "logaddexp hypot", t.steps, t.other_steps),
    lambda t: each(ops, "bitwise_and bitwise_or bitwise_xor left_shift right_shift", t.tokens, 1),
    lambda t: [t.pixels * np.int32([1, 2, 3]), t.pixels + np.int8([1, -2, 3]), t.allowed + 1],
    lambda t: [ops.sum(t.pixels, 1), ops.sort(t.pixels), ops.sigmoid(t.tokens)],
    lambda t: ops.saturate_cast(t.steps * 100, "uint8"),
]

KERAS_ARRAYS = [
    lambda t: [ops.reshape(t.steps, (-1, 2, 10)), ops.ravel(t.steps), ops.transpose(t.steps)],
    lambda t: [ops.transpose(t.image, (0, 3, 1, 2)), ops.swapaxes(t.image, 1, -1)],
    lambda t: ops.moveaxis(t.image, (1, 2), (-1, 1)),
    lambda t: ops.squeeze(ops.expand_dims(t.steps, -2), 2),
    lambda t: each(ops, "concatenate stack", [t.steps, t.other_steps], axis=-1),
    lambda t: [ops.append(t.steps, t.few_steps, 1), ops.hstack([t.steps, t.few_steps])],
    lambda t: [ops.unstack(t.few_steps, axis=1), ops.split(t.steps, 2, -1)],
    lambda t: ops.split(t.steps, [1, 3], 1),
    lambda t: [ops.tile(t.steps, (2, 1)), ops.repeat(t.steps, 2, 1), ops.flip(t.steps, 1)],
    lambda t: ops.broadcast_to(ops.sum(t.vector, 0), (3, 4)),
    lambda t: ops.roll(t.image, (1, -2), (1, 2)),
    lambda t: ops.pad(t.steps, ((0, 0), (1, 2), (0, 1)), constant_values=3.0),
    lambda t: ops.pad(t.steps, ((0, 0), (1, 2), (0, 1)), "reflect"),
    lambda t: [t.steps[:, 0], t.open_steps[:, -1], t.image[..., ::-2], t.image[:, None, 1:3]],
    lambda t: ops.slice(t.steps, (0, 1, 1), (1, 2, 3)),
    lambda t: [ops.take(t.steps, [0, -1], 1), ops.take(MATRIX, t.tokens, 0)],
    lambda t: ops.take_along_axis(t.vector, t.tokens, 1),
    lambda t: [ops.tril(t.steps), ops.triu(t.steps, 1)],
    lambda t: [ops.zeros_like(t.tokens), ops.ones_like(t.open_steps), ops.full_like(t.vector, 3)],
    lambda t: ops.one_hot(t.tokens, 4),
    lambda t: [ops.conv(t.image, KERNEL, 2, "same"), ops.depthwise_conv(t.image, KERNEL)],
    lambda t: each(ops, "max_pool average_pool", t.image, 2, padding="same"),
    lambda t: ops.layer_normalization(t.image, MATRIX[:, 0], MATRIX[:, 1], epsilon=0.1),
    lambda t: [ops.rms_normalization(t.steps, MATRIX[:, 0]), ops.image.rgb_to_grayscale(t.rgb)],
    lambda t: ops.dot_product_attention(t.image, t.image, t.image * 2, is_causal=True),
    lambda t: [preprocess(t, mode) for mode in ("caffe", "tf", "torch")],
    lambda t: ops.space_to_depth(ops.depth_to_space(t.image, 2), 2),
    lambda t: [ops.image.resize(t.image, (3, 4)), ops.image.extract_patches(t.image, 2)],
    lambda t: ops.image.resize(t.pixels, (12, 14)),
    lambda t: ops.image.hsv_to_rgb(ops.image.rgb_to_hsv(ops.sigmoid(t.rgb)) / 2),
    lambda t: [ops.repeat(t.steps, 2), ops.roll(t.steps, 2), ops.append(t.steps, t.vector)],
    lambda t: [ops.vstack([t.steps, t.other_steps]), ops.repeat(t.vector, [1, 2, 0, 1], 1)],
    lambda t: ops.slice_update(t.steps, (0, 1, 0), t.few_steps),
    lambda t: ops.conv_transpose(t.image, KERNEL.reshape(2, 2, 2, 4), 2, "same"),
    lambda t: ops.separable_conv(t.image, KERNEL, KERNEL.reshape(1, 1, 8, 4), 2),
    lambda t: ops.batch_normalization(t.volume, *abs(MATRIX.T[:2]), 1, MATRIX[:, 2], MATRIX[:, 0]),
    lambda t: [*ops.rfft(t.vector), *ops.stft(t.wave, 11, 8, 16, center=False)],
    lambda t: ops.extract_sequences(t.wave, 16, 8),
    lambda t: pooled(t, ops.transpose(t.embedded(), [0, 1, 2])),
    lambda t: pooled(t, ops.cast(t.embedded(), "float32")),
]

TF_ARITHMETIC = [
    lambda t: each(tf.math, "sin cos tan sinh cosh tanh exp expm1 erf erfc abs", t.vector / 3),
    lambda t: each(tf.math, "log log1p sqrt rsqrt lgamma digamma acosh", abs(t.vector) + 1),
    lambda t: each(tf.math, "asin acos atan asinh atanh erfinv", tf.tanh(t.vector / 3)),
    lambda t: each(tf.math, "floor ceil round rint sign square negative reciprocal", t.vector),
    lambda t: each(tf.math, "is_nan is_inf is_finite log_sigmoid", t.vector),
    lambda t: each(tf.math, "add subtract multiply divide atan2", t.steps, t.other_steps),
    lambda t: each(tf.math, "maximum minimum squared_difference xdivy xlogy", t.vector, 0.5),
    lambda t: tf.math.divide_no_nan(t.float_tokens, t.float_tokens),
    lambda t: [t.tokens // 3, t.tokens % 3, t.vector**2, 1 - t.vector, 2 / t.vector, -t.vector],
    lambda t: [t.vector + 1, t.vector * [1.0, 2.0, 3.0, 4.0], np.float32(2) * t.vector],
    lambda t: [t.tokens < 2, t.tokens >= 2, t.tokens > 2],
    lambda t: each(tf.math, "equal not_equal less_equal", t.tokens, t.other_tokens),
    lambda t: each(tf.math, "logical_and logical_or logical_xor", t.tokens > 1, ~(t.tokens > 2)),
    lambda t: [tf.add_n([t.steps, t.other_steps]), tf.nn.bias_add(t.steps, MATRIX[:, 0])],
    lambda t: [tf.where(t.vector > 0, t.vector, 0.5), tf.clip_by_value(t.vector, -1, 0.5)],
    lambda t: [tf.cast(t.pixels, tf.float32), tf.identity(t.vector), tf.stop_gradient(t.vector)],
    lambda t: each(tf.nn, "relu relu6 elu selu gelu silu sigmoid softplus softsign", t.steps),
    lambda t: [tf.nn.leaky_relu(t.steps, 0.1), tf.nn.gelu(t.steps, approximate=True)],
    lambda t: each(tf.nn, "softmax log_softmax l2_normalize", t.steps, axis=1),
    lambda t: each(tf.math, "reduce_sum reduce_mean reduce_max reduce_min", t.steps, 1, True),
    lambda t: each(tf.math, "reduce_prod reduce_std reduce_variance reduce_logsumexp", t.steps, -1),
    lambda t: each(tf.math, "reduce_any reduce_all", t.allowed, [1]),
    lambda t: each(tf, "argmax argmin cumsum norm", t.steps, axis=1),
    lambda t: [tf.math.cumprod(t.vector, 1, True, True), *tf.math.top_k(t.steps, 2)],
    lambda t: [t.steps @ MATRIX, tf.matmul(t.steps, t.few_steps, transpose_b=True)],
    lambda t: tf.tensordot(t.steps, MATRIX, 1),
    lambda t: [
        tf.matmul(t.steps, t.few_steps, adjoint_b=True),
        tf.linalg.matvec(t.steps, t.vector),
    ],
    lambda t: [tf.reduce_mean(t.tokens, 1), tf.reduce_sum([t.steps, t.other_steps], 0)],
    lambda t: [tf.math.count_nonzero(t.tokens, 1), tf.math.reduce_euclidean_norm(t.steps, 1)],
    lambda t: [tf.norm(t.steps, np.inf, 1), tf.norm(t.steps, 1, keepdims=True)],
    lambda t: [*tf.linalg.normalize(t.steps, axis=1), tf.clip_by_norm(t.steps, 3.0, [1])],
    lambda t: [
        tf.math.l2_normalize(t.steps, dim=1),
        tf.nn.silu(t.steps, 2.0),
        tf.nn.crelu(t.steps),
    ],
    lambda t: [tf.math.multiply_no_nan(t.vector, 2.0), tf.math.reciprocal_no_nan(t.float_tokens)],
    lambda t: [tf.scalar_mul(2.0, t.steps), tf.realdiv(t.steps, 2.0), tf.truncatediv(t.tokens, 2)],
    lambda t: each(tf.bitwise, "bitwise_and bitwise_or bitwise_xor left_shift", t.tokens, 1),
    lambda t: [tf.bitwise.right_shift(t.tokens, 1), tf.bitwise.invert(t.tokens)],
    lambda t: [tf.saturate_cast(t.steps * 100, tf.uint8), tf.where(t.allowed, False, True)],
    lambda t: tf.saturate_cast(t.vector * 2e9, tf.int32),
    lambda t: tf.saturate_cast(tf.cast(t.tokens - 2, tf.int8), tf.uint8),
    lambda t: [tf.sort(t.steps, 1, "DESCENDING"), tf.argsort(t.steps)],
]

TF_ARRAYS = [
    lambda t: tf.reshape(t.open_steps, [tf.shape(t.open_steps)[0], -1, 2]),
    lambda t: [tf.transpose(t.image, [0, 3, 1, 2]), tf.linalg.matrix_transpose(t.steps)],
    lambda t: [tf.squeeze(tf.expand_dims(t.steps, -2), 2), tf.size(t.steps)],
    lambda t: each(tf, "concat stack", [t.steps, t.other_steps], axis=-1),
    lambda t: tf.concat([t.steps], 1),
    lambda t: [tf.unstack(t.few_steps, axis=1), tf.split(t.steps, 2, -1)],
    lambda t: tf.split(t.steps, [1, -1, 2], 1),
    lambda t: [tf.tile(t.steps, [1, 2, 1]), tf.repeat(t.steps, 2, 1), tf.reverse(t.steps, [1])],
    lambda t: [tf.broadcast_to(t.token, tf.shape(t.tokens)), tf.roll(t.steps, 2, 1)],
    lambda t: [tf.pad(t.vector, [[0, 0], [1, 2]], way) for way in ("CONSTANT", "SYMMETRIC")],
    lambda t: [t.steps[:, 0], t.open_steps[:, -1], t.steps[:, ::-2], t.image[:, None, 1:3]],
    lambda t: t.open_steps[:, : tf.shape(t.open_steps)[1] // 2],
    lambda t: tf.slice(t.steps, [0, 1, 1], [-1, 2, 3]),
    lambda t: [tf.gather(t.steps, [0, 3], axis=1), tf.gather(t.vector, t.tokens, batch_dims=1)],
    lambda t: [tf.gather_nd(t.steps, [[0, 1]]), tf.linalg.band_part(t.steps, 1, 0)],
    lambda t: [tf.range(tf.shape(t.open_steps)[1]), tf.fill(tf.shape(t.vector), 2.0)],
    lambda t: each(tf, "zeros ones", tf.shape(t.vector)),
    lambda t: [tf.zeros_like(t.tokens), tf.ones_like(t.open_steps), tf.one_hot(t.tokens, 4)],
    lambda t: [tf.one_hot(t.tokens, 4, 0.9, 0.1), tf.one_hot(t.tokens, 4, 5, axis=1)],
    lambda t: [t.steps[t.float_tokens > 0], tf.boolean_mask(t.steps, t.vector[0] > 0, 2)],
    lambda t: [tf.where(t.tokens > 1), tf.rank(t.steps), tf.ensure_shape(t.vector, [None, 4])],
    lambda t: [tf.constant(KERNEL)[:, : length(t) - 4], tf.tile(MATRIX, [length(t), 1])],
    lambda t: [tf.repeat(MATRIX, length(t), 0), tf.repeat(t.vector, 2), tf.linalg.diag(t.vector)],
    lambda t: tf.strided_slice(t.steps, [0, 1], [0, 4], [1, 2], begin_mask=1, end_mask=1),
    lambda t: [tf.sequence_mask(t.tokens), tf.sequence_mask(t.tokens, 4, tf.float32)],
    lambda t: tf.reverse_sequence(t.steps, t.token[:, 0], 1),
    lambda t: each(tf, "tensor_scatter_nd_update tensor_scatter_nd_add", t.vector, [[0, 1]], [5.0]),
    lambda t: [tf.nn.embedding_lookup(MATRIX, t.tokens), t.keras.backend.batch_flatten(t.image)],
    lambda t: pooled(t, tf.transpose(t.embedded(), [0, 1, 2])),
    lambda t: pooled(t, tf.cast(t.embedded(), "float32")),
]

TF_WINDOWS = [
    lambda t: each(tf.nn, "max_pool2d avg_pool2d max_pool avg_pool", t.image, 2, 2, "SAME"),
    lambda t: [
        tf.nn.max_pool2d(t.image, [2], None, "VALID"),
        tf.nn.avg_pool1d(t.steps, 2, 2, "SAME"),
    ],
    lambda t: [tf.nn.pool(t.image, [2, 2], "AVG"), t.keras.backend.pool2d(t.image, (2, 2))],
    lambda t: tf.nn.conv2d(t.image, KERNEL, [1, 2, 2, 1], [[0, 0], [1, 1], [0, 1], [0, 0]]),
    lambda t: [
        tf.nn.conv1d(t.steps, KERNEL[0], 2, "SAME"),
        tf.nn.atrous_conv2d(t.image, KERNEL, 2, "SAME"),
    ],
    lambda t: tf.nn.conv3d(t.volume, KERNEL.reshape([2] * 5), [1] * 5, "SAME"),
    lambda t: tf.nn.convolution(t.image, KERNEL, 1, "SAME", dilations=2),
    lambda t: t.keras.backend.conv2d(t.image, tf.constant(KERNEL), dilation_rate=(1, 2)),
    lambda t: tf.nn.depthwise_conv2d(t.image, KERNEL, [1] * 4, "SAME", dilations=[2, 2]),
    lambda t: tf.nn.separable_conv2d(t.image, KERNEL, KERNEL.reshape(1, 1, 8, 4), [1] * 4, "SAME"),
    lambda t: tf.nn.conv2d_transpose(t.image, KERNEL.reshape(2, 2, 2, 4), [2, 11, 14, 2], 2),
    lambda t: [tf.nn.local_response_normalization(t.image, 1), *tf.nn.moments(t.steps, [1])],
    lambda t: tf.nn.space_to_depth(tf.nn.depth_to_space(t.image, 2), 2),
    lambda t: [tf.signal.frame(t.wave, 16, 8), tf.abs(tf.signal.stft(t.wave, 11, 8))],
    lambda t: each(tf.math, "real imag", tf.signal.stft(t.wave, 16, 8, 32)),
]

TF_IMAGES = [
    lambda t: tf.image.resize(t.image, tf.shape(t.open_image)[1:3], "nearest"),
    lambda t: each(
        tf.compat.v1.image,
        "resize_bilinear resize_nearest_neighbor resize_bicubic",
        t.rgb,
        (5, 9),
        True,
    ),
    lambda t: tf.image.extract_patches(t.image, [1, 2, 2, 1], [1, 2, 2, 1], [1] * 4, "VALID"),
    lambda t: each(tf.image, "flip_left_right flip_up_down per_image_standardization", t.rgb),
    lambda t: [
        tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(t.rgb)),
        tf.image.sobel_edges(t.rgb),
    ],
    lambda t: tf.image.hsv_to_rgb(tf.image.rgb_to_hsv(tf.sigmoid(t.rgb)) / 2),
    lambda t: tf.image.convert_image_dtype(t.pixels, tf.float32),
    lambda t: tf.image.crop_to_bounding_box(t.open_image, 1, 2, 3, 2),
    lambda t: tf.image.pad_to_bounding_box(t.open_image, 1, 2, 7, 9),
    lambda t: tf.image.resize_with_crop_or_pad(t.rgb, 5, 9),
    lambda t: tf.image.crop_and_resize(t.rgb, [[0.0, 0.1, 0.5, 0.7]], [1], [2, 3]),
    lambda t: tf.image.combined_non_max_suppression(
        tf.reshape(t.steps, [2, 5, 1, 4]), tf.reshape(t.other_steps, [2, 5, 4]), 2, 3
    ),
]

FAMILIES = {
    "keras arithmetic": (KERAS_ARITHMETIC, 3),
    "keras arrays": (KERAS_ARRAYS, 3),
    "tf arithmetic": (TF_ARITHMETIC, 2),
    "tf arrays": (TF_ARRAYS, 2),
    "tf windows": (TF_WINDOWS, 2),
    "tf images": (TF_IMAGES, 2),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_functions_agree_with_keras(family, tmp_path):
    check_cases(*FAMILIES[family], tmp_path)


def test_only_real_operations_are_listed():
    modules = [
        getattr(keras.src.ops, x) for x in ("numpy", "nn", "core", "math", "image", "linalg")
    ]
    modules.append(keras.src.activations.activations)
    assert OPERATIONS.keys() <= {name for module in modules for name in dir(module)}


def test_equality_operators(tmp_path):
    """tf-keras forgets their second operand when it saves them, so it is put back here."""

    def mend(model):
        for layer in model["config"]["layers"][1:]:
            layer["inbound_nodes"][0][3] = {"other": 2}

    t = Toolkit(2)
    path = saved(tf_keras.Model(t.tokens, [t.tokens == 2, t.tokens != 2]), tmp_path / "model.h5")
    equal, unequal = Evaluator(import_keras(edited(path, mend)))(
        {"tokens": sample_for("tokens")}
    ).values()
    np.testing.assert_array_equal([equal, ~unequal], [sample_for("tokens") == 2] * 2)


def test_a_conjugate_transpose_is_not_taken_for_a_plain_one(tmp_path):
    wave = Toolkit(2).wave
    spectrum = tf.transpose(tf.signal.stft(wave, 16, 8), [0, 2, 1], conjugate=True)
    path = saved(tf_keras.Model(wave, tf.math.imag(spectrum)), tmp_path / "model.h5")
    with pytest.raises(ModelError, match="conjugate=True is not supported"):
        import_keras(path)


def test_the_image_preprocessing_of_keras_2(tmp_path):
    """It has an ellipsis, which Keras 2 can write only to .h5."""
    cases = [lambda t: [preprocess(t, mode) for mode in ("caffe", "tf", "torch")]]
    check_cases(cases, 2, tmp_path, ["h5"])


def test_graph_nodes_of_early_tensorflow_2(tmp_path):
    node = tf_keras.src.engine.base_layer.TensorFlowOpLayer
    floats = {"T": {"type": "DT_FLOAT"}}
    sub = {"name": "a", "op": "Sub", "input": ["c", "x"], "attr": floats}
    mean = {
        "name": "b",
        "op": "Mean",
        "input": ["a", "i"],
        "attr": floats | {"keep_dims": {"b": True}},
    }
    x = tf_keras.Input((5, 4), name="x")
    y = node(sub, "a", {0: np.float32(2)})([x])
    model = tf_keras.Model(x, node(mean, "b", {1: np.int32([1])})([y]))
    path = saved(model, tmp_path / "model.h5")
    for run in engines(import_keras(path)).values():
        (got,) = run({"x": sample_for("steps")}).values()
        np.testing.assert_allclose(got, (2 - sample_for("steps")).mean(1, keepdims=True), atol=1e-6)
