"""Every builtin, quantized in every way, on LiteRT with and without XNNPACK."""

import numpy as np
import pytest

from support.quantization import calibrated, decibels, float_ops, model, normal_samples, quantized
from support.rules import RELU, t, w
from support.tfl_cases import CASES, Graph
from tensorkiln.backends.tflite.quantize import passes
from tensorkiln.backends.tflite.quantize.backend import TflBackend
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I4, I8, verify
from tensorkiln.quantize.recipe import PRECISIONS, Recipe

FLOORS = {"int8": 22, "int16x8": 33, "int4": 11}
# Their results jump where a rounded input crosses a threshold, so one sample says little.
STEPWISE = tfl.Comparison, tfl.ArgMax, tfl.ArgMin, tfl.TopKV2


def float_cases(kind):
    for build in CASES[kind]:
        graph = Graph(F32)
        yield graph.finish(build(graph))


@pytest.mark.parametrize(
    "kind, precision",
    [
        pytest.param(kind, precision, id=f"{kind.builtin}-{precision}")
        for kind in CASES
        for precision in FLOORS
        if kind.quant and (precision != "int4" or isinstance(kind.quant, tfl.Weighted))
    ],
)
def test_an_op_with_a_trait_computes_in_integers(kind, precision):
    for graph in float_cases(kind):
        samples = [graph.inputs] * 4
        result = quantized(graph.module, samples, precision, "min-max")
        verify(result.module)
        if precision == "int8" and not isinstance(graph.op, tfl.Div):
            assert not float_ops(result.module), result.left_in_float
        assert float_ops(result.module) == [op.name for op, _ in result.left_in_float]
        floor = 6 if issubclass(kind, STEPWISE) else FLOORS[precision]
        assert decibels(graph.module, result.module, samples) > floor


@pytest.mark.parametrize("precision", ["dynamic", "weight-only", "float16"])
@pytest.mark.parametrize(
    "kind",
    [x for x in CASES if issubclass(x, tfl.Linear | tfl.Transposed | tfl.Recurrent)],
    ids=lambda kind: kind.builtin,
)
def test_weights_alone(kind, precision, monkeypatch):
    monkeypatch.setattr("tensorkiln.backends.tflite.quantize.weights.MIN_HALVED_ELEMENTS", 0)
    for graph in float_cases(kind):
        module = graph.module.clone()
        passes.shrink_weights(module, TflBackend(), Recipe(precision), min_elements=0)
        verify(module)
        assert any(op.constant is not None and op.result.element is not F32 for op in module.walk())
        assert decibels(graph.module, module, [graph.inputs]) > (
            50 if precision == "float16" else 20
        )


@pytest.mark.parametrize("precision", ["int8", "int16x8", "int4"])
@pytest.mark.parametrize(
    "graph",
    [
        lambda x, y: t.Sub(t.Add(x, y), t.Add(y, x)),
        lambda x, y: t.Add(t.Mul(x, 1e-9), y),
        lambda x, y: t.Mul(t.Relu(x), t.Relu(t.Mul(x, -1.0))),
        lambda x, y: t.Add(x, np.zeros(8, np.float32)),
        lambda x, y: t.Mean(t.Concatenation([x, t.Mul(x, -1.0)], 1), [1]),
        lambda x, y: t.FullyConnected(x, w(4, 8), w(4) - 100, RELU),
        lambda x, y: t.FullyConnected(x, w(4, 8) * 0, w(4)),
        lambda x, y: t.FullyConnected(t.Mul(x, 0.0), w(4, 8), w(4)),
        lambda x, y: t.Softmax(t.Mul(x, 1e-9)),
        lambda x, y: t.Softmax(t.Mul(x, 1e7)),
        lambda x, y: t.Logistic(t.Mul(x, 1e6)),
        lambda x, y: t.Tanh(t.Mul(x, 0.0)),
        lambda x, y: t.Relu(t.Sub(x, 1000.0)),
        lambda x, y: t.LeakyRelu(t.Mul(x, 1e-9), 0.1),
        lambda x, y: t.HardSwish(t.Sub(x, 1000.0)),
        lambda x, y: t.SquaredDifference(x, x),
    ],
)
def test_degenerate_ranges_still_run(graph, precision):
    module = model("2x8 2x8", graph)
    samples = normal_samples(module)
    assert decibels(module, quantized(module, samples, precision).module, samples) > -3


def test_a_veto_falls_back_and_gives_its_reason():
    def veto(op, precision):
        if isinstance(op, tfl.Tanh):
            return "the device lacks it"
        return "no" * isinstance(op, tfl.FullyConnected) * precision.per_channel

    module = model(
        "1x4x4x8", lambda x: t.Tanh(t.FullyConnected(t.Conv2D(x, w(8, 1, 1, 8)), w(4, 8)))
    )
    result = quantized(module, normal_samples(module), "int4", vetoes=[veto])
    conv, dense = (op.filter.element for op in result.module.walk() if isinstance(op, tfl.Linear))
    assert (conv.storage, conv.axis, dense.storage, dense.axis) == (I4, 0, I8, None)
    assert [(op.name, why) for op, why in result.left_in_float] == [
        ("tfl.tanh", "the device lacks it")
    ]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_any_precision_may_sit_between_two_int8_layers(precision):
    def graph(x):
        for seed in range(3):
            x = t.FullyConnected(x, np.roll(w(64, 64), seed) / 4, w(64))
        return x

    module = model("4x64", graph)
    samples = normal_samples(module)
    result = calibrated(module, samples).build(Recipe("int8", {"fully_connected_1": precision}))
    middle = [op for op in result.module.walk() if isinstance(op, tfl.FullyConnected)][1]
    weights = middle.filter.op.input if middle.filter.constant is None else middle.filter
    wanted = PRECISIONS[precision]
    assert (tfl.stored(weights), tfl.stored(middle.input)) == (
        wanted.weights or F32,
        wanted.activations or F32,
    )
    assert decibels(module, result.module, samples) > (18 if wanted.weights is I4 else 30)


def test_computed_weights_are_symmetric():
    module = model("2x8 4x8", lambda x, y: t.FullyConnected(x, t.Add(y, 1.0), w(4)))
    samples = normal_samples(module)
    result = quantized(module, samples).module
    (dense,) = (op for op in result.walk() if isinstance(op, tfl.FullyConnected))
    assert dense.filter.element.zero_points == 0
    assert decibels(module, result, samples) > 30


def test_a_table_keeps_the_rows_that_no_sample_picked():
    table = w(4, 8) * np.float32([[1], [1], [1], [3]])
    module = model("1xi32", lambda ids: t.EmbeddingLookup(ids, table))
    result = quantized(module, [{"input_0": np.int32([row])} for row in range(3)]).module
    assert decibels(module, result, [{"input_0": np.int32([3])}]) > 40


@pytest.mark.parametrize("precision", ["dynamic", "weight-only"])
@pytest.mark.parametrize(
    "width, outlier, scaled", [(16, 50, False), (32, 1, False), (32, 50, True), (128, 1, True)]
)
def test_a_tables_rows_have_their_own_scales_where_that_pays(width, outlier, scaled, precision):
    table = w(80, width) * np.float32([outlier, *[1] * 79])[:, None]
    module = model("?x?xi32", lambda ids: t.Gather(table, ids))
    result = Quantizer(module).build(Recipe(precision)).module
    assert any(isinstance(op, tfl.Mul) for op in result.walk()) == scaled
    floor = 40 if scaled or outlier == 1 else 10
    assert decibels(module, result, [{"input_0": np.int32([[5, 79, 1], [2, 2, 9]])}]) > floor


@pytest.mark.parametrize("lead", [(), (1, 1)])
def test_a_table_tied_to_a_dense_layer_is_stored_once(lead):
    def graph(ids):
        return t.FullyConnected(t.Gather(table.reshape(*lead, -1, 128), ids, len(lead)), table)

    table = w(400, 128)
    module = model("3xi32", graph)
    result = Quantizer(module).build(Recipe("dynamic")).module
    assert decibels(module, result, [{"input_0": np.int32([5, 399, 0])}]) > 35
    assert len(export_tflite(result).to_bytes()) < 1.5 * table.size


@pytest.mark.parametrize("precision", ["int4", "int16x8"])
def test_both_operands_of_a_batch_matmul_have_one_type(precision):
    module = model("2x4x8", lambda x: t.BatchMatMul(x, w(2, 8, 6)))
    samples = normal_samples(module)
    result = quantized(module, samples, precision).module
    (matmul,) = (op for op in result.walk() if isinstance(op, tfl.BatchMatMul))
    assert tfl.stored(matmul.x).is_integer and tfl.stored(matmul.y) is tfl.stored(matmul.x)
    assert decibels(module, result, samples) > 35
