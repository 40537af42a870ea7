"""An option that would do nothing is a usage error."""

import pytest
from PIL import Image

from support.commands import DIGITS, MNIST, succeed, tensorkiln


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--image-mean", "127"], "--image-mean applies to a folder"),
        (["--image-std", "255", "--calibration", DIGITS], "--image-std applies to a folder"),
        (["--image-resize", "crop"], "--image-resize applies to a folder"),
        (["--input", "image:1,?,28,1"], "? cannot make its axis 1 dynamic"),
        (["--input", "image"], "needs a shape"),
        (["--input", "image:1,28,28,1", "--input", "image:2,28,28,1"], "two shapes"),
        (["--calibration", DIGITS, "--no-verify"], "--calibration does nothing"),
        (["--scheduler", "unused"], "--scheduler or an executor does nothing"),
        (["--to", "mlir", "--strip"], "--strip does nothing"),
        (["--to", "saved-model", "--target", "cpu", "--no-fallback"], "is for .tflite files"),
        (["--runtime-metadata", "unused"], "needs a --target"),
    ],
)
def test_convert_refuses_it(tmp_path, flags, cause):
    status, _, error = tensorkiln("convert", MNIST, "-o", tmp_path / "out", *flags)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert cause in error


def test_the_same_options_serve_where_they_have_an_effect(tmp_path):
    Image.new("L", (28, 28), 9).save(tmp_path / "a.png")
    flags = "--calibration", tmp_path, "--image-std", "255", "--input", "image:?,28,28,1"
    assert "[?,28,28,1]" in succeed("convert", MNIST, "-o", tmp_path / "a.tflite", *flags)


def test_the_reference_engine_takes_no_threads():
    assert tensorkiln("bench", MNIST, "--engine", "reference", "--threads", 2).status == 2
