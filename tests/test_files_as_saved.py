"""Text as editors and spreadsheets save it, and paths as people name them."""

import io
import shutil

import numpy as np
import pytest

from support.commands import DIGITS, MNIST, succeed
from tensorkiln.cli import main
from tensorkiln.errors import DataError
from tensorkiln.formats.labels import read_labels
from tensorkiln.quantize.budget import top_1
from tensorkiln.quantize.recipe import Recipe

MLIR = """// Résumé
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "tf.Relu"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
"""
GRAPH_DEF = """node { name: "x" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 2 } } } } }
node { name: "y" op: "Relu" input: "x" }
"""


def from_windows(path, text):
    path.write_text(text, "utf-8-sig", newline="\r\n")
    return path


@pytest.mark.parametrize("text", [MLIR, GRAPH_DEF], ids=["MLIR", "GraphDef"])
def test_a_model_with_crlf_and_a_bom_gives_the_same_file(tmp_path, text):
    (clean := tmp_path / "clean").write_text(text, "utf-8")
    succeed("convert", clean, "-o", tmp_path / "a")
    succeed("convert", from_windows(clean, text), "-o", tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_recipe_with_crlf_and_a_bom(tmp_path):
    text = Recipe("int8", {"entrée/*": "float16"}).to_toml()
    assert Recipe.read(from_windows(tmp_path / "r.toml", text)).to_toml() == text


def test_a_recipe_may_not_nest_without_end(tmp_path):
    with pytest.raises(DataError, match="not a TOML file"):
        Recipe.read(from_windows(tmp_path / "r.toml", "a = " + "[" * 5000))


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n\n",
        "2, 0",
        "# class\n2.000e+00\n0.000e+00",
        '"2"\n"0"',
        "0,0,1\n1,0,0",
        "0 0 1\n1 0 0",
    ],
)
def test_labels_as_text(tmp_path, text):
    labels = read_labels(from_windows(tmp_path / "labels.csv", text))
    assert len(labels) == 2
    assert top_1(labels, np.eye(3)[[2, 0]]) == 100
    assert top_1(labels, np.eye(3)[[2, 1]]) == 50


def test_numbered_labels_are_not_taken_for_one_hot_ones(tmp_path):
    labels = read_labels(from_windows(tmp_path / "labels.csv", "1,1\n2,0"))
    with pytest.raises(DataError, match="must be one-hot"):
        top_1(labels, np.eye(2))


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path, monkeypatch):
    model, terminal = from_windows(tmp_path / "m", MLIR), io.BytesIO()
    monkeypatch.setattr("sys.argv", ["", "convert", str(model), "-o", str(tmp_path / "模")])
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(terminal, "cp1252"))
    monkeypatch.setenv("TENSORKILN_DEBUG", "1")  # Leaves this process's signal handlers alone.
    assert main() == 0
    assert rb"\u6a21" in terminal.getvalue()


def test_paths_with_spaces_and_accents(tmp_path):
    folder = shutil.copytree(MNIST, tmp_path / "modèle [1] 模型")
    np.save(data := tmp_path / "mes données.npy", np.load(DIGITS)[:2])
    # The second name is what Python makes of Latin-1 bytes.
    for name in ("résultat final", "r\udce9sultat"):
        succeed("convert", folder, "-o", out := tmp_path / f"{name}.tflite", "--no-verify")
        succeed("run", out, "--engine", "litert", "--data", data, "-o", tmp_path / f"{name}.npz")
    first, second = ([*np.load(path).values()] for path in tmp_path.glob("*.npz"))
    np.testing.assert_array_equal(first, second)
