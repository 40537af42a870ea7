"""The page names files, but not the folders that they are in."""

import shutil

import pytest

from support.commands import DIGITS, MNIST, succeed

LOCATED = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "tf.OP"(%x) : (tensor<2xf32>) -> tensor<2xf32> loc("/home/private/model.py":3:4)
  return %y : tensor<2xf32>
}"""


@pytest.mark.parametrize(
    "line",
    [
        "convert @/saved -o @/m.tflite --quantize auto --calibration @/digits.npy --min-snr 5",
        "compare @/saved @/saved --data @/digits.npy",
        "inspect @/Sin.mlir --target gpu",
        "inspect @/Mystery.mlir",
    ],
)
def test_no_folder_is_on_the_page(tmp_path, line):
    shutil.copytree(MNIST, (folder := tmp_path / "private") / "saved")
    shutil.copy(DIGITS, folder)
    for op in ("Sin", "Mystery"):
        (folder / f"{op}.mlir").write_text(LOCATED.replace("OP", op))
    words = [word.replace("@", str(folder)) for word in line.split()]
    assert str(folder) in succeed(*words, "--report", folder / "page.html")
    page = (folder / "page.html").read_text()
    assert line.split()[1].removeprefix("@/") in page
    assert "private" not in page and tmp_path.name not in page
