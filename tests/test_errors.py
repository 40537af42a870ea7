"""A bug of ours is told apart from a malformed model, and from a bug in the caller's code."""

import pytest

import tensorkiln
from support.commands import DIGITS, MNIST
from tensorkiln.cli import main

PLACES = {
    "a rule": "tensorkiln.transforms.legalize_tf.builtins.require_element",
    "a pass": "tensorkiln.transforms.cleanup.attribute_key",
    "the importer": "tensorkiln.frontends.tensorflow.translate.verify_fields",
    "the writer": "tensorkiln.backends.tflite.writer.subgraphs.options_fields",
}


def crash(*_):
    raise TypeError("planted")


@pytest.mark.parametrize("place", PLACES)
def test_a_bug_says_so_and_asks_for_a_report(place, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(PLACES[place], crash)
    with pytest.raises(tensorkiln.InternalError, match="bug in tensorkiln") as caught:
        tensorkiln.convert(MNIST)
    assert repr(caught.value.__cause__) == "TypeError('planted')"
    assert main(["convert", str(MNIST), "-o", str(tmp_path / "out.tflite")]) == 1
    assert "Please report it" in capsys.readouterr().err


def test_the_callers_own_errors_reach_them_unchanged():
    with pytest.raises(TypeError, match="no_such_option"):
        tensorkiln.convert(MNIST, no_such_option=1)
    with pytest.raises(TypeError, match="planted"):
        tensorkiln.convert(MNIST, quantize="int8", calibration=map(crash, [DIGITS]))


def test_a_plugins_rule_that_crashes_is_named_with_its_line(tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(
        "from tensorkiln.ir import Op\nfrom tensorkiln.rewrite import rule\n"
        "@rule\ndef mine(op: Op):\n    return [][0]\n"
    )
    with pytest.raises(tensorkiln.ModelError, match=r"rule mine \(.*plugin.py:5\) failed"):
        tensorkiln.convert(MNIST, plugins=[plugin])
