"""The profiles' claims for branches, variables and the fused LSTM, which need whole models."""

from functools import partial

import numpy as np
import pytest

import tensorkiln
from support.devices import micro, with_vela
from support.rules import RELU
from support.stateful_models import SHAPE, accumulating, branching, lstm
from support.tflite_files import interpreter
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import ModelError

SAMPLES = np.random.default_rng(0).normal(size=(16, *SHAPE)).astype(np.float32)
LSTMS = [{}, {"time_major": True}, {"cell_clip": 0.5}]


@pytest.fixture
def convert(tmp_path):
    def converted(module, target, quantize=None):
        (path := tmp_path / "model.tflite").write_bytes(export_tflite(module).to_bytes())
        samples = SAMPLES if quantize == "int8" else None
        return tensorkiln.convert(path, target=target, quantize=quantize, calibration=samples)

    return converted


def assert_micro_agrees_call_after_call(data):
    pytest.importorskip("tflite_micro")
    device, litert = micro(data), interpreter(data).get_signature_runner()
    for sample in (*SAMPLES[:2], *-SAMPLES[:2]):  # So that both branches are taken.
        device.set_input(sample, 0)
        device.invoke()
        np.testing.assert_allclose(device.get_output(0), litert(x=sample)["y"], 0, 0.01)


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize("build", [branching, accumulating, *(partial(lstm, **x) for x in LSTMS)])
def test_micro_runs_branches_variables_and_lstms(convert, build, quantize):
    assert_micro_agrees_call_after_call(convert(build(), "micro", quantize).to_bytes())


def test_micro_gets_no_lstm_with_float_inputs_and_integer_weights(convert):
    result = convert(lstm(units=16), "micro", "dynamic")
    assert list(result.report["quantization"]["weights"]) == ["float32"]
    assert_micro_agrees_call_after_call(result.to_bytes())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_gate": False}, "it has no input gate, which micro does not take"),
        ({"peepholes": True}, "it has peepholes"),
        ({"projection": True}, "it has a projection"),
        ({"norm": True}, "it has layer normalization"),
        ({"fused_activation_function": RELU}, "is RELU, and micro takes only TANH"),
    ],
)
def test_an_lstm_that_micro_cannot_run_is_refused(convert, options, cause):
    with pytest.raises(ModelError, match=cause):
        convert(lstm(**options), "micro")
    with pytest.raises((RuntimeError, AssertionError)):
        assert_micro_agrees_call_after_call(export_tflite(lstm(**options)).to_bytes())


@pytest.mark.parametrize("options", [*LSTMS, {"input_gate": False}])
def test_vela_takes_the_lstms_that_ethos_u_claims(convert, options):
    result = convert(lstm(**options), "ethos-u", "int8")
    counts = result.report["placement"]["op_counts"]
    assert ("ethos-u" in counts) == (options in LSTMS)
    assert with_vela(result.to_bytes()).cpu_ops == counts["cpu"]
