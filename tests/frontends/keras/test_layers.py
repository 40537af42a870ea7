"""Feed-forward layers against Keras 3 and tf-keras. A failing output is named by its line here."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support.keras_models import KERAS, check_cases, each_version
from tensorkiln.frontends.keras.layer import LAYERS

FIRST = {"data_format": "channels_first"}


def every_activation(t):
    module = t.keras.activations
    names = {name for name in dir(module) if name[0] != "_"}
    names -= {"get", "serialize", "deserialize", "threshold"}  # The last needs arguments.
    return [t.Activation(name)(t.steps) for name in sorted(names | {"relu6", "leaky_relu"})]


ACTIVATIONS = [
    every_activation,
    lambda t: t.ReLU()(t.steps),
    lambda t: t.ReLU(6.0)(t.steps * 4),
    lambda t: t.ReLU(1.5)(t.steps),
    lambda t: t.ReLU(negative_slope=0.1)(t.steps),
    lambda t: t.ReLU(threshold=0.5)(t.steps),
    lambda t: t.ReLU(2.0, 0.2)(t.steps),
    lambda t: t.ReLU(2.0, 0.2, 0.5)(t.steps),
    lambda t: t.LeakyReLU()(t.steps),
    lambda t: t.ELU(0.5)(t.steps),
    lambda t: t.ThresholdedReLU(0.5)(t.steps),
    lambda t: t.PReLU()(t.steps),
    lambda t: t.PReLU(shared_axes=[1, 2])(t.image),
    lambda t: t.Softmax(1)(t.image),
    lambda t: t.Softmax([1, 2])(t.image),
    lambda t: t.Softmax()(t.Dense(5)(t.steps), mask=t.allowed),
    lambda t: t.Dense(3, activation=t.LeakyReLU(0.1))(t.vector),
    lambda t: [t.Activation(f)(t.steps) for f in (tf.nn.leaky_relu, tf.nn.swish, tf.nn.softmax)],
]

CORE = [
    lambda t: t.Dense(3, "relu")(t.vector),
    lambda t: t.Dense(3, use_bias=False)(t.open_steps),
    lambda t: t.Dense(3)(t.tokens),
    lambda t: t.TernaryDense(3)(t.vector),
    lambda t: t.TernaryDense(3, threshold=0.3)(t.steps),
    lambda t: t.EinsumDense("abc,cde->abde", (None, 2, 3), "tanh", "de")(t.open_steps),
    lambda t: t.EinsumDense("...x,xy->...y", 3, bias_axes="y")(t.image),
    lambda t: t.EinsumDense("ab...,bc->ac...", 3, bias_axes="c")(t.image),
    lambda t: t.Embedding(4, 3)(t.tokens),
    lambda t: t.Embedding(4, 3)(t.open_tokens),
    lambda t: t.Embedding(4, 3)(t.float_tokens),
    lambda t: (e := t.ReversibleEmbedding(4, 3))(e(t.tokens), reverse=True),
    lambda t: t.ReversibleEmbedding(3, 4, False, logit_soft_cap=2.0)(t.steps, reverse=True),
    lambda t: t.Masking(2.0)(t.Reshape((5, 1))(t.float_tokens)),
    lambda t: t.RandomFourierFeatures(3, scale=2.0, trainable=True)(t.vector),
    lambda t: t.RandomFourierFeatures(3)(t.vector),
    lambda t: t.Identity()(t.vector),
    lambda t: t.ActivityRegularization(0.1)(t.vector),
    lambda t: [layer(0.5)(t.vector) for layer in (t.Dropout, t.AlphaDropout)],
    lambda t: [layer(0.5)(t.vector) for layer in (t.GaussianNoise, t.GaussianDropout)],
    lambda t: [t.SpatialDropout1D(0.5)(t.steps), t.SpatialDropout2D(0.5)(t.image)],
    lambda t: t.SpatialDropout3D(0.5)(t.volume),
]

CONVOLUTIONS = [
    lambda t: t.Conv1D(3, 2, 2, activation="relu")(t.steps),
    lambda t: t.Conv1D(3, 2, padding="causal", dilation_rate=2)(t.open_steps),
    lambda t: t.only(3).Conv1D(3, 3, padding="same", **FIRST)(t.steps),
    lambda t: t.Conv2D(3, (2, 3), (2, 1), "same")(t.open_image),
    lambda t: t.Conv2D(3, 2, dilation_rate=(2, 3), use_bias=False)(t.image),
    lambda t: t.Conv2D(6, 2, groups=2)(t.image),
    lambda t: t.only(3).Conv2D(3, 2, activation="softmax", **FIRST)(t.image),
    lambda t: t.Conv3D(3, 2, (1, 2, 1), "same")(t.volume),
    lambda t: t.DepthwiseConv1D(2, 2, "same", 2)(t.steps),
    lambda t: t.DepthwiseConv2D(3, 2, "same")(t.image),
    lambda t: t.DepthwiseConv2D(2, depth_multiplier=2, dilation_rate=2)(t.open_image),
    lambda t: t.SeparableConv1D(3, 2, depth_multiplier=2)(t.steps),
    lambda t: t.SeparableConv2D(3, 3, 2, "same", activation="tanh")(t.image),
    lambda t: t.Conv1DTranspose(3, 3, 2)(t.open_steps),
    lambda t: t.Conv2DTranspose(3, 3, 2, "same")(t.open_image),
    lambda t: t.Conv2DTranspose(3, (2, 1), 3, activation="relu")(t.image),
    lambda t: t.Conv2DTranspose(3, 3, 2, "same", output_padding=1)(t.image),
    lambda t: t.Conv2DTranspose(3, 3, 2, output_padding=(1, 1))(t.image),
    lambda t: t.only(2).Conv2DTranspose(3, 2, dilation_rate=2)(t.image),
    lambda t: t.Conv3DTranspose(3, 2, 2, "same")(t.volume),
    lambda t: t.LocallyConnected1D(3, 2, 2)(t.steps),
    lambda t: t.LocallyConnected2D(3, (2, 3), (2, 1), activation="relu")(t.image),
    lambda t: t.LocallyConnected2D(3, 2, use_bias=False, **FIRST)(t.image),
]

POOLS = [
    lambda t: [t.MaxPooling1D(2)(t.open_steps), t.AveragePooling1D(3, 2, "same")(t.steps)],
    lambda t: [t.MaxPooling2D(3, 2, "same")(t.image), t.AveragePooling2D((2, 3))(t.open_image)],
    lambda t: t.only(3).MaxPooling2D(2, **FIRST)(t.image),
    lambda t: [t.MaxPooling3D(2)(t.volume), t.AveragePooling3D(2, 1, "same")(t.volume)],
    lambda t: [t.GlobalMaxPooling1D()(t.steps), t.GlobalAveragePooling1D(**FIRST)(t.steps)],
    lambda t: t.GlobalMaxPooling2D(**FIRST)(t.image),
    lambda t: t.GlobalAveragePooling1D()(t.Reshape((5, 1))(t.tokens)),
    lambda t: t.GlobalAveragePooling2D(keepdims=True)(t.open_image),
    lambda t: [t.GlobalMaxPooling3D()(t.volume), t.GlobalAveragePooling3D()(t.volume)],
    lambda t: [t.AdaptiveMaxPooling1D(3)(t.steps), t.AdaptiveAveragePooling1D(3)(t.steps)],
    lambda t: t.AdaptiveMaxPooling2D((3, 7))(t.image),
    lambda t: t.AdaptiveAveragePooling2D((4, 3))(t.image),
    lambda t: t.AdaptiveMaxPooling3D(2, **FIRST)(t.volume),
    lambda t: t.AdaptiveAveragePooling3D(2)(t.volume),
]

SHAPES = [
    lambda t: [t.Reshape((2, -1))(t.steps), t.Reshape((-1, 2))(t.open_steps)],
    lambda t: [t.Flatten()(t.image), t.Flatten(**FIRST)(t.image), t.Flatten()(t.open_image)],
    lambda t: t.Permute((3, 1, 2))(t.image),
    lambda t: t.RepeatVector(3)(t.vector),
    lambda t: [t.ZeroPadding1D((1, 2))(t.steps), t.ZeroPadding3D(1)(t.volume)],
    lambda t: t.ZeroPadding2D(((0, 1), (2, 3)), **FIRST)(t.image),
    lambda t: [t.Cropping1D((1, 0))(t.open_steps), t.Cropping3D(1)(t.volume)],
    lambda t: t.Cropping2D(((0, 1), (2, 1)), **FIRST)(t.image),
    lambda t: [t.UpSampling1D(3)(t.open_steps), t.UpSampling3D((1, 2, 3))(t.volume)],
    lambda t: [t.UpSampling2D((2, 3))(t.open_image), t.UpSampling2D(**FIRST)(t.image)],
    lambda t: [t.UpSampling2D(interpolation=way)(t.image) for way in ("bilinear", "bicubic")],
    lambda t: t.UpSampling2D(interpolation="bilinear")(t.pixels),
    lambda t: t.UpSampling2D(interpolation="lanczos3")(t.image),
]

MERGES = [
    lambda t: [kind()([t.steps, t.other_steps]) for kind in (t.Add, t.Subtract, t.Multiply)],
    lambda t: [kind()([t.steps, t.vector, t.other_steps]) for kind in (t.Maximum, t.Minimum)],
    lambda t: t.Average()([t.steps, t.other_steps, t.vector]),
    lambda t: t.Add()([t.tokens, t.other_tokens]),
    lambda t: t.Concatenate()([t.steps, t.other_steps]),
    lambda t: t.only(3).Concatenate()([t.tokens, t.float_tokens]),
    lambda t: t.Concatenate(1)([t.steps, t.open_steps]),
    lambda t: t.Dot(1, normalize=True)([t.vector, t.other_vector]),
    lambda t: [t.Dot(-1)([t.steps, t.few_steps]), t.Dot(1)([t.steps, t.other_steps])],
    lambda t: [t.Dot((1, 2))([t.vector, t.steps]), t.Dot((3, 2))([t.image, t.steps])],
]

NORMALIZATIONS = [
    lambda t: t.BatchNormalization(epsilon=0.1)(t.image),
    lambda t: t.BatchNormalization(1, center=False)(t.image),
    lambda t: t.BatchNormalization(scale=False, trainable=False)(t.vector),
    lambda t: t.BatchNormalization(renorm=True)(t.vector),
    lambda t: t.only(2).BatchNormalization([1, 3])(t.image),
    lambda t: t.LayerNormalization(epsilon=0.1)(t.open_steps),
    lambda t: t.LayerNormalization([1, 3], center=False)(t.image),
    lambda t: t.LayerNormalization(1, scale=False)(t.image),
    lambda t: t.only(3).LayerNormalization(rms_scaling=True)(t.steps),
    lambda t: [t.RMSNormalization()(t.steps), t.RMSNormalization([1, 2], 0.1)(t.steps)],
    lambda t: [t.GroupNormalization(2)(t.open_image), t.GroupNormalization(-1)(t.steps)],
    lambda t: t.GroupNormalization(3, 1, center=False)(t.image),
    lambda t: [t.UnitNormalization()(t.steps), t.UnitNormalization([1, 2])(t.image)],
    lambda t: t.only(3).SpectralNormalization(t.Dense(3))(t.vector),
    lambda t: [t.Normalization()(t.steps), t.Normalization((1, 2), invert=True)(t.image)],
    lambda t: t.Normalization(None, mean=1.0, variance=4.0)(t.steps),
    lambda t: t.Normalization(mean=[1, 2, 3], variance=[4, 0, 1])(t.pixels),
    lambda t: t.Normalization(1, mean=np.arange(5.0), variance=np.arange(1.0, 6.0))(t.steps),
    lambda t: [t.Rescaling(1 / 255, -1)(t.pixels), t.Rescaling([1.0, 2.0, 3.0])(t.rgb)],
]

IMAGES = [
    lambda t: [t.Resizing(4, 9, way)(t.image) for way in ("bilinear", "nearest", "bicubic")],
    lambda t: [t.Resizing(4, 9, way)(t.image) for way in ("area", "lanczos5")],
    lambda t: [t.only(2).Resizing(4, 9, way)(t.image) for way in ("gaussian", "mitchellcubic")],
    lambda t: t.Resizing(3, 7)(t.pixels),
    lambda t: [t.Resizing(3, 6, crop_to_aspect_ratio=True)(x) for x in (t.image, t.open_image)],
    lambda t: t.only(3).Resizing(3, 6, pad_to_aspect_ratio=True, fill_value=2.0)(t.image),
    lambda t: t.only(3).Resizing(3, 2, antialias=True, **FIRST)(t.image),
    lambda t: [t.CenterCrop(3, 4)(t.pixels), t.CenterCrop(8, 5)(t.image)],
    lambda t: t.only(3).CenterCrop(3, 4)(t.open_image),
    lambda t: t.only(2).RandomCrop(3, 4)(t.image),
    lambda t: t.AutoContrast((-1, 1))(t.rgb),
    lambda t: t.Pipeline([t.Rescaling(2.0), t.Dense(3), t.RandomFlip()])(t.rgb),
    lambda t: [t.RandomFlip()(t.rgb), t.RandomTranslation(0.2, 0.2)(t.rgb)],
    lambda t: [kind(0.2)(t.rgb) for kind in (t.RandomBrightness, t.RandomContrast)],
    lambda t: [kind(0.2)(t.rgb) for kind in (t.RandomRotation, t.RandomZoom)],
    lambda t: [kind(0.2)(t.rgb) for kind in (t.RandomHeight, t.RandomWidth)],
    lambda t: [kind()(t.rgb) for kind in (t.AugMix, t.CutMix, t.MixUp, t.Mosaic, t.RandAugment)],
    lambda t: [kind()(t.rgb) for kind in (t.Solarization, t.RandomInvert)],
    lambda t: [kind()(t.rgb) for kind in (t.RandomColorJitter, t.RandomElasticTransform)],
    lambda t: [kind()(t.rgb) for kind in (t.RandomErasing, t.RandomGaussianBlur, t.RandomShear)],
    lambda t: [kind()(t.rgb) for kind in (t.RandomGrayscale, t.RandomPerspective)],
    lambda t: [kind(0.2)(t.rgb) for kind in (t.RandomHue, t.RandomSaturation, t.RandomSharpness)],
    lambda t: [t.RandomColorDegeneration(0.2)(t.rgb), t.RandomPosterization(4)(t.rgb)],
    lambda t: t.ContrastLimitedAdaptiveHistogramEqualization((-4, 4), 20, (3, 2))(t.rgb),
    lambda t: t.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 2))(t.pixels * 1.0),
    lambda t: t.MaxNumBoundingBoxes(3)(t.rgb),
]

MODES = ("one_hot", "multi_hot", "count")


def adapted(layer, data):
    layer.adapt(np.array(data))
    return layer


CATEGORIES = [
    lambda t: [t.CategoryEncoding(4, mode)(t.token) for mode in MODES],
    lambda t: [t.CategoryEncoding(4, mode)(t.tokens) for mode in MODES[1:]],
    lambda t: t.CategoryEncoding(4, "count")(t.tokens, count_weights=t.float_tokens),
    lambda t: t.Discretization([-1.0, 0.0, 2.0])(t.float_tokens),
    lambda t: t.Discretization([-1.0, 0.0, 2.0], output_mode="count")(t.vector),
    lambda t: t.IntegerLookup(vocabulary=[3, 70, 1, -5, 9])(t.open_tokens),
    lambda t: t.IntegerLookup(vocabulary=[3], mask_token=0, num_oov_indices=2)(t.tokens),
    lambda t: t.IntegerLookup(vocabulary=[7, 8], invert=True)(t.tokens),
    lambda t: t.IntegerLookup(vocabulary=[3, 1], mask_token=0, output_mode="count")(t.tokens),
    lambda t: t.IntegerLookup(6, vocabulary=[2], output_mode="one_hot", pad_to_max_tokens=True)(
        t.token
    ),
    lambda t: t.StringLookup(vocabulary=["é", "a"], mask_token="")(t.words),
    lambda t: t.StringLookup(vocabulary=["bb", "a"], output_mode="multi_hot")(t.words),
    lambda t: t.StringLookup(vocabulary=["bb", "a"], invert=True)(t.tokens),
    lambda t: adapted(t.Discretization(num_bins=3), [[0.0], [1.0], [2.0], [3.0]])(t.vector),
    lambda t: adapted(t.IntegerLookup(mask_token=0), [3, 3, 1, 9])(t.tokens),
    lambda t: adapted(t.IntegerLookup(output_mode="tf_idf"), [[3, 2], [1, 3]])(t.tokens),
    lambda t: adapted(t.StringLookup(mask_token=""), ["a", "é", "a"])(t.words),
]

STFT_MODES = ("log", "magnitude", "psd", "real", "imag", "angle", "stft")

AUDIO = [
    lambda t: [t.STFTSpectrogram(mode, 4, 1)(t.open_steps) for mode in STFT_MODES],
    lambda t: t.STFTSpectrogram("psd", 3, padding="same", expand_dims=True)(t.steps),
    lambda t: t.STFTSpectrogram("stft", 3, **FIRST)(t.steps),
    lambda t: t.STFTSpectrogram("log", 3, expand_dims=True, **FIRST)(t.steps),
    lambda t: t.MelSpectrogram(32, 8, num_mel_bins=6, top_db=20.0)(t.wave),
    lambda t: t.MelSpectrogram(16, 5, 11, "hamming", 8000, 4, power_to_db=False, mag_exp=1)(t.wave),
]

FAMILIES = {
    "activations": ACTIVATIONS,
    "core": CORE,
    "convolutions": CONVOLUTIONS,
    "pools": POOLS,
    "shapes": SHAPES,
    "merges": MERGES,
    "normalizations": NORMALIZATIONS,
    "images": IMAGES,
    "categories": CATEGORIES,
}


@each_version
@pytest.mark.parametrize("family", FAMILIES)
def test_layers_agree_with_keras(family, version, tmp_path):
    # Keras cannot save some of these layers as .h5.
    suffixes = ["keras"] if family in ("images", "categories") else ["keras", "h5"]
    check_cases(FAMILIES[family], version, tmp_path, suffixes)


def test_the_audio_layers_of_keras_3_agree_with_it(tmp_path):
    check_cases(AUDIO, 3, tmp_path)


def test_an_activation_means_what_it_does_in_its_own_module(tmp_path):
    functions = keras.ops.gelu, tf.nn.gelu, keras.ops.sin, tf_keras.activations.hard_sigmoid
    cases = [lambda t: [t.Activation(function)(t.steps) for function in functions]]
    check_cases(cases, 3, tmp_path, ["keras"])


@each_version
def test_every_built_in_layer_is_translated_or_known_to_be_refused(version):
    abstract = {"Layer", "Wrapper", "AbstractRNNCell"}
    foreign_code = {"Lambda", "FlaxLayer", "JaxLayer", "TorchModuleWrapper", "TFSMLayer"}
    needing_string_ops = {"Hashing", "HashedCrossing", "TextVectorization", "DenseFeatures"}
    members = vars(KERAS[version].layers).values()
    bases = keras.layers.Layer, tf_keras.layers.Layer
    names = {x.__name__ for x in members if isinstance(x, type) and issubclass(x, bases)}
    assert names - LAYERS.keys() <= abstract | foreign_code | needing_string_ops
