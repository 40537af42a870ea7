import json

import pytest

from support.commands import MNIST, succeed, tensorkiln
from tensorkiln.api import benchmarking

MIXED = """
func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = "tfl.sign"(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32> loc("polarity")
  %1 = "tfl.abs"(%0) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}"""


@pytest.fixture(autouse=True)
def _one_call_a_round(monkeypatch):
    monkeypatch.setattr(benchmarking, "SECONDS", 0)


def test_engines_are_timed_side_by_side():
    report = json.loads(succeed("bench", MNIST, "--json", "--input", "image:2,28,28,1"))
    assert list(report["engines"]) == ["native", "litert"]
    assert report["inputs"] == {"image": [2, 28, 28, 1]}
    for engine in report["engines"].values():
        figures = [engine[f"{name}_ms"] for name in benchmarking.PERCENTILES]
        assert engine["calls"] == benchmarking.ROUNDS and figures == sorted(figures)
    assert any("tfl.fully_connected" in row["ops"] for row in report["profile"])
    assert all(row["runs"] == 1 and not row["fallback"] for row in report["profile"])


def test_it_shows_what_fell_back(tmp_path):
    (tmp_path / "mixed.mlir").write_text(MIXED)
    text = succeed("bench", tmp_path / "mixed.mlir", "--engine", "native", "--engine", "reference")
    words = [line.split() for line in text.splitlines()]
    assert ["NumPy", "tfl.sign", "polarity"] in [line[2:] for line in words]
    assert {"tfl.sign", "tfl.abs"} == {line[2] for line in words if len(line) == 3}  # The totals.
    assert words[-1][:4] == ["fell", "back", "1", "tfl.sign"]
    assert "reference" in text and "litert" not in text


def test_an_engine_that_cannot_run_it_says_why(tmp_path):
    (tmp_path / "wide.mlir").write_text(
        MIXED.replace("f32", "complex<f64>")
        .replace("tfl.sign", "tf.Tanh")
        .replace("tfl.abs", "tf.Neg")
    )
    report = json.loads(succeed("bench", tmp_path / "wide.mlir", "--json"))
    assert list(report["engines"]) == ["native"] and "tf.Tanh" in report["problems"]["litert"]
    assert tensorkiln("bench", tmp_path / "wide.mlir", "--engine", "litert").status == 1


def test_bad_options_are_usage_errors():
    assert tensorkiln("bench", MNIST, "--threads", 0).status == 2
    assert tensorkiln("bench", MNIST, "--engine", "gpu").status == 2
