"""SavedModels as TensorFlow Hub has them: callable but without a signature, or TF1 modules."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support.oracle import sample
from support.tensorflow_files import assert_answers, v1
from tensorkiln.errors import ModelError
from tensorkiln.frontends.tensorflow import import_saved_model

ROWS, WORDS = tf.TensorSpec([None, 3]), tf.TensorSpec([None], tf.string)
X, ASKED = sample(2, 3), np.array([b"c", b"?"], object)


def without_signature(root, folder):
    tf.saved_model.save(root, str(folder), signatures={})
    return folder


def test_the_trace_for_inference_is_called_with_its_defaults(tmp_path):
    class Encoder(tf.Module):
        def __init__(self, vocabulary):
            filled = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
            self.table = tf.lookup.StaticHashTable(filled, 0)
            self.rows, self.offset = tf.Variable(sample(3, 3)), tf.constant(sample(64, 3))

        @tf.function(autograph=False)
        def __call__(self, inputs, training=True, gain=0.5, *, mode="sum"):
            x = inputs["x"] + tf.gather(self.rows, self.table[inputs["words"]]) + self.offset[1]
            x = x * gain * (7.0 if training else 1.0)
            return {"y": x, "pooled": getattr(tf, f"reduce_{mode}")(x, 1)}

    (tmp_path / "words.txt").write_text("a\nb\nc\n")
    root = Encoder(tmp_path / "words.txt")
    for training, mode in (True, "sum"), (False, "max"), (False, "sum"):
        given = {"x": ROWS, "words": WORDS}, training, tf.TensorSpec([])
        root.__call__.get_concrete_function(*given, mode=mode)
    inputs = {"words": ASKED, "x": X}
    right = root({"x": tf.constant(X), "words": tf.constant(ASKED)}, False, tf.constant(0.5))
    module = import_saved_model(without_signature(root, tmp_path / "model"))
    assert_answers(module, [("serving_default", inputs, right)])


def test_a_keras_model(tmp_path):
    layers = tf_keras.layers
    model = tf_keras.Sequential([layers.Input((3,)), layers.Dense(2), layers.Dropout(0.5)])
    module = import_saved_model(without_signature(model, tmp_path))
    assert_answers(module, [(None, {"inputs": X}, {"output_0": model(X)})])


def test_an_only_function_with_lists(tmp_path):
    root = tf.Module()
    root.both = tf.function(lambda pair: (pair[0] - pair[1], None, pair[0] * 2))
    root.both.get_concrete_function([ROWS, ROWS])
    calls = [(None, {"pair_0": X, "pair_1": -X}, {"output_0": 2 * X, "output_1": 2 * X})]
    assert_answers(import_saved_model(without_signature(root, tmp_path)), calls)


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([], "no traced __call__"),
        ([(ROWS, True)], "0 traces for inference"),
        ([(ROWS, False), (tf.TensorSpec([4]), False)], "2 traces for inference"),
        ([(tf.RaggedTensorSpec([2, None]), False)], "other than dense tensors"),
    ],
)
def test_an_unclear_call_is_refused(calls, message, tmp_path):
    root = tf.Module()
    root.__call__ = tf.function(lambda x, training: x * 2)
    for call in calls:
        root.__call__.get_concrete_function(*call)
    with pytest.raises(ModelError, match=f"it has no signature, and .*{message}.*signatures="):
        import_saved_model(without_signature(root, tmp_path))


def test_a_tf1_module_names_no_restore_op_and_no_initializer(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        pairs = v1.lookup.KeyValueTensorInitializer(["a", "c"], tf.constant([1, 3], tf.int64))
        ids = v1.lookup.StaticHashTable(pairs, 0).lookup(words)
        parts = v1.get_variable("rows", [4, 3], partitioner=v1.fixed_size_partitioner(2))
        y = tf.gather(tf.convert_to_tensor(parts), ids) * v1.get_variable("gain", [3])
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "module"))
        signature = v1.saved_model.predict_signature_def({"words": words}, {"y": y})
        builder.add_meta_graph_and_variables(session, [], {"default": signature})
        builder._saved_model.meta_graphs[0].ClearField("saver_def")
        builder.save()
        session.run(v1.tables_initializer())
        right = session.run({"y": y}, {words: ASKED})
    assert_answers(import_saved_model(tmp_path / "module"), [("default", {"words": ASKED}, right)])
