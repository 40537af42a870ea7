"""Small files that claim too much, reach too far or crash a library, through all of `convert`."""

import io
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from support.commands import succeed, tensorkiln
from support.tflite_files import exported, floats, pack, unpack
from tensorkiln import dialects
from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import const
from tensorkiln.rewrite.folding import fold

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")

HUGE = "tensor<30000x30000xf32>"


@pytest.fixture
def convert(tmp_path):
    """Converts a file's content, with a gigabyte to spare. A failure must keep the old output."""

    def convert(content, *options):
        model, out = tmp_path / "model", tmp_path / "out.tflite"
        model.write_bytes(content.encode() if isinstance(content, str) else content)
        out.write_bytes(b"old")
        outcome = tensorkiln("convert", model, "-o", out, *options)
        assert (out.read_bytes() == b"old") == (outcome.status != 0)
        return outcome

    dialects.load_all()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, limits[1]))
    yield convert
    resource.setrlimit(resource.RLIMIT_AS, limits)


def main(x, y, body):
    return f"func.func @main(%x: {x}) -> {y} {{\n{body}\nreturn %y : {y}\n}}"


def unary(type):
    return main(type, type, f'%y = "tf.Relu"(%x) : ({type}) -> {type}')


def tiled(result):
    body = f"""%n = arith.constant dense<30000> : tensor<2xi32>
        %y = "tf.Tile"(%x, %n) : (tensor<1x1xf32>, tensor<2xi32>) -> {result}"""
    return main("tensor<1x1xf32>", result, body)


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{x}"' for x in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {text} }} }}' for key, text in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def constant(name, dtype, values, *shape):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {values} }}"
    return node(name, "Const", dtype=f"type: {dtype}", value=tensor)


def graph(*nodes, dtype="DT_FLOAT"):
    shape = "shape { dim { size: -1 } }"
    return node("x", "Placeholder", dtype=f"type: {dtype}", shape=shape) + "".join(nodes)


def splat(value, type):
    return main("tensor<f32>", type, f"%y = arith.constant dense<{value}> : {type}")


REFUSED = {
    "a splat": (splat(1.5, HUGE), "repeats one value"),
    "a splat of strings": (splat('"a"', "tensor<2000000000x!tf_type.string>"), "repeats one"),
    "splats that add up": (
        graph(
            *(constant(name, "DT_FLOAT", "float_val: 1", 2**27) for name in "abc"),
            node("y", "AddN", "x", *"abc"),
        ),
        "repeats one value",
    ),
    "last values that add up": (
        graph(
            *(constant(name, "DT_FLOAT", "float_val: [1, 2]", 2**26) for name in "abcde"),
            node("y", "AddN", "x", *"abcde"),
        ),
        "values too few",
    ),
    "results": (graph(node("y", "Unpack", "x", num="i: 1000000000")), "1,000,000,000 results"),
    "parts": (
        graph(constant("a", "DT_INT32", ""), node("y", "Split", "a", "x", num_split="i: 70000")),
        "70,000 results",
    ),
    "a size past 32 bits": (
        main(
            "tensor<3000000000xf32>",
            "tensor<1x3000000000xf32>",
            """%axis = arith.constant dense<0> : tensor<i32>
            %y = "tf.ExpandDims"(%x, %axis)
              : (tensor<3000000000xf32>, tensor<i32>) -> tensor<1x3000000000xf32>""",
        ),
        "too large",
    ),
    "a list of no type": (
        graph(
            constant("n", "DT_INT32", ""),
            node("list", "TensorListReserve", "n", "n"),
            node("y", "TensorListSetItem", "list", "n", "x"),
            node("z", "TensorListLength", "y"),
        ),
        "lacks the attribute 'element_dtype'",
    ),
    "a constant of no value": (
        graph(node("a", "Const", dtype="type: DT_FLOAT"), node("y", "Add", "x", "a")),
        "it has no value",
    ),
    "a number for a name": (
        unary("tensor<f32>").replace("{", "attributes {tf_saved_model.exported_names = [1]} {"),
        "is not a string",
    ),
    "nesting": ("module {" * 20000, "nests deeper"),
}


@pytest.mark.parametrize("claim", REFUSED)
def test_a_claim_is_refused_before_it_is_allocated(convert, claim):
    content, cause = REFUSED[claim]
    outcome = convert(content)
    assert outcome.status == 1
    assert cause in outcome.err


UNTRIED = {
    "an input": (unary(HUGE), "900,000,000 elements is too large"),
    "a .tflite's input": (exported(tfl.Relu, x=floats(30000, 30000)), "too large"),
    "a tile": (tiled(HUGE), "too large"),
    "a tile of unstated size": (tiled("tensor<?x?xf32>"), "too large"),
    "a tile of a dynamic input": (
        tiled("tensor<?x?xf32>").replace("1x1x", "?x?x"),
        "does not fit in memory",
    ),
    "a rank": (unary(f"tensor<{'1x' * 70}f32>"), "over 32 axes"),
}


@pytest.mark.parametrize("claim", UNTRIED)
def test_what_is_too_large_to_run_is_converted_and_said_to_be_unchecked(convert, claim):
    content, cause = UNTRIED[claim]
    outcome = convert(content)
    assert outcome.status == 0
    assert cause in outcome.out


def test_a_tflite_that_loops_for_ever_is_not_run(convert, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorkiln.verify.reference.MAX_STEPS", 100)
    body = """%y = "tfl.while"(%x) ({
        ^bb0(%a: tensor<f32>):
          %more = "tfl.equal"(%a, %a) : (tensor<f32>, tensor<f32>) -> tensor<i1>
          "tfl.yield"(%more) : (tensor<i1>) -> ()
        }, {
        ^bb0(%a: tensor<f32>):
          %b = "tfl.neg"(%a) : (tensor<f32>) -> tensor<f32>
          "tfl.yield"(%b) : (tensor<f32>) -> ()
        }) : (tensor<f32>) -> tensor<f32>"""
    assert "not ended after 100" in convert(main("tensor<f32>", "tensor<f32>", body)).out
    assert "not ended after 100" in convert((tmp_path / "out.tflite").read_bytes()).out


def test_folds_do_not_double_a_constant_without_end(monkeypatch):
    monkeypatch.setattr("tensorkiln.rewrite.folding.MAX_CLAIMED", 8)
    four, sixteen = (const(np.ones(size, "f4")) for size in (4, 16))
    assert fold(tf.ConcatV2([four, four], const(0)))
    assert fold(tf.Neg(sixteen))
    assert fold(tf.ConcatV2([sixteen, sixteen], const(0))) is None


def test_files_zipped_onto_a_tflite_are_unpacked_only_by_a_bounded_method(convert):
    file = io.BytesIO(exported(tfl.Relu, x=floats(2)))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("labels.txt", "cat")
    assert "neither stored nor deflated" in convert(file.getvalue()).err


def test_a_signature_that_litert_reads_otherwise_is_no_fault_of_ours(convert):
    model = unpack(exported(tfl.Relu, x=floats(2)))
    model.signatureDefs[0].outputs = []
    assert "its signature is damaged" in convert(pack(model)).out


def test_axes_that_are_not_integers_reach_no_rule(convert):
    model = unpack(exported(lambda x: tfl.Mean(x, const([1])), x=floats(2, 1)))
    (axes,) = (tensor for tensor in model.subgraphs[0].tensors if tensor.buffer)
    axes.type = model.subgraphs[0].tensors[0].type
    assert "must be i32, not f32" in convert(pack(model)).err


def test_a_damaged_hdf5_heap_does_not_hang(convert):
    with h5py.File(file := io.BytesIO(), "w") as saved:
        saved.attrs["model_config"] = "{}"
    data = bytearray(file.getvalue())
    data[data.index(b"GCOL") + 24] = 200  # The string's size, so the next entry is all zeros.
    assert "its heap has a wrong size" in convert(data).err


def lookup(filename):
    types = {"key_dtype": "type: DT_INT64", "value_dtype": "type: DT_STRING"}
    return graph(
        node("t", "HashTableV2", **types),
        constant("file", "DT_STRING", f'string_val: "{filename}"'),
        node(
            "i",
            "InitializeTableFromTextFileV2",
            "t",
            "file",
            key_index="i: -1",
            value_index="i: -2",
        ),
        constant("default", "DT_STRING", 'string_val: "?"'),
        node("y", "LookupTableFindV2", "t", "x", "default"),
        dtype="DT_INT64",
    )


def test_a_vocabulary_comes_from_the_assets_alone(convert, tmp_path):
    (private := tmp_path / "private").mkdir()
    for path in (private / "words", tmp_path / "words"):
        path.write_text("secret\n")
    for filename in ("words", "../words", private / "words"):
        assert "vocabulary is missing" in convert(lookup(filename)).err
    (assets := tmp_path / "assets").symlink_to(private)
    assert "leads out of the assets" in convert(lookup("words")).err
    assets.unlink()
    assets.mkdir()
    (assets / "words").symlink_to(private / "words")
    assert "leads out of the assets" in convert(lookup("words")).err
    (assets / "own").write_text("public\n")
    assert convert(lookup("own")).status == 0
    assert b"public" in (tmp_path / "out.tflite").read_bytes()


def test_a_full_disk_keeps_the_old_file(tmp_path):
    (model := tmp_path / "model").write_text(splat(1, "tensor<20000000xi8>"))
    (out := tmp_path / "out").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        outcome = tensorkiln("convert", model, "-o", out, "--no-verify")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (outcome.status, out.read_bytes()) == (1, b"old")
    assert "out: cannot be written: File too large" in outcome.err
    assert sorted(tmp_path.iterdir()) == [model, out]


def in_child(tmp_path, setup):
    """Converts in a process of its own, after `setup` has planted a fault. The old file stays."""
    (model := tmp_path / "model").write_bytes(exported(tfl.Relu, x=floats(2)))
    (out := tmp_path / "out").write_bytes(b"old")
    script = f"{setup}\nfrom tensorkiln.cli import main\nraise SystemExit(main())"
    command = [sys.executable, "-c", script, "convert", model, "-o", out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert out.read_bytes() == b"old"
    succeed("convert", model, "-o", out)
    assert out.read_bytes()[4:8] == b"TFL3"
    return done


def test_a_kill_while_writing_keeps_the_old_file(tmp_path):
    setup = "import os, shutil\nshutil.copymode = lambda *_: os.kill(os.getpid(), 9)"
    assert in_child(tmp_path, setup).returncode == -9


def test_a_crash_in_litert_is_a_message(tmp_path):
    setup = """import ctypes
from ai_edge_litert import interpreter
wrapper, strlen = interpreter._interpreter_wrapper, ctypes.CDLL(None).strlen
wrapper.CreateWrapperFromFile = wrapper.CreateWrapperFromBuffer = eval(
    "lambda *_, **__: strlen(None)", {"__name__": interpreter.__name__, "strlen": strlen})"""
    done = in_child(tmp_path, setup)
    assert done.returncode == 1
    assert done.stderr.startswith("tensorkiln: LiteRT crashed (SIGSEGV)")
