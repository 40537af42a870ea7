"""What TensorFlow's own converter writes comes back with the same answers and op versions."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from support.tflite_files import run_seeded, unpack
from tensorkiln.backends.tflite.runtime_verify import verify_runtime_support
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import verify

RANDOM = np.random.default_rng(0)
FILTER = RANDOM.normal(size=(3, 3, 4, 32)).astype(np.float32)
MATRIX = RANDOM.normal(size=(32, 64)).astype(np.float32) * (RANDOM.random((32, 64)) < 0.1)
IMAGE = 1, 4, 4, 4


def converter(body, shape, holder=None, **settings):
    traced = tf.function(body).get_concrete_function(tf.TensorSpec(shape))
    made = tf.lite.TFLiteConverter.from_concrete_functions([traced], holder or tf.Module())
    vars(made).update(settings)
    return made


def layers(x):
    x = tf.nn.relu6(tf.nn.conv2d(x, FILTER, 1, "SAME") + 1.0)
    return tf.nn.softmax(tf.matmul(tf.reduce_mean(x + tf.tanh(x), [1, 2]), MATRIX))


def quantized(*ops):
    made = converter(layers, IMAGE, optimizations=[tf.lite.Optimize.DEFAULT])
    if ops:
        made.representative_dataset = lambda: ([RANDOM.random(IMAGE, np.float32)] for _ in "ab")
        made.target_spec.supported_ops = set(ops)
    return made


def control_flow():
    def body(x):
        def step(i, grown):
            row = tf.cond(i > 1, lambda: x * 2.0, lambda: x - 1.0)
            return i + 1, tf.concat([grown, row], 0)

        shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
        return tf.while_loop(lambda i, _: i < 3, step, (0, x), shapes)[1]

    return converter(body, (None, 3))


def state():
    holder = tf.Module()
    holder.total = tf.Variable([1.0, 2.0])
    return converter(lambda x: holder.total.assign_add(x) * 2.0, (2,), holder)


def fused_lstm():
    model = tf_keras.Sequential([tf_keras.layers.LSTM(4, batch_input_shape=(1, 3, 2))])
    return tf.lite.TFLiteConverter.from_keras_model(model)


CONVERTERS = {
    "dynamic": quantized,
    "int8": lambda: quantized(tf.lite.OpsSet.TFLITE_BUILTINS_INT8),
    "int16x8": lambda: quantized(
        tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    ),
    "sparse": lambda: converter(
        layers, IMAGE, optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    ),
    "offsets": lambda: converter(layers, IMAGE, _experimental_use_buffer_offset=True),
    "control flow": control_flow,
    "state": state,
    "fused lstm": fused_lstm,
}


def versions(data):
    return {code.builtinCode: code.version for code in unpack(data).operatorCodes}


@pytest.mark.parametrize("name", CONVERTERS)
def test_same_answers_and_versions(name):
    source = CONVERTERS[name]().convert()
    module = import_tflite_bytes(source)
    verify(module)
    verify_runtime_support(module)
    assert not any(isinstance(op, tfl.Foreign) for op in module.walk())
    data = export_tflite(module).to_bytes()
    assert run_seeded(data) == run_seeded(source)
    if name == "int16x8":  # It declares the versions of the int8 kernels.
        assert all(versions(data)[code] >= version for code, version in versions(source).items())
    else:
        assert versions(data) == versions(source)
    assert len(data) < len(source)
