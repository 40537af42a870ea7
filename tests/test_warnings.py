"""Warnings reach Python's `warnings`, and the command line's stderr."""

import warnings

import pytest

import tensorkiln
from support.commands import MNIST
from support.commands import tensorkiln as command

CUSTOM = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "tf.Mystery"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}"""


@pytest.fixture
def custom(tmp_path):
    (path := tmp_path / "custom.mlir").write_text(CUSTOM)
    return path


def test_python_warns_at_the_callers_line(custom):
    with pytest.warns(tensorkiln.TensorkilnWarning, match="unverified: .*Mystery") as caught:
        tensorkiln.convert(custom, allow_custom_ops=True)
    assert {each.filename for each in caught} == {__file__}


def test_the_command_line_warns_each_time_whatever_the_filters(custom, tmp_path):
    for action in ("ignore", "error"):
        with warnings.catch_warnings(action=action, category=UserWarning):
            outcome = command("convert", custom, "-o", tmp_path / "out", "--allow-custom-ops")
        assert outcome.status == 0
        assert outcome.err.startswith("tensorkiln: warning: unverified: ")


def test_a_verified_conversion_is_quiet():
    with warnings.catch_warnings(action="error"):
        assert tensorkiln.convert(MNIST).report["verification"]["calls"]
