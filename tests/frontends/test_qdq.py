import numpy as np
import pytest

from support.rules import w
from tensorkiln import pipeline
from tensorkiln.backends.tflite.quantize.quantizer import Quantizer
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf, tfl
from tensorkiln.dialects.func import Func, Return
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.qdq import dequantize, quantize
from tensorkiln.ir import F32, I8, I32, U8, Module, Tensor
from tensorkiln.quantize.recipe import Recipe
from tensorkiln.runtime.litert import LiteRT


def module_of(graph, *types):
    function = Func.empty("main", types)
    function.body.block.append(Return([graph(*map(b.Expr, function.arguments)).value]))
    return Module.of(function)


def run(module, *arrays):
    (answer,) = Evaluator(module).call("main", arrays)
    return answer


def floats(numbers):
    return b.tensor(np.float32(numbers), F32)


def network(x, storage):
    """A channels-first classifier, with a pair after every op, as ONNX Runtime writes it."""

    def pair(x, scale):
        zero_point = b.tensor(118 if storage is U8 else -10, storage)
        return dequantize(quantize(x, floats(scale), zero_point), floats(scale), zero_point)

    def weights(*shape):
        scales = np.linspace(0.002, 0.003, shape[0])
        return dequantize(b.tensor(np.rint(w(*shape) * 100), I8), floats(scales))

    def conv(x, *shape):
        bias = dequantize(b.tensor(np.arange(shape[0]) * 50, I32), floats([1e-4] * shape[0]))
        kernel = b.transpose(weights(*shape), (2, 3, 1, 0))
        return b.op(nn.Conv, x, kernel, bias, channels_first=True, pads=(1, 1, 1, 1))

    x = pair(b.relu(conv(pair(x, 0.03), 4, 3, 3, 3)), 0.021)
    y = pair(conv(x, 4, 1, 3, 3), 0.011)
    x = pair(b.concat([pair(x + y, 0.025), pair(x * y, 0.025)], 1), 0.025)
    x = pair(b.op(nn.MaxPool, x, channels_first=True, sizes=(2, 2), strides=(2, 2)), 0.025)
    x = pair(b.reshape(x, [1, 72]), 0.025)
    return pair(b.op(tf.MatMul, x, weights(5, 72), transpose_b=True) + w(5), 0.04)


@pytest.mark.parametrize("storage", [I8, U8])
def test_a_qdq_graph_becomes_an_integer_file_with_its_ranges(storage):
    module = module_of(lambda x: network(x, storage), Tensor((1, 3, 6, 6), F32))
    expected = run(module, sample := w(1, 3, 6, 6) * 3)
    pipeline.compile_for(module)
    built = Quantizer(module).build(Recipe("int8"))
    assert not built.left_in_float
    ops = [op for op in built.module.walk() if isinstance(op, tfl.TflOp)]
    assert " ".join(op.name[4:] for op in ops) == (
        "quantize transpose conv_2d depthwise_conv_2d add mul concatenation max_pool_2d "
        "reshape fully_connected dequantize"
    )
    scales = [float(op.result.element.scales) for op in ops[:-1]]
    assert scales == pytest.approx([0.03, 0.03, 0.021, 0.011, *[0.025] * 5, 0.04])
    for op in (op for op in ops if isinstance(op, tfl.Linear)):
        scales = op.filter.element.scales
        np.testing.assert_allclose(scales, np.linspace(0.002, 0.003, len(scales)), rtol=1e-6)
    (answer,) = LiteRT(export_tflite(built.module).to_bytes())({"input_0": sample}).values()
    np.testing.assert_allclose(answer, expected, atol=0.041)


def test_integers_that_the_model_returns_round_halves_to_even():
    module = module_of(lambda x: quantize(x, floats(2), b.tensor(128, U8)), Tensor((4,), F32))
    assert run(module, np.float32([1, 3, -5, 900])).tolist() == [128, 130, 126, 255]


def test_narrow_limits_clip():
    def graph(x):
        scale, zero_point = floats(0.5), b.tensor(2, U8)
        return dequantize(quantize(x, scale, zero_point, limits=(0, 7)), scale, zero_point)

    module = module_of(graph, Tensor((3,), F32))
    assert run(module, np.float32([-9, 0.6, 9])).tolist() == [-1, 0.5, 2.5]


def test_a_computed_scale_is_applied_in_float():
    module = module_of(
        lambda q, scale: dequantize(q, scale, b.tensor([1, 2], U8), axis=0),
        Tensor((2, 1), U8),
        Tensor((2,), F32),
    )
    assert run(module, np.uint8([[0], [255]]), np.float32([2, 3])).tolist() == [[-2], [759]]


@pytest.mark.parametrize(("spread", "is_integer"), [(100, True), (127, False)])
def test_weights_with_a_zero_point_are_never_rounded_again(spread, is_integer):
    stored = np.uint8([[128 - spread, 120], [131, 128 + spread]])

    def graph(x):
        def pair(x):
            return dequantize(quantize(x, floats(0.5), b.tensor(0, I8)), floats(0.5))

        return pair(pair(x) @ dequantize(b.tensor(stored, U8), floats(0.01), b.tensor(114, U8)))

    module = module_of(graph, Tensor((1, 2), F32))
    pipeline.compile_for(module)
    built = Quantizer(module).build(Recipe("int8"))
    (layer,) = (op for op in built.module.walk() if isinstance(op, tfl.FullyConnected))
    filter = tfl.before_widening(layer.filter)
    real = tfl.real_values(filter, filter.array).T
    np.testing.assert_allclose(real, (stored - 114.0) * 0.01, rtol=1e-6)
    assert (not built.left_in_float) == is_integer
