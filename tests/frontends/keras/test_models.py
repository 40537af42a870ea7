"""How layers are put together: nesting, sharing, signatures, precision, and older files."""

import mmap
from itertools import pairwise

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

from support.keras_models import (
    KERAS,
    Toolkit,
    check_cases,
    each_format,
    each_version,
    edited,
    engines,
    randomize,
    sample_for,
    saved,
)
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import UsageError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.keras import import_keras
from tensorkiln.ir import F16, F32, I32, Const, Tensor


def block(t, *more):
    """Has weights that are trained and weights that are not, which .h5 stores apart."""
    return t.keras.Sequential([t.Dense(4), t.BatchNormalization(), t.Dense(4), *more])


def graph(t):
    a, b = t.keras.Input((4,)), t.keras.Input((4,))
    return t.keras.Model([a, b], [t.Add()([t.BatchNormalization()(a), b]), t.Dense(2)(b)])


def shared_layer(t):
    dense = t.Dense(4)
    return dense(t.Dense(4)(dense(t.vector)))


def shared_model(t):
    inner, chain = graph(t), block(t)
    first, _ = inner([chain(t.vector), t.other_vector])
    return inner([t.vector, first]), chain(first)


def shared_between_models(t):
    dense = t.Dense(4)
    first, second = t.keras.Sequential([dense]), t.keras.Sequential([dense, t.Dense(3)])
    return t.keras.Sequential([first, second])(t.vector)


def shared_with_wrappers(t):
    dense, slopes, cell = t.Dense(4), t.PReLU(), t.GRUCell(4)
    x = t.Dense(4, slopes)(t.Dense(4, slopes)(dense(t.vector)))
    x = t.TimeDistributed(dense)(t.RepeatVector(2)(x))
    return t.RNN(cell)(t.RNN(cell, return_sequences=True)(x))


def wrapped_first(t):
    dense = t.Dense(4)
    return t.Dense(4)(dense(t.TimeDistributed(dense)(t.steps)))


def frozen(t):
    outer = block(t, block(t), block(t))
    y = outer(t.vector)
    outer.layers[0].trainable = outer.layers[3].trainable = False
    whole = block(t, t.BatchNormalization())
    y = whole(y)
    whole.trainable = False
    return y


def namesakes(t):
    twins = [t.keras.Sequential([t.Dense(4, name="twin")]) for _ in range(2)]
    return twins[1](twins[0](t.vector))


def keyed(t):
    inputs = {name: t.keras.Input((4,), name=name) for name in "ba"}
    inner = t.keras.Model(inputs, {"z": t.Dense(2)(inputs["a"]), "y": t.Dense(3)(inputs["b"])})
    return inner({"a": t.vector, "b": t.other_vector})


def column(t):
    token = t.keras.Input((1,), dtype="int32")
    return t.keras.Model(token, t.Embedding(4, 2)(token))(t.tokens[:, :1, None])


@each_version
def test_nested_and_shared_layers(version, tmp_path):
    cases = [shared_layer, shared_model, shared_between_models, frozen, namesakes, keyed, column]
    check_cases([*cases, shared_with_wrappers, wrapped_first], version, tmp_path)


def signature_of(model, path, shapes=None):
    (signature,) = signatures(import_keras(saved(model, path), shapes or {}))
    assert signature.key == "serving_default"
    return signature


@each_version
@each_format
def test_lists_keep_their_order_and_dicts_are_sorted(version, suffix, tmp_path):
    t, path = Toolkit(version), tmp_path / f"model.{suffix}"
    y, state = t.GRU(2, return_state=True, name="z")(t.steps)
    last = t.Embedding(4, 2, name="a")(t.open_tokens)
    listed = signature_of(t.keras.Model([t.steps, t.open_tokens], [y, last, state]), path)
    assert list(listed.inputs) == ["steps", "open_tokens"]
    assert list(listed.outputs) == ["z", "a", "z_1"]
    assert str(listed.inputs["open_tokens"].type) == "tensor<?x?xi64>"
    named = signature_of(t.keras.Model(t.inputs, {"second": y, "first": last}), path)
    assert (list(named.inputs), list(named.outputs)) == (
        ["open_tokens", "steps"],
        ["first", "second"],
    )


def test_input_shapes_fix_what_is_dynamic(tmp_path):
    t = Toolkit(3)
    model = keras.Model(t.open_steps, t.Flatten(name="y")(t.open_steps))
    fixed = signature_of(model, tmp_path / "model.keras", {"open_steps": (2, 3, None)})
    assert fixed.outputs["y"].shape == (2, 12)


def test_a_model_that_never_saw_an_input_needs_a_shape(tmp_path):
    model = keras.Sequential([keras.layers.ReLU(name="relu")])
    with pytest.raises(UsageError, match="--input relu_input:"):
        signature_of(model, tmp_path / "model.keras")
    signature = signature_of(model, tmp_path / "model.keras", {"relu_input": (1, 3)})
    assert signature.outputs["relu"].shape == (1, 3)


@each_version
@pytest.mark.parametrize("policy", ["mixed_float16", "bfloat16"])
def test_half_precision_is_computed_in_float32(version, policy, tmp_path):
    t = Toolkit(version)
    x = t.keras.Input((4,), dtype="float16", name="x")
    layer = t.Dense(3, "tanh", dtype=policy, name="y")
    model = randomize(t.keras.Model(x, layer(x)))
    module = import_keras(saved(model, tmp_path / "model.keras"))
    (signature,) = signatures(module)
    assert (signature.inputs["x"].element, signature.outputs["y"].element) == (F16, F32)
    sample = sample_for("vector").astype("float16")
    kernel, bias = (np.asarray(weight, "float32") for weight in layer.get_weights())
    for run in engines(module).values():
        got = run({"x": sample})["y"]
        np.testing.assert_allclose(got, np.tanh(sample @ kernel + bias), atol=1e-6)
        np.testing.assert_allclose(got, np.asarray(model(sample), "float32"), atol=0.03)


def test_what_only_a_loss_uses_is_left_out(tmp_path):
    t = Toolkit(2)
    y = t.Dense(2)(t.vector)
    model = tf_keras.Model(t.vector, y)
    model.add_loss(t.Lambda(lambda y: tf.reduce_sum(y))(y))
    assert list(signature_of(model, tmp_path / "model.h5").outputs) == [model.output_names[0]]


@each_format
def test_weights_are_views_of_the_file(suffix, tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    module = import_keras(saved(model, tmp_path / f"model.{suffix}"))
    for array in (op.value for op in module.walk() if isinstance(op, Const)):
        while isinstance(array, np.ndarray):
            array = array.base
        assert isinstance(array.obj, mmap.mmap)


def test_lora_adapters_arrive_merged(tmp_path):
    check_cases([lambda t: t.Dense(3, lora_rank=2)(t.vector)], 3, tmp_path, ["keras"])


def test_a_chain_of_layers_may_be_deeper_than_pythons_stack(tmp_path):
    def lengthen(model):
        first, relu = model["config"]["layers"]
        names = [first["name"], *map(str, range(3000))]
        links = [relu | {"name": b, "inbound_nodes": [[[a, 0, 0]]]} for a, b in pairwise(names)]
        model["config"] |= {"layers": [first, *links[::-1]], "output_layers": [[names[-1], 0, 0]]}

    t = Toolkit(2)
    path = saved(tf_keras.Model(t.vector, t.ReLU()(t.vector)), tmp_path / "model.h5")
    assert sum(op.name == "tf.Relu" for op in import_keras(edited(path, lengthen)).walk()) == 3000


def test_sequential_models_of_keras_2_0(tmp_path):
    """They are bare lists with no InputLayer, and an Embedding's dtype is its input's."""

    def age(model):
        model["config"] = layers = model["config"]["layers"][1:]
        layers[0]["config"]["dtype"] = "int32"
        for option in ("time_major", "reset_after"):
            del layers[1]["config"][option]
        layers[2]["config"] = layers[2]["config"]["layers"][1:]

    t = Toolkit(2)
    recurrent = t.GRU(4, recurrent_activation="hard_sigmoid", reset_after=False)
    layers = [t.Embedding(4, 3, input_length=5, name="words"), recurrent, block(t)]
    model = randomize(tf_keras.Sequential(layers))
    module = import_keras(edited(saved(model, tmp_path / "model.h5"), age, "2.0.8"))
    assert signatures(module)[0].inputs["words_input"].type == Tensor((None, 5), I32)
    (got,) = Evaluator(module)({"words_input": sample_for("tokens")}).values()
    np.testing.assert_allclose(got, model(sample_for("tokens")), atol=1e-5)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_layers_mean_what_keras_converts_them_to(kind, tmp_path):
    t = Toolkit(2)
    layer = getattr(tf_keras.src.layers, f"CuDNN{kind}")(3, return_sequences=True)
    path = saved(randomize(tf_keras.Model(t.steps, layer(t.steps))), tmp_path / "model.h5")
    plain = getattr(t, kind)(3, return_sequences=True)
    plain.build((None, 5, 4))
    plain.set_weights(preprocess_weights_for_loading(plain, layer.get_weights()))
    (got,) = Evaluator(import_keras(path))({"steps": sample_for("steps")}).values()
    np.testing.assert_allclose(got, plain(sample_for("steps")), atol=1e-5)


@each_version
def test_the_layers_of_keras_applications(version, tmp_path):
    applications = KERAS[version].src.applications

    def scaled(t):
        x = applications.convnext.LayerScale(0.5, 4)(t.steps)
        x = applications.convnext.StochasticDepth(0.5)(x)
        return applications.inception_resnet_v2.CustomScaleLayer(0.2)([x, t.other_steps])

    check_cases([scaled], version, tmp_path)


def test_augmentation_is_off_even_where_keras_3_0_recorded_training(tmp_path):
    t = Toolkit(3)
    model = keras.Model(t.rgb, t.RandomFlip(name="y")(t.rgb, training=True))
    got = Evaluator(import_keras(saved(model, tmp_path / "model.keras")))(
        {"rgb": sample_for("rgb")}
    )
    np.testing.assert_array_equal(got["y"], sample_for("rgb"))


def test_masks_follow_the_version_that_saved_the_file(tmp_path):
    """Keras 3.15 hands a mask on through a recurrent layer, as Keras 2 does; 3.16 does not."""
    answers = {}
    for version in KERAS:
        t = Toolkit(version)
        y = t.SimpleRNN(2, name="y")(t.SimpleRNN(2, return_sequences=True)(t.embedded()))
        model = randomize(t.keras.Model(t.tokens, y))
        answers[version] = np.asarray(model(sample_for("tokens")))
    assert not np.allclose(answers[2], answers[3], atol=1e-3)
    path = edited(saved(model, tmp_path / "model.h5"), lambda config: None, "3.15.0")
    got = Evaluator(import_keras(path))({"tokens": sample_for("tokens")})["y"]
    np.testing.assert_allclose(got, answers[2], atol=1e-5)
