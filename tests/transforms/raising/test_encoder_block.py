"""One encoder block, however it was written, raises to the same nn ops."""

import jax
import keras
import numpy as np
import pytest

import tensorkiln
from support.jax_programs import imported
from support.nn_graphs import normal
from tensorkiln import pipeline
from tensorkiln.api.source import Source
from tensorkiln.dialects import nn
from tensorkiln.evaluate import Evaluator
from tensorkiln.transforms.raising import raise_to_nn

X = normal(2, 5, 8)
BLOCK = ["nn.attention", "nn.layer_norm", "nn.gelu", "nn.layer_norm"]


def keras_block():
    keras.utils.set_random_seed(0)
    x = keras.Input((5, 8), batch_size=2)
    y = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(2, 4)(x, x))
    hidden = keras.layers.Dense(8)(keras.layers.Dense(16, "gelu")(y))
    model = keras.Model(x, keras.layers.LayerNormalization()(y + hidden))
    model.set_weights([normal(*w.shape, seed=i) / 2 for i, w in enumerate(model.get_weights())])
    return model


def jax_block(x):
    def norm(x):
        return jax.nn.standardize(x, epsilon=1e-3) * normal(8) + normal(8, seed=1)

    q, k, v = ((x @ normal(8, 8, seed=i) / 2).reshape(2, 5, 2, 4) for i in range(3))
    weights = jax.nn.softmax(jax.numpy.einsum("bqhd,bkhd->bhqk", q, k) / 2)
    y = norm(x + jax.numpy.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ normal(8, 8))
    return norm(y + jax.nn.gelu(y @ normal(8, 16), approximate=False) @ normal(16, 8))


def block_from(source, folder):
    if source == "jax":
        return imported(jax_block, X)
    path = folder / ("block" if source == "saved_model" else f"block.{source}")
    if source == "saved_model":
        keras_block().export(path, verbose=False)
    elif source == "keras":
        keras_block().save(path)
    else:
        tensorkiln.convert(keras_block()).save(path)
    return Source(path).module


def answer(module):
    engine = Evaluator(module)
    (name,) = next(iter(engine.signatures.values())).inputs
    return next(iter(engine({name: X}).values()))


@pytest.mark.parametrize("is_converted", [False, True])
@pytest.mark.parametrize("source", ["keras", "saved_model", "jax", "tflite"])
def test_the_same_ops_are_found(source, is_converted, tmp_path):
    module = block_from(source, tmp_path)
    right = answer(module)
    if is_converted:
        pipeline.compile_for(module)
    else:
        pipeline.run(module, pipeline.stablehlo_to_tf())
    raise_to_nn(module)
    (function, *_) = (each.function for each in Evaluator(module).signatures.values())
    assert [op.name for op in function.walk() if isinstance(op, nn.NnOp)] == BLOCK
    np.testing.assert_allclose(answer(module), right, 1e-4, 1e-4)
