"""The placement leaves as many ops on the CPU as LiteRT's accelerator does."""

import numpy as np
import pytest

import tensorkiln
from support.devices import needs_gpu, on_gpu, ops_off_gpu
from support.rules import t, w
from support.tflite_files import exported, floats, run
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I32, Tensor


def on_cpu(x):
    """An op that no GPU has."""
    return t.LocalResponseNormalization(x, 1, 1.0, 0.1, 0.5)


def chain(x, length):
    for turn in range(length):
        x = (t.Sin, t.Tanh)[turn % 2](x)
    return x


def late_side_input(x):
    """As a mask that a transformer first needs after its embeddings."""
    return chain(t.Add(chain(x, 5), on_cpu(x)), 7)


@needs_gpu
@pytest.mark.parametrize(
    ("graph", "as_written", "converted"),
    [
        (lambda x: chain(on_cpu(chain(x, 2)), 5), 3, 3),
        (lambda x: chain(on_cpu(chain(x, 5)), 2), 3, 3),
        (lambda x: t.Add(chain(x, 4), chain(on_cpu(t.Cos(x)), 2)), 4, 4),
        (lambda x: chain(on_cpu(chain(on_cpu(chain(x, 2)), 3)), 1), 5, 5),
        (late_side_input, 6, 1),
    ],
)
def test_only_the_largest_partition_runs_on_the_gpu(tmp_path, graph, as_written, converted):
    source = exported(lambda x: {"y": graph(x)}, x=floats(1, 2, 2, 4))
    (path := tmp_path / "model.tflite").write_bytes(source)
    inspected = tensorkiln.inspect(path, target="gpu")["placement"]
    assert inspected["op_counts"]["cpu"] == ops_off_gpu(source) == as_written
    assert any("largest partition" in (op["cause"] or "") for op in inspected["ops"])
    result = tensorkiln.convert(path, target="gpu")
    assert result.report["placement"]["op_counts"]["cpu"] == converted
    assert ops_off_gpu(result.to_bytes()) == converted


@needs_gpu
def test_an_encoder_with_lookups_and_a_mask_is_wholly_on_the_gpu(tmp_path):
    def encoder(ids, mask):
        x = t.Add(t.Gather(w(50, 16), ids), w(1, 8, 16))
        keep = t.Reshape(tfl.Cast.to(mask, F32).result, [1, 1, 8])
        scores = t.Add(t.BatchMatMul(x, x, False, True), t.Mul(t.Sub(1.0, keep), -1e9))
        return {"y": t.BatchMatMul(t.Softmax(scores), x)}

    source = exported(encoder, ids=Tensor((1, 8), I32), mask=Tensor((1, 8), I32))
    (path := tmp_path / "model.tflite").write_bytes(source)
    result = tensorkiln.convert(path, target="gpu", fallback=False)
    ids, mask = np.int32([[1, 49, 7, 30, 2, 0, 0, 0]]), np.int32([[1] * 5 + [0] * 3])
    (got,) = on_gpu(result.to_bytes(), [ids, mask])
    np.testing.assert_allclose(got, run(source, ids=ids, mask=mask)["y"], atol=0.02)


@needs_gpu
def test_the_logic_of_masks_stays_on_the_gpu(tmp_path):
    def masked(x):
        is_padding = t.LogicalNot(t.ReduceAny(t.NotEqual(x, 0.0), [1], True))
        is_hidden = t.LogicalOr(is_padding, ~np.tri(4, dtype=bool)[None])
        return {"y": t.SelectV2(is_hidden, 0.5, t.Tanh(x))}

    (path := tmp_path / "model.tflite").write_bytes(source := exported(masked, x=floats(1, 4, 4)))
    x = w(1, 4, 4) * np.float32([1, 0, 1, 1])
    (got,) = on_gpu(tensorkiln.convert(path, target="gpu", fallback=False).to_bytes(), [x])
    np.testing.assert_allclose(got, run(source, x=x)["y"], atol=2e-3)
