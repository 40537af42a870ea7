import random

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import converted, sample
from support.tensorflow_files import assert_answers, check_graph, v1, write_graph
from tensorkiln import convert
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.frontends.tensorflow import import_graph_def, is_graph_def

X, W = sample(2, 3), sample(3, 4)


def network():
    x = v1.placeholder(tf.float32, [None, 3], "x")
    gain = v1.placeholder(tf.float32, [], "gain")
    left, right = tf.split(tf.matmul(x, W, name="hidden"), 2, 1, name="halves")
    v1.summary.scalar("gain", gain)
    tf.constant(1.0, name="stray")
    return tf.cond(gain > 0, lambda: left * gain, lambda: left) - right


@pytest.fixture
def path(tmp_path):
    write_graph(tmp_path / "graph.pb", network)
    return tmp_path / "graph.pb"


def interface(module):
    (signature,) = signatures(module)
    return {name: str(x.type) for name, x in signature.inputs.items()}, list(signature.outputs)


@pytest.mark.parametrize("as_text", [False, True])
def test_inputs_and_outputs_are_found(path, as_text):
    if as_text:
        path.write_text(
            f"# A comment.\n{v1.GraphDef.FromString(path.read_bytes())}\nnew_field {{ a: 1 }}"
        )
    assert is_graph_def(path.read_bytes()[:64])
    module = import_graph_def(path)
    assert interface(module) == ({"x": "tensor<?x3xf32>", "gain": "tensor<f32>"}, ["y0"])
    expected = {"y0": (X @ W)[:, :2] * 2 - (X @ W)[:, 2:]}
    assert_answers(module, [(None, {"x": X, "gain": np.float32(2)}, expected)])


@pytest.mark.parametrize(
    "head", [b"", b"\x08\x01\x12\x05", b"\x08\x07\x12\x07pytorch", b"\n\nmodule {", b"TFL3"]
)
def test_other_files_are_not_graph_defs(head):
    assert not is_graph_def(head)


def test_cut_keeps_the_users_names_and_infers_shapes(path):
    module = import_graph_def(path, {"halves:1": (5, 2), "hidden:0": None}, ["y0:0", "halves"])
    inputs = {"halves:1": "tensor<5x2xf32>", "hidden": "tensor<?x4xf32>", "gain": "tensor<f32>"}
    assert interface(module) == (inputs, ["y0", "halves"])


def test_cut_past_ops_that_we_do_not_know(tmp_path):
    def build():
        audio, _ = tf.audio.decode_wav(v1.placeholder(tf.string, []), name="decoded")
        return audio * 2

    write_graph(tmp_path / "graph.pb", build)
    module = import_graph_def(tmp_path / "graph.pb", {"decoded": (2, 3)})
    assert_answers(module, [(None, {"decoded": X}, {"y0": X * 2})])


def test_recorded_shapes_yield_to_the_users(tmp_path):
    graph = write_graph(
        tmp_path / "graph.pb", lambda: tf.exp(v1.placeholder(tf.float32, [1, 3], "x"))
    )
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    module = import_graph_def(tmp_path / "graph.pb", {"x": (2, 3)})
    assert_answers(module, [(None, {"x": X}, {"y0": np.exp(X)})])


def test_unknown_ops_that_only_an_assert_uses_vanish(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [2, 3], "x")
        with tf.control_dependencies([tf.Assert(x[0, 0] < 99, [tf.strings.as_string(x)])]):
            return -x

    assert "tfl.if" not in check_graph(tmp_path / "graph.pb", build, {"x": X})


def test_table(tmp_path):
    def build():
        filled = v1.lookup.KeyValueTensorInitializer(np.int64([3, 9]), np.float32([0.5, 2]))
        return v1.lookup.StaticHashTable(filled, -1.0).lookup(v1.placeholder(tf.int64, [3], "x"))

    check_graph(tmp_path / "graph.pb", build, {"x": np.int64([9, 4, 3])})


def test_near_names_are_suggested(path):
    with pytest.raises(
        ModelError, match=r"graph.pb: there is no tensor 'hiden'. Did you mean 'hidden'"
    ):
        import_graph_def(path, {"hiden": None})
    with pytest.raises(ModelError, match=r"'halfs'. Did you mean 'halves'"):
        import_graph_def(path, {}, ["halfs"])
    with pytest.raises(ModelError, match=r"'halves'.*output 2 is used, but it has 2"):
        import_graph_def(path, {}, ["halves:2"])


def test_graph_that_is_not_frozen(tmp_path):
    def build():
        return v1.placeholder(tf.float32, [3], "x") * v1.get_variable("w", [3], use_resource=False)

    write_graph(tmp_path / "graph.pb", build)
    with pytest.raises(ModelError, match=r"variable 'w' has no value in the file. Freeze"):
        import_graph_def(tmp_path / "graph.pb")


def written(path, *nodes, functions=()):
    placeholder = (
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    )
    listed = [
        f'node {{ name: "{name}" op: "{op}" input: "{source}" }}' for name, op, source in nodes
    ]
    path.write_text("\n".join([placeholder, *listed, "library {", *functions, "}"]))
    return path


def function(name, *callees):
    sources = ["x", *(f"n{place}:y:0" for place in range(len(callees)))]
    nodes = [
        f'node_def {{ name: "n{n}" op: "{f}" input: "{sources[n]}" }}'
        for n, f in enumerate(callees)
    ]
    return f"""function {{
        signature {{ name: "{name}" input_arg {{ name: "x" }}
            output_arg {{ name: "y" type: DT_FLOAT }} }}
        {" ".join(nodes)} ret {{ key: "y" value: "{sources[-1]}" }} }}"""


def test_depth_of_graph_needs_no_recursion(tmp_path):
    chain = [(f"n{n}", "Neg", f"n{n - 1}" if n else "x") for n in range(3000)]
    module = import_graph_def(written(tmp_path / "graph.pbtxt", *chain[::-1]))
    assert sum(op.name == "tf.Neg" for op in module.walk()) == 3000


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([function("f0", "f0")], "recurse"),
        (
            [function(f"f{n}", f"f{n + 1}", f"f{n + 1}") for n in range(40)] + [function("f40")],
            "expand",
        ),
        ([function(f"f{n}", f"f{n + 1}") for n in range(80)] + [function("f80")], "deeper than 64"),
    ],
)
def test_runaway_calls_are_refused(tmp_path, functions, message):
    with pytest.raises(ModelError, match=message):
        import_graph_def(written(tmp_path / "graph.pbtxt", ("y", "f0", "x"), functions=functions))


def test_cycle_is_refused(tmp_path):
    with pytest.raises(ModelError, match="depends on its own result"):
        import_graph_def(
            written(tmp_path / "graph.pbtxt", ("a", "Neg", "b"), ("b", "Neg", "a")), {}, ["a"]
        )


def test_rewired_graphs_give_a_model_or_a_model_error(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [2, 3], "x")
        return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: -row), x)

    path, seeded, refused = tmp_path / "graph.pb", random.Random(0), 0
    whole = write_graph(path, build).as_graph_def()
    for _ in range(400):
        graph = v1.GraphDef.FromString(whole.SerializeToString())
        node, other = seeded.choice(graph.node), seeded.choice(graph.node)
        match seeded.randrange(5):
            case 0:
                node.op = other.op
            case 1 if node.input:
                node.input[seeded.randrange(len(node.input))] = other.name
            case 2 if node.input:
                del node.input[seeded.randrange(len(node.input))]
            case 3 if node.attr and other.attr:
                ours, theirs = (
                    each.attr[seeded.choice(sorted(each.attr))] for each in (node, other)
                )
                ours.CopyFrom(theirs)
            case _:
                node.input.append(other.name)
        path.write_bytes(graph.SerializeToString())
        try:
            converted(import_graph_def(path, {}, ["y0"]))
        except ModelError:
            refused += 1
    assert 0 < refused < 400


def test_text_ops_are_listed_at_once_and_alone(tmp_path):
    def graph():
        words = tf.strings.split(v1.placeholder(tf.string, [None], "text"))
        grams = tf.map_fn(lambda gram: tf.identity(gram), tf.strings.ngrams(words, 2).values)
        return tf.identity(tf.strings.to_hash_bucket_fast(grams, 9) + 1, "y")

    with tf.Graph().as_default() as built:
        graph()
    (tmp_path / "text.pb").write_bytes(built.as_graph_def().SerializeToString())
    with pytest.raises(ModelError) as raised:
        convert(tmp_path / "text.pb", output_tensors=["y"])
    message = str(raised.value)
    assert all(f"String{name}" in message for name in ("SplitV2", "NGrams", "ToHashBucketFast"))
    assert "tf.Cast" not in message


def test_a_graph_cut_after_its_audio_front_end_takes_floats(tmp_path):
    with tf.Graph().as_default() as built:
        audio, _ = tf.audio.decode_wav(v1.placeholder(tf.string, [], "wav"), name="decoded")
        tf.tanh(audio, "y")
    (tmp_path / "audio.pb").write_bytes(built.as_graph_def().SerializeToString())
    report = convert(tmp_path / "audio.pb", inputs={"decoded": (4, 1)}, output_tensors=["y"]).report
    assert report["signatures"]["serving_default"]["inputs"]["decoded"]["dtype"] == "float32"
