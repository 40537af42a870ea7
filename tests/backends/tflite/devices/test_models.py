"""Whole conversions for a target: the quantizer's vetoes, loops, state and Micro's arena."""

import numpy as np
import pytest

import tensorkiln
from support.devices import micro_arena, needs_gpu, on_gpu, on_micro, with_vela
from support.rules import RELU, SAME, t, w
from support.tflite_files import exported, floats, interpreter, run
from tensorkiln.dialects import tfl
from tensorkiln.frontends.tflite import import_tflite
from tensorkiln.ir import I32, Block, Region, Tensor, const


@pytest.fixture
def convert(tmp_path):
    def converted(graph, shape, target, quantize="int8", **options):
        (path := tmp_path / "model.tflite").write_bytes(
            exported(lambda x: {"y": graph(x)}, x=floats(*shape))
        )
        if quantize in ("int8", "int4", "int16x8"):
            np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(16, *shape)))
            options |= {"calibration": tmp_path / "x.npy"}
            options.setdefault("io_type", "int16" if quantize == "int16x8" else "int8")
        return tensorkiln.convert(path, target=target, quantize=quantize, **options)

    return converted


def classifier(x):
    x = t.Conv2D(x, w(32, 3, 3, 4), w(32), RELU, SAME)
    x = t.Reshape(t.AveragePool2D(x, 6, 6), [-1, 32])
    return t.FullyConnected(x, w(40, 32), w(40))


def recurrent(x):
    """h = tanh(x[i] · W + h), over the rows of x."""
    cond, body = (Block([Tensor((), I32), floats(1, 4)]) for _ in range(2))
    cond.append(tfl.Yield([t.Less(cond.arguments[0], x.dim(0))]))
    turn, state = body.arguments
    state = t.Tanh(t.Add(t.FullyConnected(t.Gather(x, turn), w(4, 3)), state))
    body.append(tfl.Yield([t.Add(turn, 1), state]))
    return tfl.While([const(0), const(w(1, 4))], Region(cond), Region(body)).results[1]


def branches(x):
    wide = [t.Conv2D(x, w(32 + extra, 1, 1, 4)) for extra in (0, 1)]
    return t.Add(*(t.Conv2D(t.Tanh(each), w(2, 1, 1, each.dim(3))) for each in wide))


def normalized(x):
    centred = t.Sub(x, t.Mean(x, [1, 2], True))
    return t.TransposeConv([1, 12, 12, 2], w(2, 2, 2, 4), centred, None, RELU, SAME, 2, 2)


def assert_micro_agrees(result):
    pytest.importorskip("tflite_micro")
    data = result.to_bytes()
    (source,) = interpreter(data).get_input_details()
    x = np.random.default_rng(1).normal(size=source["shape"]) / (source["quantization"][0] or 1)
    x = x.clip(-128, 127).astype(source["dtype"])
    allowed = 1e-4 if x.dtype.kind == "f" else 3
    np.testing.assert_allclose(on_micro(data, [x])[0], run(data, x=x)["y"], 0, allowed)


@pytest.mark.parametrize("quantize", ["int8", "int4", "int16x8"])
@pytest.mark.parametrize("batch", [1, 2])
def test_the_quantizer_keeps_to_what_vela_takes(convert, quantize, batch):
    result = convert(classifier, (batch, 6, 6, 4), "ethos-u", quantize)
    assert list(result.report["placement"]["op_counts"]) == ["ethos-u"]
    assert with_vela(result.to_bytes()).cpu_ops == 0


@pytest.mark.parametrize("quantize", ["int4", "int16x8", "dynamic", "weight-only", "float16"])
def test_the_quantizer_keeps_to_what_micro_runs(convert, quantize):
    assert_micro_agrees(convert(classifier, (1, 6, 6, 4), "micro", quantize))


@needs_gpu
@pytest.mark.parametrize("quantize", ["dynamic", "weight-only", "float16", "int8", "int4"])
def test_the_quantizer_keeps_to_what_the_gpu_loads(convert, tmp_path, quantize):
    options = {"io_type": "float32"} if quantize.startswith("int") else {}
    result, x = convert(classifier, (1, 6, 6, 4), "gpu", quantize, **options), w(1, 6, 6, 4)
    (path := tmp_path / "out.tflite").write_bytes(data := result.to_bytes())
    layers = [op for op in import_tflite(path).walk() if isinstance(op, tfl.Linear)]
    assert all(op.version() <= (6 if isinstance(op, tfl.Conv2D) else 9) for op in layers)
    assert len(data) < 6000 or quantize in ("weight-only", "float16")
    right = run(data, x=x)["y"]
    np.testing.assert_allclose(on_gpu(data, [x])[0], right, 0, 0.03 * np.abs(right).max())


@needs_gpu
@pytest.mark.parametrize("quantize", [None, "dynamic", "weight-only", "float16"])
@pytest.mark.parametrize("is_gather", [True, False])
def test_a_table_of_tokens_stays_on_the_gpu(tmp_path, is_gather, quantize):
    def embedded(ids):
        table = w(40, 128)
        rows = t.Gather(table, ids) if is_gather else t.EmbeddingLookup(t.Reshape(ids, [6]), table)
        return {"y": t.Tanh(rows)}

    (path := tmp_path / "model.tflite").write_bytes(exported(embedded, ids=Tensor((1, 6), I32)))
    result = tensorkiln.convert(path, target="gpu", quantize=quantize)
    assert list(result.report["placement"]["op_counts"]) == ["gpu"]
    data, ids = result.to_bytes(), np.int32([[3, 39, 0, 7, 7, 21]])
    assert (len(data) < w(40, 128).nbytes / 2) == (quantize in ("dynamic", "weight-only"))
    right = run(data, ids=ids)["y"]
    np.testing.assert_allclose(on_gpu(data, [ids], float32=True)[0], right, 0, 1e-4)
    np.testing.assert_allclose(on_gpu(data, [ids])[0], right, 0, 2e-3)


def test_weights_that_a_device_keeps_in_float_are_reported(convert):
    report = convert(classifier, (1, 6, 6, 4), "gpu", "weight-only").report["quantization"]
    assert [op["op"] for op in report["left_in_float"]] == ["tfl.conv_2d", "tfl.fully_connected"]
    assert report["left_in_float"][0]["reason"] == (
        "once quantized, its weights have a scale for each channel, which gpu does not take; "
        "use --quantize dynamic"
    )


def test_int4_is_vetoed_for_each_op_apart(convert, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text('version = 1\ndefault = "int4"')
    results = {
        x: convert(classifier, (1, 6, 6, 4), x, "int4", recipe=recipe)
        for x in ("cpu", "micro", "ethos-u")
    }
    types = {name: set(x.report["quantization"]["weights"]) for name, x in results.items()}
    assert types == {"cpu": {"int4"}, "micro": {"int4", "int8"}, "ethos-u": {"int8"}}
    assert_micro_agrees(results["micro"])


def test_an_op_with_no_integer_kernel_on_micro_stays_in_float(convert):
    result = convert(t.Exp, (1, 8), "micro")
    assert [op["op"] for op in result.report["quantization"]["left_in_float"]] == ["tfl.exp"]
    assert_micro_agrees(result)


def test_an_approximation_is_reported_and_used_only_where_needed(convert):
    notes = {x: " ".join(convert(t.Gelu, (1, 64), x).report["notes"]) for x in ("micro", "ethos-u")}
    assert "gelu is approximated, to within 2.4e-05" in notes["micro"]
    assert "approximated" not in notes["ethos-u"]


def test_the_iterations_of_an_unrolled_loop_share_their_ranges(convert, tmp_path):
    data = convert(recurrent, (5, 1, 3), "ethos-u").to_bytes()
    assert with_vela(data).cpu_ops == 0
    (path := tmp_path / "out.tflite").write_bytes(data)
    sums = [op.result for op in import_tflite(path).walk() if isinstance(op, tfl.Add)]
    assert len(sums) >= 4
    assert len({x.element for x in sums}) == 1


@pytest.mark.parametrize(
    ("graph", "shape"),
    [*((x, (1, 6, 6, 4)) for x in (classifier, branches, normalized)), (recurrent, (5, 1, 3))],
)
@pytest.mark.parametrize("quantize", [None, "int8"])
def test_the_arena_is_what_micro_plans(convert, graph, shape, quantize):
    result = convert(graph, shape, "micro", quantize)
    assert_micro_agrees(result)
    slack = 16 * (graph is recurrent)  # In a loop, tensors of one size are placed in another order.
    planned = micro_arena(result.to_bytes())[0]
    assert planned <= result.report["placement"]["arena_bytes"] <= planned + slack


def test_ops_are_ordered_for_a_smaller_arena(convert):
    pytest.importorskip("tflite_micro")

    def interleaved(x):
        wide = [t.Conv2D(x, w(32 + extra, 1, 1, 4)) for extra in range(3)]
        x.block.insert([each.op for each in wide], None)  # All three before any is reduced.
        return t.Concatenation([t.Mean(each, [3], True) for each in wide], 3)

    as_written, ordered = (
        micro_arena(convert(interleaved, (1, 6, 6, 4), x, None).to_bytes())[0]
        for x in (None, "micro")
    )
    assert ordered < as_written / 2
