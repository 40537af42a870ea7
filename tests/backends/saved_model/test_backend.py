"""`convert --to saved-model`: its folder, its options and its verification."""

from pathlib import Path

import pytest

import tensorkiln
from support.commands import DIGITS, MNIST, succeed
from support.commands import tensorkiln as command
from tensorkiln.backends.saved_model import optimize as optimize_tf
from tensorkiln.backends.saved_model.writer import nodes
from tensorkiln.errors import UsageError

TO = "--to", "saved-model"


def listing(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


@pytest.mark.parametrize("options", [(), ("--quantize", "int8", "--calibration", DIGITS)])
def test_same_bytes_each_time(tmp_path, options):
    printed = [succeed("convert", MNIST, "-o", tmp_path / name, *TO, *options) for name in "ab"]
    assert "verified    error" in printed[0]
    assert listing(tmp_path / "a") == listing(tmp_path / "b") != {}


def test_an_earlier_output_is_replaced_until_it_is_edited(tmp_path):
    arguments = "convert", MNIST, "-o", tmp_path / "out", *TO, "--no-verify"
    succeed(*arguments, "--strip")
    stripped = listing(tmp_path)
    succeed(*arguments)
    assert listing(tmp_path).keys() == stripped.keys() and listing(tmp_path) != stripped
    graph = tmp_path / "out/saved_model.pb"
    graph.write_bytes(edited := graph.read_bytes().replace(b"serve", b"train"))
    assert command(*arguments).status == 1
    assert graph.read_bytes() == edited


@pytest.mark.parametrize(
    "files",
    [
        ["out/notes.txt"],
        ["out/saved_model.pb"],
        ["out/saved_model.pb", "out/variables/variables.index"],
        ["out/assets/a"],
        ["out"],
    ],
)
def test_nothing_else_is_replaced(tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"mine")
    outcome = command("convert", MNIST, "-o", tmp_path / "out", *TO, "--no-verify")
    assert outcome.status == 1
    assert listing(tmp_path) == dict.fromkeys(files, b"mine")


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
def test_an_interrupt_leaves_the_old_folder(tmp_path, monkeypatch, step):
    tensorkiln.convert(MNIST, to="saved-model", verify=False, strip=True).save(tmp_path / "out")
    old = listing(tmp_path)
    result = tensorkiln.convert(MNIST, to="saved-model", verify=False)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        result.save(tmp_path / "out")
    assert listing(tmp_path) == old


def test_a_folder_has_no_bytes():
    with pytest.raises(UsageError, match=r"folder.*\.save"):
        tensorkiln.convert(MNIST, to="saved-model", verify=False).to_bytes()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ((*TO, "--quantize", "int4"), "--quantize int4 is for .tflite"),
        ((*TO, "--quantize", "int8", "--io-type", "int8"), "--io-type is for .tflite"),
        ((*TO, "--runtime-version", "2.5"), "--runtime-version is for .tflite"),
        ((*TO, "--quantize", "int8"), "need --calibration"),
        ((*TO, "--op-set", "tf"), "--op-set is for"),
        (("--quantize", "weight-only", "--op-set", "tf"), "--op-set is for"),
    ],
)
def test_options_that_would_be_ignored(tmp_path, options, complaint):
    outcome = command("convert", MNIST, "-o", tmp_path / "out", *options)
    assert (outcome.status, complaint in outcome.err) == (2, True), outcome.err


def test_a_gpu_gets_only_its_own_fused_kernels(tmp_path):
    cpu, gpu = (
        succeed("convert", MNIST, "-o", tmp_path, *TO, "--target", x) for x in ("cpu", "gpu")
    )
    assert ("_FusedMatMul" in cpu, "_FusedMatMul" in gpu, "_FusedConv2D" in gpu) == (
        True,
        False,
        True,
    )


def test_a_tflite_source_is_refused(tmp_path):
    succeed("convert", MNIST, "-o", tmp_path / "a.tflite", "--no-verify")
    outcome = command("convert", tmp_path / "a.tflite", "-o", tmp_path / "out", *TO)
    assert (outcome.status, "holds tfl ops" in outcome.err) == (1, True)


def test_a_wrong_pass_is_named(tmp_path, monkeypatch):
    (tmp_path / "model.mlir").write_text("""
    func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
      %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
      %m = arith.constant dense<[5.0, 6.0]> : tensor<2xf32>
      %0 = "tf.MatMul"(%x, %w) : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
      %1 = "tf.Mul"(%0, %m) : (tensor<3x2xf32>, tensor<2xf32>) -> tensor<3x2xf32>
      return %1 : tensor<3x2xf32>
    }""")
    monkeypatch.setattr(optimize_tf, "output_axis", lambda op: 0)
    outcome = command("convert", tmp_path / "model.mlir", "-o", tmp_path / "out", *TO)
    assert outcome.status == 3
    assert "tf-optimize, where the rule fold_arithmetic" in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_wrong_exporter_is_caught(tmp_path, monkeypatch):
    write = nodes.write_tensor

    def halved(proto, array, element):
        write(proto, array / 2 if element.is_float else array, element)

    monkeypatch.setattr(nodes, "write_tensor", halved)
    outcome = command("convert", MNIST, "-o", tmp_path / "out", *TO)
    assert (outcome.status, "how the result is written" in outcome.err) == (3, True)
