"""Usage: keras_applications.py [--folder DIR] [NAME...]

Converts the smallest model of each keras.applications family, and a transformer encoder, from
both .keras and SavedModel, and holds LiteRT's answers against Keras's. Only the first run needs
TensorFlow: the models are kept in DIR.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from harness import WORK, print_table

import tensorkiln
from tensorkiln.errors import TensorkilnError

NAMES = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2"),
    *("InceptionV3", "MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50"),
    *("ResNet50V2", "VGG16", "Xception", "Transformer"),
]
SIDE, TOKENS, VOCABULARY = 96, 24, 500
TOLERANCE = 1e-3  # Of the largest difference between two samples' outputs.


def transformer(width: int = 64):
    """Two blocks, over sequences of any length that are padded with zeros."""
    import keras
    from keras import layers, ops

    tokens = keras.Input((None,), dtype="int32")
    is_real = tokens > 0
    positions = ops.cumsum(ops.ones_like(tokens), 1) - 1
    x = layers.Embedding(VOCABULARY, width)(tokens) + layers.Embedding(TOKENS, width)(positions)
    for _ in range(2):
        seen = layers.MultiHeadAttention(4, width // 4)(x, x, attention_mask=is_real[:, None])
        x = layers.LayerNormalization()(x + seen)
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(128, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x, mask=is_real)))


def generate(name: str, folder: Path) -> None:
    import keras
    from models import save_network

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    if name == "Transformer":
        model, samples = transformer(), random.integers(1, VOCABULARY, (16, TOKENS), np.int32)
        samples[1, TOKENS // 2 :] = 0
    else:
        options = {"weights": None, "classes": 10, "classifier_activation": None}
        model = getattr(keras.applications, name)(input_shape=(SIDE, SIDE, 3), **options)
        patches = random.uniform(0, 255, (16, SIDE // 8, SIDE // 8, 3)).astype(np.float32)
        samples = patches.repeat(8, 1).repeat(8, 2)
    # Biases and scales start as 0, 1 or 1e-6, which would hide their misuse.
    for weight in model.trainable_weights:
        if weight.ndim == 1 or weight.name == "bias":
            weight.assign(weight + random.uniform(-0.1, 0.1, weight.shape).astype(np.float32))
    folder.mkdir(parents=True, exist_ok=True)
    save_network(model, folder, samples)
    np.savez(folder / "answers.npz", x=samples[:2], y=model(samples[:2], training=False))


def measure(model: Path, x: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    """The greatest error, as a share of what the input changes in the output; and the op count."""
    converted = tensorkiln.convert(model, signatures=["serving_default"])
    run = Interpreter(model_content=converted.to_bytes()).get_signature_runner()
    (got,) = run(**dict.fromkeys(run.get_input_details(), x)).values()
    return abs(got - y).max() / abs(y[0] - y[1]).max(), converted.report["ops"]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--folder", type=Path, default=WORK / "applications")
    arguments, failed = parser.parse_args(), []

    def row(name: str) -> list[object]:
        folder, cells = arguments.folder / name, [name]
        if not (folder / "answers.npz").exists():
            generate(name, folder)
        for model in (folder / "model.keras", folder / "saved_model"):
            try:
                error, ops = measure(model, **np.load(folder / "answers.npz"))
            except TensorkilnError as refusal:
                print(refusal, file=sys.stderr)
                error, ops = np.nan, 0
            if not error <= TOLERANCE:
                failed.append(f"{name}/{model.name}")
            cells += [f"{error:.1e}", ops]
        return cells

    heads = ["Model", "Error from .keras", "Ops", "Error from SavedModel", "Ops"]
    print_table(heads, map(row, arguments.names))
    sys.exit(f"wrong or refused: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
