import contextlib
import random
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

from support.commands import MNIST
from support.oracle import converted, sample
from support.tensorflow_files import assert_answers, check_saved_model, save, v1
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.frontends import import_model
from tensorkiln.frontends.tensorflow import import_saved_model
from tensorkiln.frontends.tensorflow.output_arguments import OUTPUT_ARGUMENTS
from tensorkiln.ir import OPS, UnknownOp

ROWS = tf.TensorSpec([None, 3])
X = sample(2, 3)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tf.Module()
    root.layers = {"a/b.c": [tf.Variable(sample(3, 3))], "unused": tf.Variable(1.0)}
    weights = root.layers["a/b.c"][0]

    def serve(x, bias):
        scanned = tf.scan(lambda total, row: total + row, x @ weights)
        values, indices = tf.math.top_k(tf.cond(bias > 0, lambda: scanned + bias, lambda: -x), 2)
        return {"values": values, "indices": indices}

    many = (lambda x: [x * float(n) for n in range(11)], ROWS)
    folder = tmp_path_factory.mktemp("model")
    return save(folder, root, serving_default=(serve, ROWS, tf.TensorSpec([])), many=many)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@contextlib.contextmanager
def editing(folder):
    message = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    yield message
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())


def check_both_signatures(folder):
    check_saved_model(folder, {"x": X, "bias": np.float32(1)}, ("many", {"x": X}))


def test_every_signature(folder):
    check_both_signatures(folder)


def test_names_and_order(folder):
    serving, many = signatures(import_saved_model(folder))
    assert (serving.key, [*serving.inputs], [*serving.outputs]) == (
        "serving_default",
        ["bias", "x"],
        ["indices", "values"],
    )
    assert list(many.outputs) == [f"output_{n}" for n in range(11)]
    assert many.inputs["x"].shape == (None, 3)
    assert [each.key for each in signatures(import_saved_model(folder, ["many"]))] == ["many"]


def test_signatures_share_a_function_only_if_they_wrap_the_same_one(tmp_path):
    root = tf.Module()
    root.gains = [tf.Variable(2.0), tf.Variable(3.0)]
    scale = tf.function(lambda x, gain: x * gain)
    first = (lambda x: scale(x, root.gains[0]), ROWS)
    second = (lambda x: scale(x, root.gains[1]), ROWS)
    save(tmp_path, root, a=first, b=first, c=second)
    a, b, c = signatures(import_saved_model(tmp_path))
    assert a.function is b.function is not c.function
    check_saved_model(tmp_path, *((key, {"x": X}) for key in "abc"))


def test_text_form(folder):
    with editing(folder) as message:
        (folder / "saved_model.pbtxt").write_text(text_format.MessageToString(message))
    (folder / "saved_model.pb").unlink()
    check_both_signatures(folder)


def test_without_op_definitions_or_object_graph(folder, original):
    with editing(folder) as message:
        message.meta_graphs[0].meta_info_def.ClearField("stripped_op_list")
        message.meta_graphs[0].ClearField("object_graph_def")
    inputs = {"x": X, "bias": np.float32(1)}
    outputs = tf.saved_model.load(str(original)).signatures["serving_default"](**inputs)
    assert_answers(import_saved_model(folder), [(None, inputs, outputs)])


def test_output_arguments_are_tensorflows():
    declared = {name.removeprefix("tf.") for name in OPS if name.startswith("tf.")}
    for name in declared | OUTPUT_ARGUMENTS.keys():
        definition = op_def_registry.get(name)
        outputs = [each.name for each in definition.output_arg] if definition else []
        assert OUTPUT_ARGUMENTS.get(name, "").split() == (outputs if outputs[1:] else []), name


def test_keras_3_model_inside_a_module(tmp_path):
    root = tf.Module()
    root.model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3), keras.layers.Dense(3)])
    check_saved_model(
        save(tmp_path, root, serving_default=(lambda x: root.model(x), ROWS)), {"x": X}
    )


@pytest.mark.parametrize("use_resource", [False, True], ids=["reference", "resource"])
def test_tf1(tmp_path, use_resource):
    vocabulary, folder = tmp_path / "words.txt", tmp_path / "model"
    vocabulary.write_text("a\nb\nc\nd\n")
    with (
        tf.Graph().as_default(),
        v1.Session() as session,
        v1.variable_scope("", use_resource=use_resource),
    ):
        words = v1.placeholder(tf.string, [None])
        filled = v1.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        ids = v1.lookup.StaticHashTable(filled, 0).lookup(words)
        parts = v1.get_variable("embedding", [4, 3], partitioner=v1.fixed_size_partitioner(2))
        calls = v1.get_variable("calls", initializer=1.0)
        y = tf.gather(tf.convert_to_tensor(parts), ids) * v1.assign_add(calls, 1.0)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(
            session, str(folder), {"words": words}, {"y": y}, v1.tables_initializer()
        )
        session.run(v1.tables_initializer())
        asked = np.array([b"d", b"?", b"b"], object)
        answers = [
            (None, {"words": asked}, session.run({"y": y}, {words: asked})) for _ in range(2)
        ]
    vocabulary.unlink()
    assert_answers(import_saved_model(folder), answers)


def test_undeclared_ops_are_all_listed(tmp_path):
    def classify(text):
        words = tf.strings.split(tf.strings.lower(text)).values
        return tf.cast(tf.strings.to_hash_bucket_fast(words, 9), tf.float32)

    module = import_saved_model(
        save(tmp_path, serving_default=(classify, tf.TensorSpec([2], tf.string)))
    )
    assert any(op.loc == "StringLower" for op in module.walk() if isinstance(op, UnknownOp))
    with pytest.raises(ModelError, match=r"(?s)StringLower.*StringSplitV2.*StringToHashBucketFast"):
        converted(module)


def test_unknown_signature(folder):
    with pytest.raises(
        ModelError, match=r"no signature 'serve'. Choose from: many, serving_default"
    ):
        import_saved_model(folder, ["serve"])


def test_the_file_that_is_named_is_read_and_not_its_neighbour(folder):
    shutil.copy(folder / "saved_model.pb", folder / "older.pb")
    with editing(folder) as message:
        del message.meta_graphs[0].signature_def["many"]
    assert len(signatures(import_model(folder / "older.pb"))) == 2


@pytest.mark.parametrize(
    "name",
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"],
)
def test_truncated_and_missing_files_are_named(folder, name):
    path = folder / name
    for damage in (lambda: path.write_bytes(path.read_bytes()[:20]), path.unlink):
        damage()
        with pytest.raises(ModelError, match=path.name) as raised:
            import_saved_model(folder)
        assert str(raised.value).startswith(str(folder))


def test_mutations_give_a_model_or_a_model_error(tmp_path):
    folder = shutil.copytree(MNIST, tmp_path / "model")  # A new export's bytes differ in each run.
    path, seeded, refused = folder / "saved_model.pb", random.Random(0), 0
    data = path.read_bytes()
    for _ in range(400):
        mutated = bytearray(data)
        for _ in range(seeded.choice([1, 2, 8])):
            mutated[seeded.randrange(len(data))] ^= 1 << seeded.randrange(7)
        path.write_bytes(mutated)
        try:
            converted(import_saved_model(folder, ["serving_default"]))
        except ModelError:
            refused += 1
    assert 0 < refused < 400
