import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.tflite_files import exported, floats, function, interpreter, metadata, run, unpack
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tf, tfl
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.evaluate import Evaluator
from tensorkiln.formats.tflite import container
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import F32, I2, I4, I8, I32, Module, Quantized, Tensor, const
from tensorkiln.text import print_module

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 64)).astype(np.float32)
WEIGHTS = RANDOM.normal(size=(64, 64)).astype(np.float32)


def layers():
    def build(x):
        for weights in (WEIGHTS, WEIGHTS.T, WEIGHTS.copy()):
            op = tfl.FullyConnected(x, const(weights), const(np.ones(64, np.float32)))
            op.loc, x = "dense", op.result
        return {"y": x}

    return Module.of(function(build, x=floats(None, 64)))


def test_names_and_order_are_the_signature_s():
    data = exported(
        lambda z, a: {"sum": tfl.Add(z, a).result, "less": tfl.Sub(z, a).result},
        z=floats(None, 2),
        a=floats(2),
    )
    loaded = interpreter(data)
    assert [each["name"] for each in loaded.get_input_details()] == ["z", "a"]
    assert [each["name"] for each in loaded.get_output_details()] == ["sum", "less"]
    assert loaded.get_input_details()[0]["shape_signature"].tolist() == [-1, 2]
    assert run(data, z=X[:, :2], a=X[0, :2])["less"].shape == (2, 2)


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("type", [floats(2, 64), floats(None, None), Tensor(None, F32)], ids=str)
def test_an_output_may_be_an_input_a_constant_or_another_output(type, xnnpack):
    def build(x):
        twice = tfl.Neg(x).result
        return {"same": x, "fixed": const([1.0, 2.0]), "a": twice, "b": twice}

    data = exported(build, x=type)
    names = [each["name"] for each in interpreter(data).get_output_details()]
    assert names == ["same", "fixed", "a", "b"]
    expected = {"same": X, "fixed": [1, 2], "a": -X, "b": -X}
    np.testing.assert_equal(run(data, x=X, xnnpack=xnnpack), expected)


def test_signatures_share_their_weights():
    def dense(key):
        return function(
            lambda x: tfl.FullyConnected(x, const(WEIGHTS.copy())), key, x=floats(2, 64)
        )

    data = export_tflite(Module.of(dense("b"), dense("a"))).to_bytes()
    assert len(data) < 1.1 * WEIGHTS.nbytes
    assert [each.signatureKey for each in unpack(data).signatureDefs] == [b"b", b"a"]
    np.testing.assert_allclose(run(data, "a", x=X)["y"], X @ WEIGHTS.T, atol=1e-5)


def test_the_module_is_unchanged_and_the_bytes_are_repeatable():
    module = layers()
    before, file = print_module(module), export_tflite(module)
    assert print_module(module) == before
    assert file.to_bytes() == file.to_bytes() == export_tflite(layers()).to_bytes()
    assert (file.size, file.op_counts) == (len(file.to_bytes()), {"FULLY_CONNECTED": 3})


def test_inner_tensors_have_unique_names_and_can_be_found():
    module = layers()
    file = export_tflite(module)
    names = [each.name.decode() for each in unpack(file.to_bytes()).subgraphs[0].tensors]
    assert len(set(names)) == len(names)
    places = [file.tensor_indices()[op.result] for op in module.walk() if isinstance(op, tfl.TflOp)]
    assert [names[index] for _, index in places] == ["dense", "dense_1", "y"]
    assert names[1:3] == ["dense/filter", "dense/bias"]


def test_buffers_are_shared_aligned_and_never_empty():
    data = export_tflite(layers()).to_bytes()
    model, start = schema.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    arrays = [model.Buffers(n).DataAsNumpy() for n in range(1, model.BuffersLength())]
    assert [len(each) for each in arrays] == [WEIGHTS.nbytes, 256, WEIGHTS.nbytes, 16]
    assert all((each.ctypes.data - start) % 16 == 0 for each in arrays)


def test_strip_keeps_only_the_interface_s_names():
    whole, stripped = (export_tflite(layers(), strip=strip).to_bytes() for strip in (False, True))
    model = unpack(stripped)
    assert [each.name for each in model.subgraphs[0].tensors if each.name] == [b"x", b"y"]
    assert not metadata(model) and not model.description
    np.testing.assert_equal(run(stripped, x=X), run(whole, x=X))


def test_buffers_go_to_offsets_when_they_do_not_fit(monkeypatch):
    inline = export_tflite(layers()).to_bytes()
    monkeypatch.setattr(container, "MAX_INLINE_BYTES", 1000)
    data = export_tflite(layers()).to_bytes()
    buffers = unpack(data).buffers[1:]
    assert all(each.data is None and each.offset % 16 == 0 and each.size for each in buffers)
    np.testing.assert_equal(run(data, x=X, xnnpack=True), run(inline, x=X, xnnpack=True))
    monkeypatch.undo()
    assert export_tflite(import_tflite_bytes(data)).to_bytes() == inline


def test_string_constants():
    words = np.array([b"", b"caf\xc3\xa9", b"three"], object)
    data = exported(lambda i: tfl.Gather(const(words), i), i=Tensor([2], I32))
    assert run(data, i=np.array([2, 1], np.int32))["y"].tolist() == [b"three", b"caf\xc3\xa9"]
    found = [op.value for op in import_tflite_bytes(data).walk() if op.constant is not None]
    assert found[0].tolist() == words.tolist()


@pytest.mark.parametrize(
    "element",
    [
        Quantized(I8, 1 / 32),
        Quantized(I8, (8 + np.arange(64)) / 512, axis=0),
        Quantized(I4, (8 + np.arange(64)) / 64, axis=0),
        Quantized(I2, (8 + np.arange(64)) / 32, axis=0),
        Quantized(I4, (8 + np.arange(128).reshape(64, 2)) / 128, block_size=32),
    ],
    ids=["int8", "int8 channels", "int4", "int2", "int4 blocks"],
)
def test_quantized_weights_mean_the_same_to_litert(element):
    weights = tfl.QConst.of(element.quantize(WEIGHTS), element).result
    module = Module.of(function(lambda x: tfl.FullyConnected(x, weights), x=floats(2, 64)))
    data = export_tflite(module).to_bytes()
    expected = Evaluator(module)({"x": X})["y"]
    error = run(data, x=X, xnnpack=True)["y"] - expected
    assert np.linalg.norm(error) < 0.02 * np.linalg.norm(expected)  # It rounds x to 8 bits.
    (read,) = (op for op in import_tflite_bytes(data).walk() if isinstance(op, tfl.QConst))
    assert read.result.element == element
    np.testing.assert_array_equal(read.value, weights.array)


def test_the_runtime_version_is_stated_and_enforced():
    def build(x):
        gelu = tfl.Gelu(tfl.Cumsum(tfl.Relu(x).result, const(0)).result)
        gelu.loc = "mlp"
        return gelu

    module = Module.of(function(build, x=floats(2)))
    file = export_tflite(module, runtime_version="2.9")
    assert file.min_runtime_version == "2.9.0"
    assert metadata(unpack(file.to_bytes())) == {
        "min_runtime_version": struct.pack("16s", b"2.9.0")
    }
    with pytest.raises(ModelError, match=r"CUMSUM .* 2\.4.*\n.*GELU version 1 needs 2\.9: .*'mlp'"):
        export_tflite(module, runtime_version="2.3")
    with pytest.raises(UsageError, match="not a runtime version"):
        export_tflite(module, runtime_version="latest")


def test_what_the_format_cannot_hold_is_refused():
    with pytest.raises(ModelError, match=r"tf\.Abs.*\n.*tf\.Neg"):
        exported(lambda x: tf.Neg(tf.Abs(x).result), x=floats(2))
    with pytest.raises(ModelError, match="does not fit 32 bits"):
        exported(tfl.Neg, x=floats(2**31))
    with pytest.raises(ModelError, match="no public function"):
        export_tflite(Module.of())
