"""The profiles' claims for branches, variables and the fused LSTM, which need whole models."""

from functools import partial

import numpy as np
import pytest

import tensorkiln
from support.devices import micro, with_vela
from support.rules import RELU, t, w
from support.tflite_files import floats, function, interpreter
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return
from tensorkiln.errors import ModelError
from tensorkiln.exporters.tflite import export_tflite
from tensorkiln.ir import Block, Module, Region, Symbol, const

SHAPE = 1, 5, 3


def whole(graph, *others):
    return Module.of(function(lambda x: {"y": graph(x)}, x=floats(*SHAPE)), *others)


def branching():
    def graph(x):
        branches = Block(), Block()
        for block, kind in zip(branches, (t.Tanh, t.Abs)):
            block.append(tfl.Yield([kind(x)]))
        is_positive = t.Greater(t.Reshape(t.Slice(x, [0, 0, 0], [1, 1, 1]), [1]), 0.0)
        return tfl.If(is_positive, *map(Region, branches)).result

    return whole(graph)


def accumulating():
    start = Func.empty("start", (), private=True)
    start.body.block.append(tfl.AssignVariable(t.VarHandle(shared_name="total"), const(w(*SHAPE))))
    start.body.block.append(Return([]))

    def graph(x):
        x.block.append(tfl.CallOnce(Symbol("start")))
        handle = t.VarHandle(shared_name="total")
        total = t.Add(x.block.append(tfl.ReadVariable.build([handle], {}, [x.type])).result, x)
        x.block.append(tfl.AssignVariable(handle, total))
        return t.Tanh(total)

    return whole(graph, start)


def lstm(units=4, *, input_gate=True, peepholes=False, projection=False, norm=False, **options):
    def gates(*shape):
        return [np.roll(w(*shape), gate) / 2 if gate or input_gate else None for gate in range(4)]

    def graph(x):
        batch = x.dim(int(options.get("time_major", False)))
        states = [tfl.Variable.build((), {}, [floats(batch, units)]).result for _ in range(2)]
        weights = [*gates(units, 3), *gates(units, units), *[w(units) if peepholes else None] * 3]
        weights += [*gates(units), w(units, units) if projection else None, None]
        norms = [w(units) if norm else None] * 4
        return t.UnidirectionalSequenceLSTM(x, *weights, *states, *norms, **options)

    return whole(graph)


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
