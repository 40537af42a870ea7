"""Each flag of `opt` is a pass that `convert` runs, or is of the runtime, or is in upstream/."""

import re
import sys

import numpy as np
import pytest

import tensorkiln
from support.commands import DIGITS, MNIST, ROOT
from support.decoders import write_llama
from tensorkiln import pipeline
from tensorkiln.rewrite import PASSES

STABLEHLO = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.tanh %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def flags_in(package):
    pipeline.load_all_passes()
    prefix = f"tensorkiln{package}."
    return {flag for flag, known in PASSES.items() if known.function.__module__.startswith(prefix)}


@pytest.mark.filterwarnings("ignore::tensorkiln.errors.TensorkilnWarning")
def test_convert_runs_every_pass_but_those_in_upstream(tmp_path):
    (stablehlo := tmp_path / "model.mlir").write_text(STABLEHLO)
    int8 = {"quantize": "int8", "calibration": np.load(DIGITS)[:2], "calibration_method": "min-max"}
    expected, called = flags_in("") - flags_in(".runtime") - flags_in(".upstream"), set()
    decoder = write_llama(tmp_path / "decoder")
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        tensorkiln.convert(stablehlo, allow_custom_ops=True, verify=False)
        tensorkiln.convert(MNIST, target="gpu,cpu", verify=False)
        tensorkiln.convert(decoder, context=32, verify=False)
        for to in ("tflite", "stablehlo", "saved-model"):
            tensorkiln.convert(MNIST, to=to, verify=False)
            tensorkiln.convert(MNIST, to=to, verify=False, **int8)
    finally:
        sys.setprofile(None)
    assert {flag for flag, known in PASSES.items() if known.function.__code__ in called} == expected


def test_the_manual_lists_the_flags_that_only_opt_runs():
    manual = (ROOT / "docs/mlir.md").read_text(encoding="utf-8")
    section = manual.partition("## Which passes `convert` runs")[2].partition("\n## ")[0]
    assert set(re.findall(r"`--([\w-]+)`", section)) == flags_in(".upstream")
