"""The file, its external data and its interface; and what is refused."""

import mmap
import random

import numpy as np
import onnx
import pytest

import tensorkiln
from support.commands import tensorkiln as command
from support.onnx_models import check, floats, model_of
from tensorkiln import ModelError
from tensorkiln.dialects.func import default_signature
from tensorkiln.errors import InternalError
from tensorkiln.frontends import import_model
from tensorkiln.frontends.onnx import import_proto
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.runtime.litert import LiteRT


def dense():
    return model_of("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", w=floats(64, 64))


def saved(model, path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **options)
    return path


def with_external_data(folder):
    return saved(dense(), folder / "model.onnx", save_as_external_data=True, location="weights")


def edited(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())
    return path


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


def test_weights_are_views_of_their_files(tmp_path):
    for path in saved(dense(), tmp_path / "whole"), with_external_data(tmp_path):
        ((_, weights),) = import_model(path).arrays()
        assert is_mapped(weights)
        check(path, {"x": floats(1, 64)}, atol=1e-4)


def test_external_data_past_four_gigabytes(tmp_path):
    path, weights = edited(with_external_data(tmp_path), offset=5 << 30), floats(64, 64)
    with (tmp_path / "weights").open("wb") as file:
        file.seek(5 << 30)  # It leaves a hole, which takes no space.
        file.write(weights.tobytes())
    ((_, read),) = import_model(path).arrays()
    assert np.array_equal(read, weights)


def test_a_model_caches_links_work(tmp_path):
    with_external_data(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for name, blob in ("model.onnx", "1a"), ("weights", "2b"):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    assert len(tensorkiln.convert(snapshot / "model.onnx").to_bytes()) > 4 * 64 * 64


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link", "up/secret"])
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    path = edited(with_external_data(tmp_path / "model"), location=location.format(tmp_path))
    (path.parent / "weights").rename(tmp_path / "secret")
    (path.parent / "link").symlink_to("../secret")
    (path.parent / "up").symlink_to("..")
    with pytest.raises(ModelError, match="outside the model's folder"):
        import_model(path)


def test_external_data_that_is_short_or_missing(tmp_path):
    path = edited(with_external_data(tmp_path), offset=8)
    with pytest.raises(ModelError, match=r"'w' has 16,376 bytes.*truncated"):
        import_model(path)
    with pytest.raises(ModelError, match="load them, or give the file's path"):
        import_proto(onnx.load(path, load_external_data=False))
    (tmp_path / "weights").unlink()
    with pytest.raises(ModelError, match="put that file beside the model"):
        import_model(path)


def test_external_data_is_never_overwritten(tmp_path):
    path = with_external_data(tmp_path)
    before = (tmp_path / "weights").read_bytes()
    assert command("convert", path, "-o", tmp_path / "weights").status != 0
    assert (tmp_path / "weights").read_bytes() == before


def test_the_interface_keeps_its_names_order_and_types():
    model = model_of(
        """g (int64[n] z, float[n] a, bool[1] m) => (float[n] q, int64[n] z, bool[1] b) {
            q = Neg(a)
            b = Not(m)
        }"""
    )
    content = check(model, {"z": np.int64([2**40]), "a": floats(1), "m": np.array([True])})
    signature = default_signature(import_tflite_bytes(content.to_bytes()))
    assert (list(signature.inputs), list(signature.outputs)) == (["z", "a", "m"], ["q", "z", "b"])


def test_tensors_in_typed_fields_and_sparse_ones():
    model = model_of("g (float[2] x) => (float[2] y) { w = Cast<to = 1>(h) y = Sum(x, w, s) }")
    make = onnx.helper.make_tensor
    model.graph.initializer.append(make("h", onnx.TensorProto.FLOAT16, [2], [1.5, -2]))
    parts = make("s", onnx.TensorProto.FLOAT, [1], [7]), make("i", onnx.TensorProto.INT64, [1], [1])
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2]))
    check(model, {"x": floats(2)})


def test_nodes_may_be_in_any_order_and_unused_ones_unknown():
    text = "g (float[2] x) => (float[2] y) { y = Neg(a) unused = local.Missing(x) a = Abs(x) }"
    content = tensorkiln.convert(model_of(text)).to_bytes()
    assert LiteRT(content)({"x": np.float32([-1, 2])})["y"].tolist() == [-1, -2]


def test_unsupported_ops_are_listed_at_once_with_their_modules():
    model = model_of(
        """g (float[2] x) => (float[2] y) {
            [first] a = local.Foo(x)
            [second] b = Relu<leak = 1>(x)
            c = Add(a, b)
            y = If(c) <
                then_branch = t () => (float[2] z) { [third] z = local.Bar(c) },
                else_branch = e () => (float[2] z) { [fourth] z = local.Foo(c) }>
        }"""
    )
    namespace = ": Net/encoder: Encoder/encoder.0: models.Block/foo: custom.foo.default"
    model.graph.node[0].metadata_props.add(key="namespace", value=namespace)
    with pytest.raises(ModelError) as raised:
        import_proto(model)
    assert str(raised.value).splitlines()[1:4] == [
        "  Relu at 'second': its attribute leak is not supported",
        "  local.Bar at 'third': it is not supported",
        "  local.Foo at 'first' (encoder.0: models.Block), 'fourth': it is not supported",
    ]


PLUGIN = """
from tensorkiln import composite

@composite("onnx.Affine")
def affine(x, y, *, scale):
    return x * scale + y
"""


def test_a_composite_defines_a_missing_op(tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(PLUGIN)
    text = "g (float[2] x) => (float[2] y) { y = local.Affine<scale = 3.0>(x, w) }"
    model = model_of(text, w=np.float32([1, 2]))
    content = tensorkiln.convert(model, plugins=[plugin]).to_bytes()
    assert LiteRT(content)({"x": np.float32([1, -1])})["y"].tolist() == [4, -1]
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("shift", 1))
    with pytest.raises(ModelError, match="lacks keyword-only parameters for the attributes shift"):
        tensorkiln.convert(model, plugins=[plugin])


def calling(*bodies):
    """Returns the text of functions F0, F1..., of which the graph calls the first."""
    head = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = (f"{head} F{n} (x) => (y) {{ {body} }}" for n, body in enumerate(bodies))
    return "y = local.F0(x) }" + "\n".join(functions)


DOUBLING = [f"a = local.F{n}(x) y = local.F{n}(a)" for n in range(1, 23)]
UNUSED = " ".join(f"u{n} = Neg(x)" for n in range(100))


@pytest.mark.parametrize(
    ("body", "opset", "cause"),
    [
        ("y = Dropout(x, half, yes) }", 17, "exported in training mode"),
        ("y, m, v = BatchNormalization<training_mode = 1>(x, w, w, w, w) }", 17, "training mode"),
        ("y, m, v, a, b = BatchNormalization(x, w, w, w, w) }", 9, "training mode"),
        ("a = Add(x, y) y = Neg(a) }", 17, "cycle"),
        ("y = Neg(nothing) }", 17, "'nothing', which nothing in the graph defines"),
        ("y = Neg(x) y = Abs(x) }", 17, "two nodes write 'y'"),
        ("y = Neg(x) }", 6, "opset 6"),
        ("y = Neg(x) }", 99, "opset 99"),
        ("y = Shape(x) }", 17, "'y' is i64, but stated as f32"),
        (calling("y = local.F0(x)"), 17, "recurse"),
        (calling(*DOUBLING, f"{UNUSED} y = Neg(x)"), 17, "over 200,000 nodes"),
    ],
    ids=range(11),
)
def test_refusals_name_the_cause(body, opset, cause):
    weights = {"half": np.float32(0.5), "yes": True, "w": floats(2)}
    with pytest.raises(ModelError, match=cause):
        import_proto(model_of("g (float[1, 2] x) => (float[1, 2] y) {" + body, opset, **weights))


def test_a_tensor_cannot_claim_more_than_it_holds():
    model = dense()
    model.graph.initializer[0].dims[0] = 2**50
    with pytest.raises(ModelError, match="truncated or damaged"):
        import_proto(model)


def test_truncated_files_are_refused(tmp_path):
    content = dense().SerializeToString()
    graph_end = content.index(b"\x42\x04\x0a\x00")  # The opsets follow the graph.
    for length in [*range(3, 90), *range(90, graph_end, 997), graph_end]:
        (path := tmp_path / f"{length}.onnx").write_bytes(content[:length])
        with pytest.raises(ModelError, match="truncated"):
            import_model(path)


def test_damaged_files_raise_only_model_errors(tmp_path):
    model = model_of(
        """g (float[n, 2, 4, 4] x) => (float[?, ?] y) {
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, k)
            b, c = Split<axis = 1>(a)
            d = Slice(b, one, two, two)
            e = AveragePool<kernel_shape = [1, 2]>(d)
            f = Transpose<perm = [0, 2, 3, 1]>(e)
            y = Flatten<axis = 2>(f)
        }""",
        k=floats(2, 2, 1, 1),
        one=np.int64([1]),
        two=np.int64([2]),
    )
    content, rng, refused = model.SerializeToString(), random.Random(0), 0
    for number in range(600):
        damaged = bytearray(content)
        damaged[rng.randrange(3, len(content))] = rng.choice([0, 1, 3, 7, 127, rng.randrange(256)])
        (path := tmp_path / str(number)).write_bytes(damaged)
        try:
            import_model(path)
        except ModelError as error:
            assert not isinstance(error, InternalError)
            refused += 1
    assert 300 < refused < 600
