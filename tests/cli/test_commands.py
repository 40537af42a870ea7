import json
import shutil

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from support.commands import DIGITS, MNIST, succeed, tensorkiln
from tensorkiln.cli.arguments import parse_input


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    path = tmp_path_factory.mktemp("my modèles") / "mnist.tflite"
    succeed("convert", MNIST, "-o", path)
    return path


def test_stock_litert_gives_tensorflows_answers(converted):
    import tensorflow as tf

    digits = np.load(DIGITS)
    right = tf.saved_model.load(MNIST).signatures["serving_default"](image=digits)["digit"]
    got = Interpreter(str(converted)).get_signature_runner("serving_default")(image=digits)["digit"]
    np.testing.assert_allclose(got, right, atol=1e-5)


def test_the_summary_gives_ops_bytes_error_and_time(tmp_path):
    out = tmp_path / "out.tflite"
    report = json.loads(succeed("convert", MNIST, "-o", out, "--signature", "serve", "--json"))
    assert report["op_counts"] == {
        "CONV_2D": 2,
        "MAX_POOL_2D": 2,
        "RESHAPE": 1,
        "FULLY_CONNECTED": 1,
        "SOFTMAX": 1,
    }
    assert (report["bytes"], list(report["signatures"])) == (out.stat().st_size, ["serve"])
    assert 0 < report["verification"]["error"] < 1e-5
    summary = succeed("convert", MNIST, "-o", out)
    assert all(word in summary for word in (f"Wrote {out} in", "ops", "bytes", "verified    error"))


def test_every_route_gives_the_same_bytes(converted, tmp_path):
    renamed = shutil.copytree(MNIST, tmp_path / "model.h5")
    for source in (MNIST / "saved_model.pb", renamed):
        succeed("convert", source, "-o", tmp_path / "again", "--no-verify")
        assert (tmp_path / "again").read_bytes() == converted.read_bytes()


def test_a_file_converts_again_and_through_mlir(converted, tmp_path):
    succeed(
        "convert", converted, "-o", path := tmp_path / "model.tflite", "--input", "image:3,28,28,1"
    )
    succeed("convert", path, "-o", tmp_path / "model.mlir")
    assert "tensor<3x10xf32>" in (tmp_path / "model.mlir").read_text()
    succeed("convert", tmp_path / "model.mlir", "-o", path)
    report = json.loads(succeed("compare", converted, path, "--json"))
    assert report["outputs"][0]["error"] == 0


@pytest.mark.parametrize("engine", ["litert", "reference"])
def test_run_reads_the_digits(converted, tmp_path, engine):
    for model in (MNIST, converted):
        succeed("run", model, "--data", DIGITS, "-o", tmp_path / "out.npz", "--engine", engine)
        assert np.load(tmp_path / "out.npz")["digit"].argmax(1).tolist() == list(range(10))


def test_inspect_counts_arithmetic_weights_and_memory():
    report = json.loads(succeed("inspect", MNIST, "--signature", "serving_default", "--json"))
    assert report["macs"] == 28 * 28 * 8 * 9 + 14 * 14 * 16 * 9 * 8 + 784 * 10
    assert report["weight_bytes"] == 4 * (72 + 8 + 1152 + 16 + 7840 + 10 + 2)
    assert report["peak_activation_bytes"] == 4 * (28 * 28 * 8 + 14 * 14 * 8)
    assert "image: float32 [?,28,28,1]" in succeed("inspect", MNIST)


def test_compare_shows_the_layer_where_models_part(converted, tmp_path):
    text = tmp_path / "model.mlir"
    succeed("convert", converted, "-o", text)
    text.write_text(text.read_text().replace("max_pool_2d", "average_pool_2d"))
    report = json.loads(succeed("compare", converted, text, "--data", DIGITS, "--json"))
    assert report["samples"] == 10
    assert [layer["error"] > 0 for layer in report["layers"]] == [False] + [True] * 6


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--signature", "nope"], 1, "serving_default"),
        (["--input", "picture:1,28,28,1"], 1, "no input 'picture'; its inputs are: image"),
        (["--input", "image:1,32,32,1"], 1, "only dynamic dimensions"),
        (["--input", "image:one"], 2, "write the shape as in"),
        (["--output-tensor", "x"], 2, "only a GraphDef"),
        (["--runtime-version", "1.0"], 1, "CONV_2D"),
        (["--no-verif"], 2, "unrecognized"),
    ],
)
def test_a_bad_option_names_the_way_out(tmp_path, options, status, message):
    outcome = tensorkiln("convert", MNIST, "-o", tmp_path / "out", *options)
    assert (outcome.status, list(tmp_path.iterdir())) == (status, [])
    assert message in outcome.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "not a SavedModel"),
        (b"\x80\x04\x95pickled", "never loaded"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_foreign_file_is_named(tmp_path, content, message):
    path = tmp_path / "model.tflite"
    if content is not None:
        path.write_bytes(content)
    status, _, error = tensorkiln("convert", path, "-o", tmp_path / "out")
    assert status == 1
    assert f"{path}: " in error
    assert message in error


def test_all_unsupported_ops_are_listed_and_names_stay_text(tmp_path):
    path, t = tmp_path / "model.mlir", "tensor<2xf32>"
    path.write_text(f"""func.func @main(%x: {t}) -> {t} {{
      %0 = "tf.First"(%x) : ({t}) -> {t} loc("a\\1B[2J")
      %1 = "tf.Second"(%0) : ({t}) -> {t} loc("b")
      return %1 : {t} }}""")
    status, _, error = tensorkiln("convert", path, "-o", tmp_path / "out")
    assert status == 1
    assert "tf.First at 'a\\x1b[2J'\n  tf.Second at 'b'" in error
    assert "tf.Second at 'b'" in succeed("inspect", path)


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("x", ("x", None)),
        ("x:0", ("x:0", None)),
        ("x:5", ("x", (5,))),
        ("x:", ("x", ())),
        ("a/b:1:?,4", ("a/b:1", (None, 4))),
        ("x:[1, -1, 3]", ("x", (1, None, 3))),
        ("x:(None,3,)", ("x", (None, 3))),
        ("x:1x8x8", ("x", (1, 8, 8))),
    ],
)
def test_inputs_as_users_type_them(text, parsed):
    assert parse_input(text) == parsed


def test_equal_signatures_share_one_subgraph(converted):
    interpreter, digits = Interpreter(str(converted)), np.load(DIGITS)
    assert interpreter.num_subgraphs() == 1
    for key, count in (("serve", 3), ("serving_default", 5), ("serve", 2)):
        got = interpreter.get_signature_runner(key)(image=digits[:count])["digit"]
        assert got.argmax(1).tolist() == list(range(count))


def test_a_files_dynamic_batch_is_placed_as_the_one_that_the_device_sees(converted):
    report = json.loads(succeed("inspect", converted, "--target", "gpu", "--json"))
    assert report["placement"]["op_counts"] == {"gpu": 7}


@pytest.mark.parametrize("value", ["dense<[1, 2]> : tensor<2xi32>", "dense<1.0> : tensor<3xf32>"])
def test_a_constant_that_contradicts_its_type_is_refused(value, tmp_path):
    (path := tmp_path / "model.mlir").write_text(f"""func.func @main() -> tensor<2xf32> {{
        %0 = "tfl.pseudo_const"() {{value = {value}}} : () -> tensor<2xf32>
        return %0 : tensor<2xf32>
    }}""")
    status, _, error = tensorkiln("convert", path, "-o", tmp_path / "model.tflite")
    assert status == 1
    assert "stated as tensor<2xf32>" in error


def test_the_bytes_do_not_depend_on_where_the_text_lies(tmp_path):
    for name in ("first", "second"):
        (path := tmp_path / f"{name}.mlir").write_text("""
            func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
              %0 = "tf.Tanh"(%x) : (tensor<2xf32>) -> tensor<2xf32>
              %1 = "tf.Exp"(%0) : (tensor<2xf32>) -> tensor<2xf32>
              return %1 : tensor<2xf32>
            }""")
        succeed("convert", path, "-o", tmp_path / name)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
