import json
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln as kiln
from support.commands import succeed, tensorkiln
from support.quantization import classifier, decibels, fed, model, pictures
from support.rules import t, w
from tensorkiln.backends.tflite.runner import Runner
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects.func import functions
from tensorkiln.errors import DataError, ModelError, UsageError, VerificationError
from tensorkiln.frontends.tflite import import_tflite, import_tflite_bytes
from tensorkiln.ir import Module
from tensorkiln.quantize.methods import METHODS
from tensorkiln.runtime.litert import LiteRT

CALIBRATION, UNSEEN = pictures(48), pictures(200, seed=1)


def saved(module, path):
    path.write_bytes(export_tflite(module).to_bytes())
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantization")
    module = model("1x8x8x3", classifier)
    saved(module, folder / "float.tflite")
    answers = Runner(module, "serving_default")(fed(UNSEEN))
    np.save(folder / "labels.npy", [answer["output_0"].argmax() for answer in answers])
    np.save(folder / "calibration.npy", CALIBRATION)
    np.save(folder / "eval.npy", UNSEEN)
    return folder


@pytest.fixture
def source(folder):
    return folder / "float.tflite"


def int8(source, **options):
    return kiln.convert(source, **{"quantize": "int8", "calibration": CALIBRATION, **options})


def unseen_decibels(source, result):
    return decibels(import_tflite(source), import_tflite_bytes(result.to_bytes()), fed(UNSEEN))


@pytest.mark.parametrize(
    "mode, floor, weights",
    [
        ("float16", 55, {"float16"}),
        ("dynamic", 30, {"float32", "int8"}),
        ("weight-only", 35, {"float32", "int8"}),
        ("int8", 28, {"int8"}),
        ("int16x8", 45, {"int8"}),
        ("int4", 20, {"int4"}),
    ],
)
def test_each_mode_reports_the_error_that_it_has(source, mode, floor, weights):
    result = int8(source, quantize=mode)
    facts, actual = result.report["quantization"], unseen_decibels(source, result)
    assert facts["weights"].keys() == weights and not facts["left_in_float"]
    assert actual > floor and facts["outputs"][0]["decibels"] == pytest.approx(actual, abs=12)
    assert facts["worst_layers"] and "layers that add the most noise" in str(result.report)
    json.dumps(result.report, allow_nan=False)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_the_default_beats_min_max_on_unseen_samples(source, mode):
    fitted = int8(source, quantize=mode)
    plain = int8(source, quantize=mode, calibration_method="min-max", verify=False)
    assert unseen_decibels(source, fitted) > unseen_decibels(source, plain) + 4


@pytest.mark.parametrize("method", METHODS)
def test_each_method(source, method):
    assert unseen_decibels(source, int8(source, calibration_method=method)) > 8


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("io_type", ["int8", "uint8", "int16"])
def test_io_types(source, mode, io_type):
    result = int8(source, quantize=mode, io_type=io_type, calibration_method="min-max")
    sides = result.report["signatures"]["serving_default"]
    assert sides["inputs"]["input_0"]["dtype"] == sides["outputs"]["output_0"]["dtype"] == io_type
    assert unseen_decibels(source, result) > 20


def test_large_matrices_get_blocks_of_int4(tmp_path):
    module = model(
        "2x1024", lambda x: t.FullyConnected(t.FullyConnected(x, w(1024, 1024)), w(4, 1024))
    )
    result = kiln.convert(saved(module, tmp_path / "m.tflite"), quantize="weight-only")
    facts = result.report["quantization"]
    assert facts["weights"] == {"int4": 1 << 20, "int8": 4096} and result.report["bytes"] < 0.6e6
    assert facts["measured_on"]["seeded"] and facts["outputs"][0]["decibels"] > 17


@pytest.mark.parametrize("first", ["float16", "dynamic", "weight-only"])
def test_a_file_with_small_weights_is_a_source_but_an_integer_one_is_not(source, tmp_path, first):
    kiln.convert(source, quantize=first).save(path := tmp_path / "m.tflite")
    result = int8(path)
    assert result.report["quantization"]["weights"].keys() == {"int8"}
    assert unseen_decibels(source, result) > 28
    result.save(path := tmp_path / "int8.tflite")
    with pytest.raises(ModelError, match="quantized already"):
        int8(path)


def test_signatures_share_their_weights_and_each_has_its_data(tmp_path):
    parts = [
        functions(model(f"{rows}x64", lambda x: t.FullyConnected(x, w(256, 64))))[0]
        for rows in (1, 3)
    ]
    for function, key in zip(parts, ("one", "three")):
        function.block.unlink(function)
        function.sym_name = key
        function.export(key, ["x"], ["y"])
    path = saved(Module.of(*parts), tmp_path / "m.tflite")
    result = int8(path, calibration={"one": w(8, 1, 64), "three": 9 * w(8, 3, 64)})
    assert [x["decibels"] > 35 for x in result.report["quantization"]["outputs"]] == [True, True]
    assert result.report["bytes"] < 2 * 256 * 64


def test_the_same_bytes_from_any_data_and_any_executor(source, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("tensorkiln.quantize.parallel.BATCH_SAMPLES", 5)
    alone = int8(source).to_bytes()
    assert int8(source, calibration=(np.float64(x[0]) for x in CALIBRATION)).to_bytes() == alone
    with ThreadPoolExecutor(3) as threads:
        assert int8(source, executor=threads).to_bytes() == alone
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        assert int8(source, scheduler=cluster.scheduler_address).to_bytes() == alone
        assert cluster.scheduler.n_tasks >= 10


def test_a_scheduler_that_does_not_answer(source, monkeypatch):
    monkeypatch.setattr("tensorkiln.quantize.parallel.CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:  # Bound, so that nothing else can be listening there.
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(DataError, match="no Dask scheduler answers"):
            int8(source, scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_a_missing_extra_gets_its_command(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match="pip install"):
        int8(source, scheduler="unused")


def test_image_folders(source, tmp_path):
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
    flags = "--quantize", "int8", "--image-mean", "127.5", "--image-std", "64,64,32"
    succeed(
        "convert", source, "-o", out := tmp_path / "m.tflite", "--calibration", tmp_path, *flags
    )
    assert out.read_bytes() == int8(source, calibration=(pixels - 127.5) / [64, 64, 32]).to_bytes()


def test_auto_keeps_the_budget_and_its_recipe_replays(source, folder, tmp_path):
    common = "convert", source, "--calibration", folder / "calibration.npy", "-o"
    scored = "--eval", folder / "eval.npy", "--labels", folder / "labels.npy", "--max-drop", 6
    summary = succeed(*common, out := tmp_path / "m.tflite", "--quantize", "auto", *scored)
    assert "<- chosen" in summary and " ms " in summary and "m.recipe.toml" in summary
    answers = Runner(import_tflite(out), "serving_default")(fed(UNSEEN))
    assert (
        np.mean([x["output_0"].argmax() for x in answers] == np.load(folder / "labels.npy")) >= 0.94
    )
    recipe = tmp_path / "m.recipe.toml"
    assert "int4" in tomllib.loads(recipe.read_text())["layers"].values()
    succeed(*common, again := tmp_path / "again.tflite", "--recipe", recipe)
    assert again.read_bytes() == out.read_bytes()


def test_a_higher_floor_costs_more_until_nothing_meets_it(source):
    low, high = (int8(source, quantize="auto", min_snr=floor) for floor in (15, 45))
    assert low.report["bytes"] < high.report["bytes"]
    assert 15 < unseen_decibels(source, low) < 45 < unseen_decibels(source, high)
    with pytest.raises(VerificationError, match=r"no precision .*at least 150 dB"):
        int8(source, quantize="auto", min_snr=150)


def test_any_metric(source):
    def closeness(labels, outputs):
        return -np.abs(outputs - labels).mean()

    right = np.concatenate(
        [x["output_0"] for x in Runner(import_tflite(source), "serving_default")(fed(UNSEEN))]
    )
    result = int8(
        source, quantize="auto", eval=iter(UNSEEN), labels=right, metric=closeness, max_drop=0.015
    )
    search = result.report["quantization"]["search"]
    (chosen,) = (x for x in search["candidates"] if x.get("chosen"))
    assert search["metric"] == "closeness" and chosen["bytes"] == len(result.to_bytes())
    assert chosen["score"] >= -0.015 > search["candidates"][0]["score"]


def test_ops_left_in_float_are_listed(tmp_path):
    path = saved(model("1x8x8x3", lambda x: t.Tanh(t.Sin(x))), tmp_path / "m.tflite")
    assert "tfl.sin at 'sin': LiteRT has no int8 kernel for it" in str(int8(path).report)


def test_an_older_runtime_gets_the_kernels_that_it_has(tmp_path):
    module = model("1x8x8x3", lambda x: t.Sqrt(t.Abs(t.FullyConnected(x, w(4, 3)))))
    result = int8(saved(module, tmp_path / "m.tflite"), runtime_version="2.9")
    assert [op["op"] for op in result.report["quantization"]["left_in_float"]] == ["tfl.sqrt"]
    (dense,) = (op for op in import_tflite_bytes(result.to_bytes()).walk() if "fully" in op.name)
    assert dense.filter.element.is_per_tensor


@pytest.mark.parametrize(
    "graph, part",
    [
        (lambda x: t.Concatenation([t.Mul(x, 600.0), t.Logistic(x)], -1), r"\[\.\.\., 3:6\]"),
        (
            lambda x: t.Reshape(t.Concatenation([t.Logistic(x), t.Mul(x, 600.0)], 1), [-1]),
            r"\[:, 0:8\]",
        ),
        (lambda x: t.Mul(t.Logistic(x), np.float32([600, 600, 1])), r"\[\.\.\., \(2\)\]"),
    ],
)
def test_a_part_of_an_integer_output_that_collapses_fails(tmp_path, graph, part):
    path = saved(model("1x8x8x3", graph), tmp_path / "m.tflite")
    with pytest.raises(VerificationError, match=rf"'output_0'{part} has .* has one scale"):
        int8(path, io_type="int8")
    assert int8(path, io_type="int8", verify=False).to_bytes()


def test_collapse_is_exit_3_and_writes_nothing(folder, tmp_path):
    path = saved(model("1x8x8x3", lambda x: t.Sin(t.Mul(x, 1000.0))), tmp_path / "m.tflite")
    flags = "--quantize", "int8", "--io-type", "int8", "--calibration", folder / "calibration.npy"
    outcome = tensorkiln("convert", path, "-o", out := tmp_path / "out.tflite", *flags)
    assert outcome.status == 3 and "collapsed" in outcome.err and not out.exists()


def test_compare_pairs_equalized_layers(source, tmp_path):
    int8(source).save(path := tmp_path / "m.tflite")
    layers = kiln.compare(source, path, data=UNSEEN[:20])["layers"]
    assert sum(x["name"].endswith("(rescaled)") for x in layers) >= 2
    assert len(layers) >= 5 and all(20 < x["decibels"] < 60 for x in layers)


@pytest.mark.parametrize(
    "data, complaint",
    [
        (CALIBRATION[:0], r"no samples.*'input_0' of shape \[1,8,8,3\]"),
        ([*CALIBRATION[:5], CALIBRATION[5, :, 1:]], r"sample 5: the input 'input_0' .*\[1,8,8,3\]"),
        ([*CALIBRATION[:7], CALIBRATION[7] * np.nan], "sample 7: the input 'input_0' holds NaN"),
        ([{"a": CALIBRATION[0], "b": CALIBRATION[0]}], "sample 0 lacks the input 'input_0'"),
    ],
)
@pytest.mark.parametrize("verify", [True, False])
def test_bad_calibration_data(source, data, complaint, verify):
    with pytest.raises(DataError, match=complaint):
        int8(source, calibration=data, verify=verify)


def test_constant_data_draws_a_warning(source, tmp_path):
    np.save(data := tmp_path / "ones.npy", np.ones((4, 8, 8, 3), np.uint8))
    flags = "--quantize", "int8", "--calibration", data
    outcome = tensorkiln("convert", source, "-o", tmp_path / "m.tflite", *flags)
    assert (
        outcome.status == 0
        and "warning: the calibration data of 'input_0' is constant" in outcome.err
    )


@pytest.mark.parametrize(
    "options, complaint",
    [
        ({"calibration": None}, "need --calibration"),
        ({"quantize": "int3"}, "--quantize takes"),
        ({"quantize": None, "io_type": "int8"}, "needs --quantize"),
        ({"quantize": "float16", "io_type": "int8"}, "leaves activations in float"),
        ({"max_drop": 1}, "needs --eval and --labels"),
        ({"quantize": "auto", "max_drop": 1}, "needs --eval and --labels"),
        ({"quantize": "auto", "labels": [1]}, "as --eval"),
    ],
)
def test_options_that_would_be_ignored(source, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        int8(source, **options)


def test_labels_and_recipes_must_fit(source, tmp_path):
    with pytest.raises(DataError, match="3 labels for 200"):
        int8(source, quantize="auto", eval=UNSEEN, labels=[1, 2, 3])
    (recipe := tmp_path / "r.toml").write_text('version = 1\n[layers]\n"lstm*" = "int4"')
    with pytest.raises(DataError, match=r"r\.toml: 'lstm\*' matches no layer"):
        int8(source, recipe=recipe)


def test_micro_runs_int8_and_vela_takes_all_of_it(source, tmp_path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    int8(source, io_type="int8", strip=True).save(path := tmp_path / "m.tflite")
    device, stored = runtime.Interpreter.from_file(str(path)), np.int8(30 * UNSEEN[0])
    device.set_input(stored, 0)
    device.invoke()
    np.testing.assert_allclose(
        device.get_output(0), LiteRT(path)({"input_0": stored})["output_0"], atol=2
    )
    pytest.importorskip("ethosu")
    vela = [sys.executable, "-m", "ethosu.vela", path, "--output-dir", tmp_path]
    assert "CPU operators = 0 " in subprocess.check_output(vela, text=True)
