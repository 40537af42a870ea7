"""Writes tfmot.zip: tiny models that TF-MOT wrapped and trained, with their answers.

Run it with tensorflow-model-optimization 0.8.1 installed and TF_USE_LEGACY_KERAS=1.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow_model_optimization as tfmot
import tf_keras as keras
from tf_keras import layers

quantization, sparsity = tfmot.quantization.keras, tfmot.sparsity.keras
clustering = tfmot.clustering.keras


def image():
    return keras.Input((6, 6, 2), name="x")


def branching():
    x = image()
    a = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(3, 3, padding="same")(x)))
    y = layers.DepthwiseConv2D(3, padding="same", activation="relu")(a)
    y = layers.Activation("relu")(layers.Add()([a, y]))
    y = layers.Concatenate()([layers.Conv2DTranspose(2, 2, 2)(y), layers.UpSampling2D()(y)])
    y = layers.Flatten()(layers.MaxPooling2D(5)(y))
    y = layers.Dense(4, "tanh", trainable=False)(y)
    return keras.Model(x, layers.Dense(3, "softmax")(y))


def plain():
    convolution = layers.Conv2D(3, 3, activation="relu")
    return keras.Sequential([image(), convolution, layers.Flatten(), layers.Dense(3)])


def several_kernels():
    """Returns a model that only .keras can hold once pruned: its masks share a name."""
    x = image()
    y = layers.Reshape((16, 3))(layers.SeparableConv2D(3, 3)(layers.DepthwiseConv2D(1)(x)))
    y = layers.MultiHeadAttention(2, 2)(y, y)
    return keras.Model(x, layers.LSTM(3)(y))


def with_bits(model, weights, activations):
    scheme = quantization.experimental.default_n_bit.DefaultNBitQuantizeScheme
    bits = scheme(num_bits_weight=weights, num_bits_activation=activations)
    return quantization.quantize_apply(quantization.quantize_annotate_model(model), bits)


def pruned(model):
    return sparsity.prune_low_magnitude(model, sparsity.ConstantSparsity(0.5, 0, frequency=1))


def clustered(**options):
    return clustering.cluster_weights(
        plain(), 4, clustering.CentroidInitialization.LINEAR, **options
    )


def nested(*models):
    x = image()
    return keras.Model(x, layers.Add()([model(x) for model in models]))


keras.utils.set_random_seed(0)
MODELS = {
    "quantized": quantization.quantize_model(branching()),
    "quantized_16x8": with_bits(branching(), 8, 16),
    "quantized_8x4": with_bits(plain(), 4, 8),
    "annotated": quantization.quantize_annotate_model(plain()),
    "pruned": pruned(plain()),
    "pruned_kernels": pruned(several_kernels()),
    "clustered": clustered(),
    "nested": nested(
        quantization.quantize_model(plain()), pruned(plain()), clustered(cluster_per_channel=True)
    ),
}
samples = np.random.default_rng(0).standard_normal((8, 6, 6, 2), np.float32)
with tempfile.TemporaryDirectory() as folder:
    for name, model in MODELS.items():
        model.compile(keras.optimizers.legacy.SGD(0.02), "mse")
        model.fit(samples, samples[:, 0, :3, 0], epochs=3, callbacks=sparsity.UpdatePruningStep())
        for layer in model.submodules:  # As if training had stopped before it applied the masks.
            for weight, _, _ in getattr(layer, "pruning_vars", ()):
                weight.assign_add(np.full(weight.shape, 0.1, np.float32))
        for suffix in ["keras"] if name == "pruned_kernels" else ["keras", "h5"]:
            model.save(f"{folder}/{name}.{suffix}")
        np.savez(f"{folder}/{name}.npz", x=samples[:4], y=model.predict(samples[:4]))
    shutil.make_archive(str(Path(__file__).with_name("tfmot")), "zip", folder)
