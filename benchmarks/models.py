"""Usage: models.py NAME FOLDER   Build a benchmark's model with TensorFlow.

NAME is DS-CNN, ViT, a class of keras.applications, chain-N (a GraphDef of N ops) or dense-2.5GB.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def ds_cnn() -> keras.Model:
    """The keyword spotter of MLPerf Tiny, by its layer sizes."""
    x = features = keras.Input((49, 10, 1))
    stack = [layers.Conv2D(64, (10, 4), 2, "same")]
    for _ in range(4):
        stack += [layers.DepthwiseConv2D(3, padding="same"), layers.Conv2D(64, 1)]
    for layer in stack:
        x = layers.ReLU()(layers.BatchNormalization()(layer(x)))
    x = layers.Flatten()(layers.AveragePooling2D((25, 5))(x))
    return keras.Model(features, layers.Dense(12, "softmax")(x))


def vision_transformer(width: int = 64, depth: int = 4) -> keras.Model:
    """Over 8 × 8 patches of a 64 × 64 image."""
    image = keras.Input((64, 64, 3))
    x = layers.Reshape((64, width))(layers.Conv2D(width, 8, 8)(image))
    x += np.random.default_rng(0).normal(0, 0.1, (1, 64, width)).astype("f4")
    for _ in range(depth):
        normal = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(4, width // 4)(normal, normal)
        x += layers.Dense(width)(layers.Dense(2 * width, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(image, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def save_network(model: keras.Model, folder: Path, samples: np.ndarray | None = None) -> None:
    """Untrained outputs vanish unless the batch-norm statistics are fitted first."""
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    if samples is None:
        shape = [size or 224 for size in model.input_shape[1:]]
        samples = np.random.default_rng(0).standard_normal((4, *shape), np.float32)
    model(samples, training=True)
    model.save(folder / "model.keras")
    model.export(folder / "saved_model", verbose=False)


def save_chain(ops: int, folder: Path) -> None:
    """Residual dense blocks of five ops, not counting their constants."""
    random = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 8), "x")
        for _ in range(ops // 5):
            weights, bias = random.normal(0, 0.1, (8, 8)), random.normal(0, 0.1, 8)
            dense = tf.nn.bias_add(x @ weights.astype("f4"), bias.astype("f4"))
            x = tf.tanh(x + tf.nn.relu(dense))
        tf.identity(x, "y")
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())


def save_dense(folder: Path, width: int = 8192, depth: int = 10) -> None:
    """2.5 GiB of weights, with TensorFlow's answer for an input of ones."""
    module = tf.Module()
    spread = (3 / width) ** 0.5
    module.weights = [
        tf.Variable(tf.random.uniform((width, width), -spread, spread)) for _ in range(depth)
    ]

    @tf.function(input_signature=[tf.TensorSpec((1, width), name="x")])
    def serve(x: tf.Tensor) -> dict[str, tf.Tensor]:
        for weights in module.weights:
            x = tf.tanh(x @ weights)
        return {"y": x}

    tf.saved_model.save(module, folder / "saved_model", serve)
    np.save(folder / "answer.npy", serve(tf.ones((1, width)))["y"])


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    keras.utils.set_random_seed(0)
    if name.startswith("chain-"):
        save_chain(int(name.removeprefix("chain-")), folder)
    elif name == "dense-2.5GB":
        save_dense(folder)
    elif name == "DS-CNN":
        save_network(ds_cnn(), folder)
    elif name == "ViT":
        save_network(vision_transformer(), folder)
    else:
        build = getattr(keras.applications, name)
        save_network(build(weights=None, input_shape=(224, 224, 3)), folder)
