"""Recurrent layers as Keras 3 and tf-keras save them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support.oracle import sample
from support.tensorflow_files import assert_answers, check_saved_model, save
from tensorkiln.frontends.live import import_live

LAYERS = {
    "lstm": lambda k: [k.LSTM(3)],
    "stacked": lambda k: [k.GRU(3, return_sequences=True), k.SimpleRNN(2)],
    "bidirectional": lambda k: [k.Bidirectional(k.LSTM(2, return_sequences=True))],
    "masked": lambda k: [k.Masking(), k.GRU(3, return_sequences=True), k.LSTM(2)],
}
LIBRARIES = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])


def padded(batch, steps):
    x = sample(batch, steps, 2)
    x[0, -1] = 0
    return x


@LIBRARIES
@pytest.mark.parametrize("shape", [[2, 4, 2], [None, None, 2]], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(library, shape, name):
    library.utils.set_random_seed(0)
    model = library.Sequential([library.Input((None, 2)), *LAYERS[name](library.layers)])
    function = tf.function(lambda x: model(x), autograph=False)
    concrete = function.get_concrete_function(tf.TensorSpec(shape, name="x"))
    batches = [padded(2, 4), *([padded(3, 2), padded(1, 5)] if None in shape else []), padded(2, 4)]
    calls = [(None, {"x": x}, {"output_0": concrete(tf.constant(x))}) for x in batches]
    assert_answers(import_live(concrete), calls)


def test_dropout_leaves_no_state(tmp_path):
    model = keras.Sequential([keras.Input((4, 2)), keras.layers.LSTM(3, dropout=0.5)])
    model.export(
        str(tmp_path), input_signature=[tf.TensorSpec([None, 4, 2], name="x")], verbose=False
    )
    ops = check_saved_model(tmp_path, {"x": padded(2, 4)}, {"x": padded(2, 4)})
    assert not {"tfl.var_handle", "tfl.call_once"} & ops.keys()


def test_words_are_looked_up_and_masked(tmp_path):
    layers, words = tf_keras.layers, tf_keras.Input((3,), dtype="string", name="x")
    ids = layers.StringLookup(vocabulary=["a", "b"], mask_token="")(words)
    model = tf_keras.Model(words, layers.SimpleRNN(2)(layers.Embedding(4, 2, mask_zero=True)(ids)))
    model.save(str(tmp_path))
    check_saved_model(tmp_path, {"x": np.array([[b"b", b"?", b""]], object)})


def test_greedy_decoder(tmp_path):
    root = tf.Module()
    root.weights = tf.Variable(sample(3, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def decode(x):
        tokens = tf.TensorArray(tf.int64, 0, dynamic_size=True).write(0, np.int64([1]))
        for step in tf.range(6):
            x = tf.tanh(x @ root.weights + tf.cast(tf.reduce_sum(tokens.stack()), tf.float32) / 9)
            token = tf.argmax(x[-1:], -1)
            tokens = tokens.write(step + 1, token)
            if token[0] == 2:
                break
        tf.print("decoded", x)
        return tokens.stack(), x

    tf.saved_model.save(root, str(tmp_path), decode)
    check_saved_model(tmp_path, {"x": sample(2, 3)}, {"x": -sample(1, 3)}, {"x": sample(1, 3)})


def test_stateful_layer_remembers(tmp_path):
    layer = tf_keras.layers.LSTM(3, stateful=True)
    layer.build((1, 4, 2))
    root = tf.Module()
    root.weights = [*layer.weights, *layer.states]
    save(tmp_path, root, serving_default=(lambda x: layer(x), tf.TensorSpec([1, 4, 2])))
    ops = check_saved_model(tmp_path, *[{"x": np.ones((1, 4, 2), np.float32)}] * 3)
    assert ops["tfl.read_variable"] == 2
