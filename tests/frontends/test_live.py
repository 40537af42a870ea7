"""Models that are passed as Python objects."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support.keras_models import Toolkit, each_version, engines, randomize, sample_for
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.live import import_live

X, Y = sample_for("vector"), sample_for("other_vector")
SPEC = tf.TensorSpec([None, 4], name="x")


def assert_gives(model, inputs, outputs):
    """Names and their order included."""
    module = import_live(model)
    (signature,) = signatures(module)
    assert (list(signature.inputs), list(signature.outputs)) == (list(inputs), list(outputs))
    for run in engines(module).values():
        for got, right in zip(map(run(inputs).get, outputs), outputs.values()):
            np.testing.assert_allclose(got, right, atol=1e-5)


@each_version
@pytest.mark.parametrize("has_lambda", [False, True])
def test_a_functional_model_has_one_signature_with_or_without_code(version, has_lambda):
    t = Toolkit(version)
    last = t.Lambda(lambda x: x * 2, name="a") if has_lambda else t.ReLU(name="a")
    outputs = [t.Dense(2, name="z")(t.vector), last(t.Dropout(0.5)(t.other_vector))]
    model = randomize(t.keras.Model([t.vector, t.other_vector], outputs))
    assert_gives(model, {"vector": X, "other_vector": Y}, dict(zip("za", model([X, Y]))))


@each_version
def test_a_sequential_model_with_a_lambda(version):
    t = Toolkit(version)
    model = t.keras.Sequential([t.vector, t.Dense(2), t.Lambda(lambda x: x + 1, name="y")])
    assert_gives(model, {"vector": X}, {"y": model(X)})


@each_version
def test_a_subclassed_model(version):
    t = Toolkit(version)

    class Net(t.keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = t.Dense(3)

        def call(self, x):
            return self.dense(x) * 2

    with pytest.raises(ModelError, match="call it on an input first"):
        import_live(Net())
    right = (model := Net())(X)
    run = Evaluator(import_live(model))
    (name,) = run.signatures["serving_default"].inputs
    np.testing.assert_allclose(*run({name: X}).values(), right, atol=1e-5)


def test_another_back_end_cannot_trace_custom_code(monkeypatch):
    t = Toolkit(3)
    plain = keras.Sequential([t.vector, t.ReLU(name="y")])
    custom = keras.Sequential([t.vector, t.Lambda(lambda x: x + 1, name="mine")])
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    assert_gives(plain, {"vector": X}, {"y": np.maximum(X, 0)})
    with pytest.raises(ModelError, match="Lambda: 'mine'"):
        import_live(custom)


def test_functions_with_what_they_capture():
    scale, offset = tf.Variable(3.0), tf.constant(Y)
    function = tf.function(lambda x: {"z": x * scale, "a": x + offset}, input_signature=[SPEC])
    assert_gives(function, {"x": X}, {"a": X + Y, "z": X * 3})
    concrete = tf.function(lambda b, n, a: [b * n, a]).get_concrete_function(X, 2, Y)
    assert_gives(concrete, {"b": X, "a": Y}, {"output_0": X * 2, "output_1": Y})


def test_a_functions_effects_are_kept():
    total = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def accumulate(x):
        before = total.read_value()
        total.assign_add(x)
        return before

    for run in engines(import_live(accumulate)).values():
        assert [run({"x": np.float32(2)})["output_0"] for _ in range(3)] == [0, 2, 4]


class Scaler(tf.Module):
    def __init__(self):
        self.scale = tf.Variable(3.0)

    @tf.function(input_signature=[SPEC])
    def __call__(self, x):
        return {"y": x * self.scale}

    @tf.function(input_signature=[SPEC])
    def undo(self, x):
        return {"y": x / self.scale}


def test_a_module_offers_each_function_that_has_a_signature(tmp_path):
    run = Evaluator(import_live(Scaler()))
    np.testing.assert_allclose(run({"x": X}, "serving_default")["y"], X * 3)
    np.testing.assert_allclose(run({"x": X}, "undo")["y"], X / 3)
    tf.saved_model.save(module := Scaler(), str(tmp_path), {"only": module.undo})
    assert [x.key for x in signatures(import_live(tf.saved_model.load(str(tmp_path))))] == ["only"]


def test_a_table_needs_a_module_to_hold_it():
    holder = tf.Module()
    pairs = tf.lookup.KeyValueTensorInitializer(["a"], tf.constant([7], tf.int64))
    holder.table = tf.lookup.StaticHashTable(pairs, -1)
    words = tf.TensorSpec([2], tf.string, "x")
    holder.find = tf.function(lambda x: {"y": holder.table[x]}, input_signature=[words])
    with pytest.raises(ModelError, match="lookup table"):
        import_live(holder.find)
    assert_gives(holder, {"x": np.array([b"b", b"a"], object)}, {"y": [-1, 7]})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tf.function(lambda x: x), "needs an input_signature"),
        (tf.Module(), "needs a tf.function with an input_signature"),
        (lambda x: x, "cannot convert a function"),
    ],
)
def test_what_has_no_signature_is_refused(model, message):
    with pytest.raises(UsageError, match=message):
        tensorkiln.convert(model)
