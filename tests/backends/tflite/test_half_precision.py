import numpy as np
import pytest

import tensorkiln
from support.commands import tensorkiln as command
from support.devices import needs_gpu, on_gpu
from support.rules import t, w
from support.tflite_files import exported, floats, run
from tensorkiln.errors import VerificationError
from tensorkiln.verify.difference import Difference

X = w(1, 64)


@pytest.fixture
def written(tmp_path):
    def write(graph):
        (path := tmp_path / "model.tflite").write_bytes(
            exported(lambda x: {"y": graph(x)}, x=floats(*X.shape))
        )
        return path

    return write


def dense(x, scale=1.0):
    return t.FullyConnected(x, w(64, 64) * np.float32(scale))


RUINED = [
    (lambda x: t.Log(t.Sum(t.Exp(dense(x, 5)), [1], True)), "At tfl.exp", "its result reaches"),
    (lambda x: t.Tanh(dense(t.Sin(x), 1e6)), "At tfl.fully_connected", "a constant reaches"),
    (lambda x: dense(t.Sin(dense(x, 1e-9)), 1e4), "At tfl.fully_connected", "loses its digits"),
    (lambda x: t.Sub(t.Abs(t.Add(x, 9000.0)), 9000.0), "At tfl.sub", "loses its digits"),
]


@needs_gpu
@pytest.mark.parametrize(("graph", "op", "cause"), RUINED)
def test_what_the_gpu_ruins_is_refused_with_its_cause(written, tmp_path, graph, op, cause):
    path, out = written(graph), tmp_path / "out.tflite"
    status, _, error = command("convert", path, "-o", out, "--target", "gpu")
    assert (status, out.exists()) == (3, False)
    assert op in error and cause in error

    data = tensorkiln.convert(path, target="gpu-float32").to_bytes()
    right = run(data, x=X)["y"]
    assert Difference.between(on_gpu(data, [X])[0], right).decibels < 15
    assert Difference.between(on_gpu(data, [X], float32=True)[0], right).decibels > 50


@needs_gpu
def test_the_simulation_is_near_the_accelerator(written):
    path = written(lambda x: t.Tanh(dense(t.Gelu(dense(x, 0.2)), 0.2)))
    result = tensorkiln.convert(path, target="gpu", calibration=[{"x": X}])
    (remark,) = result.report["verification"]["remarks"]
    data = result.to_bytes()
    measured = Difference.between(on_gpu(data, [X])[0], run(data, x=X)["y"]).decibels
    assert float(remark.split()[-5]) == pytest.approx(measured, abs=10)


def test_ops_on_the_cpu_keep_float32(written):
    path = written(lambda x: t.Atan2(t.Tanh(x), np.full(X.shape, 1e5, np.float32)))
    report = tensorkiln.convert(path, target="gpu").report
    assert report["placement"]["op_counts"] == {"gpu": 1, "cpu": 1}
    assert "simulated float16" in str(report)


def test_a_split_that_prefers_the_cpu_is_simulated_too(written):
    with pytest.raises(VerificationError, match="half precision"):
        tensorkiln.convert(written(RUINED[0][0]), target="gpu,cpu")
