"""The pipeline runs for any back end, and each back end stands without the others."""

import subprocess
import sys

import numpy as np
import pytest

from support.commands import DIGITS, MNIST
from tensorkiln import pipeline
from tensorkiln.api.source import Source
from tensorkiln.backends import FORMATS, format_of
from tensorkiln.backends.backend import Backend, Options, Output
from tensorkiln.errors import VerificationError
from tensorkiln.text import parse, print_module

WITHOUT_THE_OTHERS = """
import sys
to, model, digits, *others = sys.argv[1:]
sys.modules.update(dict.fromkeys(f"tensorkiln.backends.{folder}" for folder in others))
import tensorkiln
for options in {}, {"quantize": "int8", "calibration": digits}:
    report = tensorkiln.convert(model, to=to, **options).report
    assert report["verification"] and report.to_html()
assert "int8" in report["quantization"]["weights"]
"""


class Text(Backend):
    """The least that a back end is: it writes a module, and reads it back."""

    def export(self, module):
        self.text = print_module(module)
        return Output(module, lambda out: out.write(self.text.encode()), len(self.text), {})

    def read_back(self, output):
        return parse(self.text)


def test_a_new_back_end_gets_every_stage():
    result = pipeline.convert(Source(MNIST).module, backend := Text(Options()), np.load(DIGITS))
    assert "tfl.conv_2d" in backend.text
    assert not result.verdict.unchecked


def test_a_new_back_end_that_writes_wrongly_is_refused():
    class Wrong(Text):
        def read_back(self, output):
            return parse(self.text.replace('"RELU"', '"NONE"'))

    with pytest.raises(VerificationError, match="how the result is written"):
        pipeline.convert(Source(MNIST).module, Wrong(Options()))


@pytest.mark.parametrize("to", ["tflite", "stablehlo", "saved-model"])
def test_a_back_end_converts_without_the_others(to):
    others = {row.folder for row in FORMATS.values()} - {FORMATS[to].folder}
    subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_OTHERS, to, MNIST, DIGITS, *others], check=True
    )


@pytest.mark.parametrize(
    ("name", "to"), [("a.MLIR", "mlir"), ("a.stablehlo.mlir", "stablehlo"), ("a.bin", "tflite")]
)
def test_the_longest_suffix_implies_the_format(name, to):
    assert format_of(name) == to
