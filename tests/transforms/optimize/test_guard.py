import numpy as np
import pytest

from support.mlir import assert_unchanged, op_names, run_passes
from support.rules import as_text, t, w
from tensorkiln import pipeline
from tensorkiln.dialects import tfl
from tensorkiln.ir import I8, Quantized, Tensor


def fake_quantized(x, scale):
    return tfl.Quantize.to(x, Quantized(I8, scale)).result


def quantized_relu(x):
    q = fake_quantized(x, 0.1)
    return t.Relu(t.Reshape(t.Reshape(t.Add(q, q), [4]), [1, 4]))


def hybrid_dense(x):
    filter = tfl.QConst.of(np.ones((3, 2), "i1"), Quantized(I8, 0.1)).result
    return t.Mul(t.FullyConnected(t.Mul(x, 3.0), filter), w(3))


def half_weights(x):
    filter, bias = (t.Dequantize(array.astype("f2")) for array in (w(3, 2), w(3)))
    return t.Add(t.FullyConnected(t.Mul(x, 3.0), filter, bias), w(3))


def variable(x):
    state = tfl.Variable.build([], {}, [Tensor(x.shape, x.element)]).result
    return t.Mul(state, 1.0)  # A copy, which a later update must not reach.


def seven_axes(x):
    return t.Reshape(t.FullyConnected(t.Reshape(x, [1, 4]), w(3, 4)), [1, 1, 1, 1, 1, 1, 3])


@pytest.mark.parametrize(
    "graph", [quantized_relu, hybrid_dense, half_weights, variable, seven_axes]
)
def test_leaves_alone(graph):
    assert_unchanged(as_text("2x2", graph), *pipeline.optimize_tfl())


@pytest.mark.parametrize(
    ("release", "left"), [("2.9", "tfl.relu tfl.minimum"), ("2.10", "tfl.relu_0_to_1")]
)
def test_makes_no_op_that_the_runtime_lacks(release, left):
    text = as_text("3", lambda x: t.Minimum(t.Maximum(x, 0.0), 1.0))
    assert op_names(run_passes(text, f"tfl-optimize=runtime-version={release}")) == left.split()
