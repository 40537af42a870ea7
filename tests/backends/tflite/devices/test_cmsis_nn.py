"""`--target micro` avoids what CMSIS-NN refuses or miscomputes, and stays in integers."""

import numpy as np
import pytest

import tensorkiln
from support.devices import on_micro
from support.rules import RELU, SAME, t, w
from support.tfl_cases import ELEMENTS, Graph, ints
from support.tflite_files import exported, floats, run
from tensorkiln.analysis import running_ops
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl import Activation
from tensorkiln.dialects.tfl.base import is_per_channel
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import I8

pytest.importorskip("tflite_micro")
(MICRO,) = find_targets(["micro"])
IMAGE, FIVE = (1, 6, 6, 8), (2, 3, 2, 3, 2)


def grouped(x):
    return t.Conv2D(x, w(8, 3, 3, 4), w(8))


def upsampled(x, stride=2, activation=RELU):
    shape = [1, 12, 6 * stride, 4]
    return t.TransposeConv(shape, w(4, 2, 2, 8), x, w(4), activation, SAME, 2, stride)


def strided_row(x):
    return t.Conv2D(x, w(4, 1, 4, 4), w(4), stride_w=2)


def at_most_rank_4(op):
    return op.result.rank <= 4


def never(op):
    return False


# The graph, its input's shape, the precision, and what must hold of each op of a class.
# fmt: off
CASES = {
    "int16 dense": (lambda x: t.FullyConnected(x, w(4, 8), w(4)), (1, 8), "int16x8",
                    tfl.FullyConnected, lambda op: not is_per_channel(op.filter)),
    "dense with one unit": (lambda x: t.FullyConnected(x, w(1, 8), w(1), keep_num_dims=True), IMAGE,
                            "int8", tfl.FullyConnected, lambda op: op.result.rank == 2),
    "int16 groups": (grouped, IMAGE, "int16x8", tfl.Conv2D, lambda op: op.input.dim(3) == 4),
    "int4 groups": (grouped, IMAGE, "int4", tfl.Conv2D, lambda op: tfl.stored(op.filter) is I8),
    "int4 multiplier": (lambda x: t.DepthwiseConv2D(x, w(1, 3, 3, 16), w(16), depth_multiplier=2),
                        IMAGE, "int4", tfl.DepthwiseConv2D, lambda op: tfl.stored(op.filter) is I8),
    "strided row": (strided_row, (1, 1, 9, 4), "int8", tfl.Conv2D, lambda op: op.input.dim(2) == 8),
    "int16 transposed": (upsampled, IMAGE, "int16x8", tfl.TransposeConv, never),
    "transposed with gaps": (lambda x: upsampled(x, 3, Activation.NONE), IMAGE, "int8",
                             tfl.TransposeConv, never),
    "transposed with relu": (upsampled, IMAGE, "int8", tfl.TransposeConv,
                             lambda op: op.fused_activation_function is Activation.NONE),
    "transpose": (lambda x: t.Transpose(x, [4, 1, 0, 3, 2]), FIVE, "int8", tfl.Transpose,
                  at_most_rank_4),
    "pad": (lambda x: t.Pad(x, [[1, 0]] * 5), FIVE, "int8", tfl.Pad, at_most_rank_4),
    "maximum": (lambda x: t.Maximum(x, t.Tanh(x)), FIVE, "int8", tfl.Maximum, at_most_rank_4),
    "broadcast maximum": (lambda x: t.Maximum(x, w(6, 1, 1)), IMAGE, "int8", tfl.Maximum,
                          lambda op: op.x.shape == op.y.shape),
    "matmul": (lambda x: t.BatchMatMul(x, t.Tanh(x), True), FIVE, "int8", tfl.BatchMatMul,
               at_most_rank_4),
}
# fmt: on


@pytest.fixture
def convert(tmp_path):
    def converted(graph, shape, quantize):
        source = exported(lambda x: {"y": graph(x)}, x=floats(*shape))
        (path := tmp_path / "m.tflite").write_bytes(source)
        samples = np.random.default_rng(0).normal(size=(32, *shape)).astype(np.float32)
        result = tensorkiln.convert(path, target="micro", quantize=quantize, calibration=samples)
        right, data = run(source, x=samples[0])["y"], result.to_bytes()
        np.testing.assert_allclose(on_micro(data, [samples[0]])[0], right, 0, np.ptp(right) / 40)
        return running_ops(import_tflite_bytes(data))

    return converted


@pytest.mark.parametrize("name", CASES)
def test_a_faulty_form_is_avoided(convert, name):
    graph, shape, quantize, cls, holds = CASES[name]
    ops = convert(graph, shape, quantize)
    assert all(holds(op) for op in ops if isinstance(op, cls))
    assert all(tfl.quantized_element(op.result) for op in ops if not isinstance(op, tfl.Dequantize))


def test_a_matmul_gets_no_integer_weights_under_float_inputs(convert):
    (op,) = convert(lambda x: t.BatchMatMul(x, w(2, 32, 32)), (2, 3, 32), "dynamic")
    assert op.y.element is op.x.element


@pytest.mark.parametrize("element", ["qi8", "qi16"])
@pytest.mark.parametrize("activation", [RELU, Activation.RELU_N1_TO_1])
def test_a_quantized_transposed_convolution_is_rewritten(element, activation):
    g = Graph(ELEMENTS[element])
    operands = ints(1, 6, 6, 3), g.weights(3, 3, 3, 2, axis=0), g(1, 3, 3, 2), g.bias(3)
    (right,) = g.finish(tfl.TransposeConv(*operands, activation, SAME, 2, 2)).expected()
    assert not MICRO.supports(g.op)
    fit(g.module, MICRO)
    assert all(map(MICRO.supports, running_ops(g.module)))
    (actual,) = on_micro(export_tflite(g.module).to_bytes(), g.inputs.values())
    np.testing.assert_allclose(actual.astype(int), right, 0, 1)
