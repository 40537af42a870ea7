"""Each formula is ruined by the GPU's float16 as written, and sound once converted for it."""

import numpy as np
import pytest

import tensorkiln
from support.devices import delegate_warnings, needs_gpu, on_gpu
from support.mlir import op_names, run_passes
from support.rules import as_text, t, w
from support.tflite_files import exported, floats, run
from tensorkiln.backends.tflite.devices.half import make_safe_in_half
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32
from tensorkiln.verify.difference import Difference

LOWEST = float(np.finfo(np.float32).min)
SCORES = 4 * w(2, 2, 6, 6)
CAUSAL = np.tri(6, dtype=bool)
# The second sequence is all padding.
PADDING = np.float32([[1, 1, 1, 1, 0, 0], [0] * 6]).reshape(2, 1, 1, 6)
# Rows of ordinary numbers, with outliers, all large, all small and all zero.
ROWS = w(5, 64) * np.float32([[1], [1], [3000], [1e-3], [0]])
ROWS[1, :2] = 900, -500


def added(number):
    return lambda x, mask: t.Softmax(t.Add(x, t.Mul(t.Sub(1.0, mask), number)))


def selected(number):
    return lambda x, mask: t.Softmax(t.SelectV2(t.Greater(mask, 0.5), x, number))


def causal(x):
    return t.SelectV2(CAUSAL, x, t.Add(x, -1e9))


def causal_and_padded(x, mask):
    return added(-1e9)(causal(x), mask)


def flattened(x, mask):
    logits = t.Maximum(t.Add(x, t.Mul(t.Sub(1.0, mask), LOWEST)), LOWEST)
    return t.Softmax(t.Reshape(logits, [4, 6, 6]))


def mean(x):
    return t.Mean(x, [-1], True)


def layer_norm(epsilon):
    def graph(x):
        variance = mean(t.SquaredDifference(x, centre := mean(x)))
        return t.Mul(t.Sub(x, centre), t.Rsqrt(t.Add(variance, epsilon)))

    return graph


def one_pass_norm(x):
    variance = t.Relu(t.Sub(mean(t.Square(x)), t.Square(centre := mean(x))))
    return t.Mul(t.Sub(x, centre), t.Mul(t.Rsqrt(t.Add(variance, 1e-6)), w(64)))


def rms_norm(x):
    return t.Div(x, t.Sqrt(t.Add(mean(t.Mul(x, x)), 1e-6)))


def unit_length(x):
    return t.Div(x, t.Maximum(t.Sqrt(t.Sum(t.Square(x), [1], True)), 1e-12))


def masked_mean(x, mask):
    return t.Div(t.Sum(t.Mul(x, mask), [3]), t.Maximum(t.Sum(mask, [3]), 1e-9))


def masked_max(x, mask):
    return t.Relu(t.ReduceMax(t.Add(x, t.Mul(t.Sub(1.0, mask), -1e9)), [3]))


MASKED = {
    "added -1e9": added(-1e9),
    "added minimum": added(LOWEST),
    "added -1e4": added(-1e4),
    "selected -1e9": selected(-1e9),
    "selected minimum": selected(LOWEST),
    "causal and padded": causal_and_padded,
    "clamped and flattened": flattened,
    "masked mean": masked_mean,
    "masked max": masked_max,
}
CASES = {
    **{name: (graph, {"x": SCORES, "mask": PADDING}) for name, graph in MASKED.items()},
    "causal": (lambda x: t.Softmax(causal(x)), {"x": SCORES}),
    "constant mask": (lambda x: t.Softmax(t.Add(x, -1e9 * np.float32(1 - PADDING))), {"x": SCORES}),
    "layer norm": (layer_norm(1e-5), {"x": ROWS}),
    "layer norm, 1e-12": (layer_norm(1e-12), {"x": ROWS}),
    "layer norm, 1e-20": (layer_norm(1e-20), {"x": ROWS}),
    "one-pass norm": (one_pass_norm, {"x": ROWS}),
    "rms norm": (rms_norm, {"x": ROWS}),
    "l2 norm": (t.L2Normalization, {"x": ROWS}),
    "unit length": (unit_length, {"x": ROWS}),
    "logarithm": (lambda x: t.Log(t.Add(t.Relu(x), 1e-10)), {"x": SCORES}),
    "softplus": (lambda x: t.Log(t.Add(t.Exp(x), 1.0)), {"x": 10 * SCORES}),
    "large factor": (lambda x: t.Mul(x, 1e6), {"x": SCORES / 1000}),
    "small factor": (lambda x: t.Mul(x, 2e-8), {"x": SCORES * 10000}),
}


@needs_gpu
@pytest.mark.parametrize(("graph", "inputs"), CASES.values(), ids=CASES)
def test_a_formula_survives_half_precision(tmp_path, graph, inputs):
    types = {name: floats(*x.shape) for name, x in inputs.items()}
    source = exported(lambda *xs, **named: {"y": graph(*xs, **named)}, **types)
    (path := tmp_path / "model.tflite").write_bytes(source)
    right = run(source, **inputs)["y"]

    def converted(target):
        return tensorkiln.convert(path, target=target, calibration=[inputs]).to_bytes()

    def decibels(data):
        (got,) = on_gpu(data, list(inputs.values()))
        return Difference.between(got, right).decibels

    safe = converted("gpu")
    assert decibels(converted("gpu-float32")) < 15
    assert decibels(safe) > 50
    assert Difference.between(run(safe, **inputs)["y"], right).relative < 1e-3
    assert delegate_warnings(safe) == []


@pytest.mark.parametrize("graph", [added(-1e9), added(-1e4), selected(-np.inf), flattened])
def test_seeded_inputs_in_place_of_a_mask_raise_no_alarm(tmp_path, graph):
    types = {"x": floats(*SCORES.shape), "mask": floats(*PADDING.shape)}
    (path := tmp_path / "model.tflite").write_bytes(
        exported(lambda x, mask: {"y": graph(x, mask)}, **types)
    )
    report = tensorkiln.convert(path, target="gpu").report
    assert list(report["placement"]["op_counts"]) == ["gpu"]
    assert "simulated float16" in str(report)


@pytest.mark.parametrize(
    "graph",
    [
        lambda x: t.Softmax(t.Add(x, w(6))),
        lambda x: t.Softmax(t.Add(x, np.float32(-1e4) * ~CAUSAL)),
        lambda x: t.Softmax(t.Add(x, 3e4 * w(6, 6))),
        lambda x: t.Rsqrt(t.Add(mean(t.Abs(x)), 1e-3)),
        lambda x: t.Sub(mean(t.Square(x)), t.Square(mean(t.Abs(x)))),
        lambda x: t.Log(t.Add(t.Exp(x), 2.0)),
        lambda x: t.Mul(tfl.Cast.to(t.Less(x, 0.0), F32).result, 6e4),
    ],
)
def test_other_formulas_stay(graph):
    text = as_text("2x6x6", graph)
    assert op_names(run_passes(text, make_safe_in_half)) == op_names(run_passes(text))
