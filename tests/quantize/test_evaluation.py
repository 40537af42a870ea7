import json
import re

import numpy as np
import pytest

import tensorkiln as kiln
from support.commands import succeed, tensorkiln
from support.quantization import fed, model
from support.rules import t, w
from tensorkiln.backends.tflite.runner import Runner
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import DataError, UsageError, VerificationError
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.text import print_module

WEIGHTS = w(4, 8)
CALIBRATION, UNSEEN = np.split(np.random.default_rng(0).standard_normal((400, 8), np.float32), 2)
LABELS = (UNSEEN @ WEIGHTS.T).argmax(1)
UNITS = np.float32([3e3, *[1] * 7])


def dense(x):
    return t.FullyConnected(x, WEIGHTS)


@pytest.fixture
def saved(tmp_path):
    def save(graph=dense, types="1x8"):
        (path := tmp_path / "m.tflite").write_bytes(export_tflite(model(types, graph)).to_bytes())
        return path

    return save


def int8(source, **options):
    return kiln.convert(source, **{"quantize": "int8", "calibration": CALIBRATION, **options})


def answers(result, samples):
    runner = Runner(import_tflite_bytes(result.to_bytes()), "serving_default")
    return np.concatenate([x["output_0"] for x in runner(fed(samples[:, None]))])


def test_lost_classes_are_refused_and_the_way_out_keeps_them(saved):
    source = saved(lambda x: t.ArgMax(dense(t.Mul(x, 1 / UNITS)), 1))
    cause = r"agrees .* only \d+.* input 'input_0' has one scale.*\n.*With --io-type float32 it"
    with pytest.raises(VerificationError, match=cause):
        int8(source, calibration=CALIBRATION * UNITS, io_type="int8")
    result = int8(source, calibration=CALIBRATION * UNITS)
    assert np.mean(answers(result, UNSEEN * UNITS) == LABELS) >= 0.95
    assert re.search(r"40 held-out samples\n +output_0: [\d.]+% agreement", str(result.report))


@pytest.mark.parametrize("offset", [1e5, 3e2])  # The second leaves about 12 dB: usable, not good.
def test_an_integer_output_that_cannot_hold_an_offset_is_refused(saved, offset):
    weights = WEIGHTS / np.linalg.norm(WEIGHTS, axis=1, keepdims=True)
    source = saved(lambda x: t.FullyConnected(x, weights, np.full(4, offset, np.float32)))
    with pytest.raises(VerificationError, match=r"about its mean.* output 'output_0' has one"):
        int8(source, io_type="int8")


@pytest.mark.parametrize("mode", ["int8", "int16x8", "dynamic", "float16"])
def test_a_stated_floor_holds_in_any_mode_and_the_advice_is_another_mode(saved, mode):
    source = saved(lambda x: t.FullyConnected(dense(x), w(512, 4)))
    assert int8(source, quantize=mode, min_snr=20).to_bytes()
    with pytest.raises(VerificationError, match="under --min-snr 90") as refusal:
        int8(source, quantize=mode, min_snr=90, verify=False)
    assert mode not in str(refusal.value).partition("Nothing")[2]


def test_a_stated_limit_replaces_the_default(saved):
    source = saved(lambda x: t.FullyConnected(x, WEIGHTS, np.full(4, 1e5, np.float32)))
    assert int8(source, io_type="int8", min_snr=-60).to_bytes()
    with pytest.raises(UsageError, match="for float outputs"):
        int8(saved(lambda x: t.ArgMax(x, 1)), min_snr=10)


def test_a_stated_drop_holds_outside_auto(saved):
    options = {"quantize": "int4", "eval": UNSEEN, "labels": LABELS}
    result = int8(saved(), **options, max_drop=30)
    top_1 = 100 * np.mean(answers(result, UNSEEN).argmax(1) == LABELS)
    wanted = {"metric": "top-1", "score": top_1, "float_score": 100, "samples": 200}
    assert result.report["evaluation"] == wanted and top_1 < 100
    with pytest.raises(VerificationError, match=f"falls from 100.00 to {top_1:.2f}"):
        int8(saved(), **options, max_drop=0)


def test_a_float_conversion_is_scored(saved, tmp_path):
    np.save(data := tmp_path / "x.npy", UNSEEN)
    np.save(labels := tmp_path / "y.npy", np.where(np.arange(200) < 20, 3 - LABELS, LABELS))
    command = "convert", saved(), "-o", tmp_path / "out.tflite", "--eval", data
    assert "top-1 90.00, on 200 samples" in succeed(*command, "--labels", labels)
    assert "top-1 90.00 (float: 90.00)" in succeed(*command, "--labels", labels, "--max-drop", 0)
    (output,) = json.loads(succeed(*command, "--json"))["evaluation"]["outputs"]
    assert output["error"] < 1e-5
    np.save(labels, np.random.default_rng(0).permutation(LABELS))
    outcome = tensorkiln(*command, "--labels", labels)
    assert outcome.status == 1 and "chance" in outcome.err


@pytest.mark.parametrize("mode", ["int8", "auto"])
def test_labels_that_the_float_model_only_guesses_are_refused(saved, mode):
    with pytest.raises(DataError, match="chance"):
        int8(saved(), quantize=mode, eval=UNSEEN, labels=LABELS[::-1])


def test_labels_of_one_class_are_not_taken_for_chance(saved):
    samples = UNSEEN[LABELS == 2]
    result = kiln.convert(saved(), eval=samples, labels=[2] * len(samples))
    assert result.report["evaluation"]["score"] == 100


@pytest.mark.parametrize(
    "change", [lambda x: 255 * x, lambda x: x / 255, lambda x: 2 * x - 1, lambda x: x * UNITS]
)
def test_calibration_in_other_units_than_the_evaluation_fails(saved, change):
    ours, theirs = np.random.default_rng(0).random((2, 50, 8), np.float32)
    assert int8(saved(), calibration=ours, eval=theirs).report["quantization"]["outputs"]
    with pytest.raises(DataError, match="different units"):
        int8(saved(), calibration=change(ours), eval=theirs)


def test_the_summary_has_the_range_and_the_arithmetic_that_auto_chose(saved):
    report = int8(saved(), quantize="auto", min_snr=42).report
    assert report["quantization"]["multiply_adds"] == {"int16x8": 32}
    assert "auto; multiply-adds 100% int16x8" in str(report)
    assert f"input_0 {CALIBRATION.min():.6g} to {CALIBRATION.max():.6g}" in str(report)


def test_auto_keeps_the_classes_of_a_model_without_float_outputs(saved):
    result = int8(saved(lambda x: t.ArgMax(dense(x), 1)), quantize="auto", eval=UNSEEN)
    assert result.report["quantization"]["search"]["metric"] == "agreement"
    assert np.mean(answers(result, UNSEEN) == LABELS) >= 0.98


def test_the_reported_figure_is_not_flattered_by_the_fit(saved):
    """With fewer samples than inputs, a fit can hide the rounding error of those samples."""
    source = saved(lambda x: t.FullyConnected(x, w(64, 256)), "1x256")
    ours, theirs = np.random.default_rng(0).standard_normal((2, 100, 256), np.float32)
    result = int8(source, quantize="int4", calibration=ours)
    got, right = answers(result, theirs), answers(kiln.convert(source), theirs)
    actual = 10 * np.log10(right.var(0).mean() / np.square(got - right).mean())
    assert result.report["quantization"]["outputs"][0]["decibels"] == pytest.approx(actual, abs=1)


@pytest.mark.parametrize("to", ["stablehlo", "saved-model"])
def test_other_formats_are_judged_alike(to):
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec((1, 8))])
    def classes(x):
        return tf.argmax(x @ (WEIGHTS / UNITS).T, 1)

    scored = {"to": to, "eval": UNSEEN * UNITS, "labels": LABELS}
    assert kiln.convert(classes, **scored).report["evaluation"]["score"] == 100
    with pytest.raises(VerificationError, match=r"agrees .*\n.*Convert it without --quantize"):
        int8(classes, to=to, calibration=CALIBRATION * UNITS)
    facts = int8(classes, **scored, calibration=CALIBRATION * UNITS, max_drop=100).report
    assert facts["evaluation"]["score"] < 60
    assert facts["quantization"]["multiply_adds"] == {"int8": 32}


@pytest.mark.parametrize("to", ["stablehlo", "saved-model"])
def test_other_formats_advise_weight_only_where_it_quantizes_something(to, tmp_path):
    weights = np.random.default_rng(0).normal(size=(256, 8)) / UNITS
    x, kernel, y = "tensor<1x8xf32>", "tensor<8x256xf32>", "tensor<1x256xf32>"
    (path := tmp_path / "model.mlir").write_text(f"""func.func @main(%x: {x}) -> {y} {{
      %w = "tf.Const"() {{value = dense<{weights.T.round(9).tolist()}> : {kernel}}} : () -> {kernel}
      %y = "tf.MatMul"(%x, %w) : ({x}, {kernel}) -> {y}
      return %y : {y}
    }}""")
    options = {"calibration": CALIBRATION * UNITS, "min_snr": 6}
    with pytest.raises(VerificationError, match="With --quantize weight-only"):
        kiln.convert(path, to=to, quantize="int8", **options)


def test_each_noisy_layer_is_listed_once_by_a_name_that_a_recipe_selects(tmp_path):
    module = model("1x8", lambda x: t.Reshape(t.Tanh(t.Reshape(dense(t.Tanh(x)), [2, 2])), [4]))
    scope = "model.encoder.layer.0.attention.self/scaled_dot_product_attention"
    computed = (op for op in module.walk() if op.name.startswith("tfl.") and op.operands)
    for op, name in zip(computed, (scope, scope, "view", "tanh", "flatten")):
        op.loc = op.results[0].name = name
    (source := tmp_path / "m.mlir").write_text(print_module(module, locations=True))
    report = int8(source).report
    names = [layer["name"] for layer in report["quantization"]["worst_layers"]]
    assert names in ([scope], [scope, "tanh"], ["tanh", scope]) and f"  {scope}\n" in f"{report}\n"
    (recipe := tmp_path / "r.toml").write_text(f'version = 1\n[layers]\n"{scope}" = "float32"')
    assert int8(source, recipe=recipe).report["quantization"]["multiply_adds"] == {"float32": 32}
