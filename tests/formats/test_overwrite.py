"""No command, and no `.save`, replaces an input or the user's own work."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorkiln
from support.commands import DIGITS, MNIST, ROOT, succeed
from support.commands import tensorkiln as command
from tensorkiln.api.source import Source
from tensorkiln.errors import TensorkilnError, UsageError
from tensorkiln.formats.overwrite import write_sources

AUTO = "--quantize auto --calibration x.npy"


@pytest.fixture(scope="module")
def _originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    shutil.copytree(MNIST, folder / "saved")
    tensorkiln.convert(MNIST, verify=False).save(folder / "m.tflite")
    np.save(folder / "x.npy", digits := np.load(DIGITS)[:8])
    np.savez(folder / "x.npz", digits)
    shutil.copy(folder / "x.npy", folder / "samples")
    shutil.copy(
        ROOT / "src/tensorkiln/backends/tflite/devices/profiles/micro.toml", folder / "board"
    )
    (folder / "images").mkdir()
    Image.new("L", (28, 28)).save(folder / "images/a.gif")
    (folder / "saved/assets").mkdir(exist_ok=True)
    texts = "saved/assets/a.html", "saved/notes", "labels", "plugin", "recipe", "m.mlir", "main.cc"
    for name in (*texts, "my.toml", "other.keras", "mine.recipe.toml"):
        (folder / name).write_text("mine")
    return folder


@pytest.fixture(autouse=True)
def _workplace(_originals, tmp_path, monkeypatch):
    shutil.copytree(_originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("soft").symlink_to("m.tflite")
    Path("hard").hardlink_to("m.tflite")
    Path("linked").symlink_to("saved")


def listing():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "convert m.tflite -o m.tflite",
        "convert m.tflite -o soft",
        "convert soft -o hard",
        "convert m.tflite -o absent/../m.tflite",
        "convert m.tflite -o out --report m.tflite",
        "convert m.tflite -o out --report ./out",
        "convert m.tflite -o out --target gpu --runtime-metadata m.tflite",
        "convert m.tflite -o samples --calibration samples",
        "convert m.tflite -o images/a.gif --calibration images",
        "convert m.tflite -o plugin --plugin plugin",
        "convert m.tflite -o board --target board,cpu",
        "convert m.tflite -o recipe --recipe recipe",
        f"convert m.tflite -o labels {AUTO} --eval x.npy --labels labels",
        f"convert m.tflite -o samples {AUTO} --eval samples",
        f"convert m.tflite -o out {AUTO} --recipe recipe",
        f"convert m.tflite -o out {AUTO} --recipe out",
        f"convert m.tflite -o mine.tflite {AUTO}",
        "convert m.tflite -o main.cc",
        "convert m.tflite -o other.keras",
        "convert m.tflite -o x.npz",
        "convert m.tflite -o images",
        "convert m.tflite -o labels/out",
        "convert saved -o linked --to saved-model",
        "convert saved -o . --to saved-model",
        "convert saved -o saved/variables --to saved-model",
        "convert saved -o linked/notes",
        "convert saved -o out --report saved/assets/a.html",
        "convert saved/saved_model.pb -o saved/variables/variables.index",
        "--saved_model_dir=saved --output_file=saved/saved_model.pb",
        "run m.tflite --data x.npz -o x.npz",
        "run m.tflite --data x.npz -o x.npy",
        "run m.tflite --data x.npz -o hard",
        "opt m.mlir -o m.mlir",
        "opt m.mlir --plugin plugin -o plugin",
        "inspect m.tflite --report soft",
        "inspect m.tflite --target board --report board",
        "inspect m.tflite --report my.toml",
        "compare saved m.tflite --report m.tflite",
        "compare saved m.tflite --data samples --report samples",
    ],
)
def test_a_command_refuses_before_it_reads_the_model(line, monkeypatch):
    before = listing()
    monkeypatch.setattr(Source, "__init__", lambda *_: pytest.fail("the work began"))
    outcome = command(*line.split())
    assert outcome.status in (1, 2)
    assert any(x in outcome.err for x in ("it is kept", "two outputs", "cannot be written"))
    assert listing() == before


@pytest.mark.parametrize(
    "line",
    [
        "convert saved -o saved/m.tflite --report saved/out/m.html",
        "convert m.tflite -o model.pb",
        "convert m.tflite -o /dev/null --report /dev/null",
        f"convert m.tflite -o out.tflite {AUTO} --min-snr 5",
        "run m.tflite --data images -o images/out.npz --engine litert",
    ],
)
def test_an_earlier_output_is_replaced(line):
    for _ in range(2):
        assert "Wrote" in succeed(*line.split(), *["--no-verify"] * line.startswith("convert"))


def test_save_knows_the_inputs_from_any_folder(monkeypatch):
    result = tensorkiln.convert("m.tflite", calibration="samples", verify=False)
    monkeypatch.chdir("images")
    for name in ("../m.tflite", "../samples"):
        with pytest.raises(UsageError, match="so it is kept"):
            result.save(name)
    result.save("m.tflite")
    assert Path("m.tflite").read_bytes() == result.to_bytes()


def test_python_refuses_an_edited_recipe_before_the_search():
    with pytest.raises(TensorkilnError, match=r"my\.toml: it was edited"):
        tensorkiln.convert("absent", quantize="auto", recipe="my.toml")


@pytest.mark.parametrize(
    "edit", [lambda x: x + b"int b;\n", lambda x: x.replace(b"int a", b"int b"), lambda x: x[:7]]
)
def test_sources_are_replaced_together_and_only_while_unedited(edit):
    header = Path("a.h")
    write_sources(Path(), {"a.cc": "\n", "a.h": "int old;\n"}, [])
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))
    write_sources(Path(), {"a.cc": "\n", "a.h": "int a;\n"}, [])
    assert header.read_text().startswith("int a;\n// ")
    header.write_bytes(edit(header.read_bytes()))
    before = listing()
    with pytest.raises(TensorkilnError, match=r"a\.h: it was edited"):
        write_sources(Path(), {"a.cc": "int c;\n", "a.h": "int c;\n"}, [])
    assert listing() == before
