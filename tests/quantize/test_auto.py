"""The goals of `auto`. No test reads a clock: `timed` says what each precision takes."""

import numpy as np
import pytest

import tensorkiln as kiln
from support.commands import tensorkiln
from support.quantization import model
from support.rules import RELU, t, w
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import UsageError, VerificationError
from tensorkiln.quantize import timing
from tensorkiln.quantize.candidates import Bench

SAMPLES = np.random.default_rng(0).standard_normal((300, 64), np.float32)
FIRST, SECOND = w(128, 64) / 8, w(32, 128) / 8
pytestmark = pytest.mark.filterwarnings("ignore:the budget holds")


def layers(x):
    return t.FullyConnected(t.FullyConnected(x, FIRST, w(128), RELU), SECOND, w(32))


@pytest.fixture
def saved(tmp_path):
    def save(graph=layers, types="1x64"):
        (path := tmp_path / "m.tflite").write_bytes(export_tflite(model(types, graph)).to_bytes())
        return path

    return save


@pytest.fixture
def timed(monkeypatch):
    def use(**seconds):
        def of(candidate):
            names = {*candidate.facts["weights"], *candidate.facts["multiply_adds"]}
            return next((x for name, x in seconds.items() if name in names), 1.0)

        monkeypatch.setattr(Bench, "seconds", lambda _, candidates: [*map(of, candidates)])

    return use


def auto(source, **options):
    defaults = {"calibration": SAMPLES[:60], "eval": SAMPLES[60:], "min_snr": 10}
    return kiln.convert(source, **{"quantize": "auto", **defaults, **options})


def weights(result):
    return set(result.report["quantization"]["weights"])


def test_the_smallest_file_is_remarked_on_if_it_is_slower_than_float(saved, timed):
    timed(int4=2.0)
    result = auto(saved())
    assert weights(result) == {"int4"}
    assert "2.0 times slower than float" in str(result.report)
    assert "chosen on 120, and confirmed on 120" in " ".join(str(result.report).split())


@pytest.mark.parametrize(
    "seconds, chosen",
    [
        ({"int4": 2.0, "int8": 0.5}, "int8"),
        ({"int4": 0.49, "int8": 0.5}, "int8"),
        ({"int4": 0.2, "int8": 0.5}, "int4"),
        ({"int4": 3.0, "int8": 2.0}, "float16"),
    ],
)
def test_the_clearly_fastest_wins(saved, timed, seconds, chosen):
    timed(**seconds)
    result = auto(saved(), prefer="speed")
    assert weights(result) == {chosen} and "slower" not in str(result.report)


def test_speed_gives_up_only_as_much_as_the_size_demands(saved, timed):
    timed(int4=2.0, int8=0.5)
    limit = len(auto(saved(), prefer="speed").to_bytes()) - 1500
    result = auto(saved(), prefer="speed", max_size=limit)
    assert len(result.to_bytes()) <= limit and "int4" in weights(result)


def test_dynamic_is_a_candidate_and_its_recipe_replays(saved, tmp_path):
    loud = np.concatenate([SAMPLES[:59], 50 * SAMPLES[59:60]])  # It spoils a fixed scale.
    result = auto(source := saved(), calibration=loud, calibration_method="min-max", min_snr=30)
    assert result.report["quantization"]["recipe"].count('default = "dynamic"')
    result.save(tmp_path / "out.tflite")
    again = kiln.convert(source, recipe=tmp_path / "out.recipe.toml")
    assert again.to_bytes() == result.to_bytes()


def test_an_impossible_size_is_exit_3_with_the_nearest_file(saved, tmp_path):
    smallest, out = len(auto(source := saved()).to_bytes()), tmp_path / "out.tflite"
    np.save(data := tmp_path / "x.npy", SAMPLES[:60])
    flags = "--quantize", "auto", "--calibration", data, "--min-snr", 10, "--max-size", "1k"
    outcome = tensorkiln("convert", source, "-o", out, *flags)
    assert outcome.status == 3 and not out.exists()
    assert f"int4 weights, takes {smallest:,} bytes, and scores" in outcome.err
    with pytest.raises(VerificationError, match=r"at least 28 dB.* within --max-size.*keeps the"):
        auto(source, min_snr=28, max_size=smallest)


def test_micro_starts_in_the_arena_that_was_allowed(saved, monkeypatch):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    monkeypatch.delattr(timing, "least_seconds")  # Another device's speed is estimated.
    images = SAMPLES.reshape(-1, 4, 4, 4)
    source = saved(lambda x: t.Conv2D(t.Conv2D(x, w(64, 1, 1, 4)), w(16, 3, 3, 64)), "1x4x4x4")
    options = {"target": "micro", "calibration": images[:60], "eval": images[60:]}
    assert "int4" in weights(auto(source, **options))
    result = auto(source, **options, max_ram=9000)  # Unpacked, the int4 weights alone take more.
    runtime.Interpreter.from_bytes(result.to_bytes(), arena_size=9000).invoke()
    assert "est. ms" in str(result.report)
    with pytest.raises(VerificationError, match=r"meets --max-ram 1,000.* bytes of RAM"):
        auto(source, **options, max_ram="1k")


def test_limits_hold_in_any_mode(saved):
    size = len(kiln.convert(source := saved()).to_bytes())
    peak = 4 * (64 + 128)
    assert f"{peak} bytes of RAM" in str(kiln.convert(source, max_size=size, max_ram=peak).report)
    for limit in ({"max_size": size - 1}, {"max_ram": peak - 1}):
        with pytest.raises(VerificationError, match="does not meet --max-"):
            kiln.convert(source, **limit)


def test_goals_that_could_not_be_kept_are_refused(saved):
    with pytest.raises(UsageError, match="--prefer is for --quantize auto"):
        kiln.convert(saved(), quantize="dynamic", prefer="speed")
    with pytest.raises(UsageError, match=r"--max-size is for \.tflite"):
        kiln.convert(saved(), to="stablehlo", max_size=1)
    with pytest.raises(UsageError, match="--max-ram needs fixed shapes"):
        kiln.convert(saved(t.Tanh, "1x?"), max_ram="1M")


@pytest.mark.parametrize(
    "graph, metric",
    [
        (lambda x: t.Softmax(t.FullyConnected(x, FIRST[:4] * 8)), "agreement"),
        (lambda x: t.Tanh(t.FullyConnected(x, FIRST)), "cosine"),
        (lambda x: t.FullyConnected(x, FIRST[:1]), "dB"),
    ],
)
def test_without_labels_the_measure_suits_the_output(saved, graph, metric):
    result = auto(source := saved(graph), min_snr=None)
    assert result.report["quantization"]["search"]["metric"] == metric
    result.save(out := source.with_name("out.tflite"))
    unseen = np.random.default_rng(1).standard_normal((300, 1, 64), np.float32)
    models = (kiln.load(path, engine="litert") for path in (out, source))
    got, right = (np.concatenate([each(x)["output_0"] for x in unseen]) for each in models)
    if metric == "agreement":
        assert np.mean(got.argmax(1) == right.argmax(1)) >= 0.97
    else:
        assert np.vdot(got, right) / np.linalg.norm(got) / np.linalg.norm(right) >= 0.99


def test_few_samples_draw_the_count_that_would_prove_the_budget(saved):
    source = saved(lambda x: t.FullyConnected(x, FIRST[:4]))
    data = {"x": SAMPLES[60:100], "y": (SAMPLES[60:100] @ FIRST[:4].T).argmax(1)}
    with pytest.warns(UserWarning, match="these 40 samples.* about 300 --eval samples would prove"):
        auto(source, eval=data, min_snr=None)
