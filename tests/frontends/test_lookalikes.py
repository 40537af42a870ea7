"""A file that is no model of ours is told for what it is."""

import pickle
import shutil
import zipfile

import keras
import pytest

from support.commands import MNIST, tensorkiln


def refusal(path):
    status, _, error = tensorkiln("inspect", path)
    assert status == 1
    return error


def test_a_zipped_saved_model(tmp_path):
    path = shutil.make_archive(tmp_path / "model", "zip", MNIST.parent, MNIST.name)
    assert "zipped SavedModel; unzip it, and name the folder 'saved_model'" in refusal(path)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["model/data.pkl", "model/data/0", "model/version"], "PyTorch file"),
        (["x.npy"], ".npz file"),
        (["model.tflite"], "an archive; unpack it"),
    ],
)
def test_other_zip_files(tmp_path, members, expected):
    with zipfile.ZipFile(path := tmp_path / "model", "w") as archive:
        for name in members:
            archive.writestr(name, "")
    assert expected in refusal(path)


def test_pytorchs_older_format(tmp_path):
    (path := tmp_path / "model.pth").write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2))
    assert "PyTorch file" in refusal(path)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_keras_architecture(tmp_path, indent):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    (path := tmp_path / "model.json").write_text(model.to_json(indent=indent))
    assert "holds no weights" in refusal(path)
