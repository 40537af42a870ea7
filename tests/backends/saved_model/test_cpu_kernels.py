"""Each case runs in TensorFlow, in float and in integers, and agrees with the evaluator."""

import pytest

import tensorkiln
from support.oracle import sample
from support.serving import served
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import Func, Return
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import F32, Module, Tensor
from tensorkiln.text import print_module
from tensorkiln.verify.difference import Difference

SAME, VALID = tf.Padding.SAME, tf.Padding.VALID


def window(padding, strides, dilations):
    return {"padding": padding, "strides": (1, *strides, 1), "dilations": (1, *dilations, 1)}


def convolutions(x):
    taps, volume = sample(2, 3, 4, 1), b.stack([x, -x, x], 1)
    sizes = b.op(tf.Shape, x)
    return [
        b.op(tf.DepthwiseConv2dNative, x, taps, **window(SAME, (1, 1), (3, 2))) + sample(4),
        b.op(tf.DepthwiseConv2dNative, x, taps, **window(VALID, (1, 1), (2, 1))),
        b.op(tf.DepthwiseConv2dNative, x, taps, **window(SAME, (2, 1), (1, 1))) + sample(4),
        b.op(tf.Conv3D, volume, sample(2, 2, 2, 4, 3), **window(SAME, (1, 1, 1), (2, 1, 2))),
        b.op(tf.Conv3D, volume, sample(1, 2, 2, 2, 6), **window(VALID, (1, 2, 1), (1, 1, 1))),
        b.op(tf.Conv2DBackpropInput, sizes, sample(2, 3, 4, 4), x, **window(SAME, (1, 1), (2, 2))),
    ]


@pytest.mark.parametrize(("op_set", "decibels"), [(None, 100), ("tf", 25)])
def test_convolutions_that_a_cpu_would_refuse(tmp_path, op_set, decibels):
    function = Func.empty("main", [Tensor((None, None, 7, 4), F32)])
    results = [y.value for y in convolutions(b.Expr(function.arguments[0]))]
    function.body.block.append(Return(results))
    function.export("serving_default", ["x0"], [f"y{place}" for place in range(len(results))])
    (tmp_path / "model.mlir").write_text(print_module(module := Module.of(function)))
    images = sample(8, 2, 5, 7, 4)
    options = {"quantize": "int8", "op_set": op_set, "calibration": images} if op_set else {}
    result = tensorkiln.convert(tmp_path / "model.mlir", to="saved-model", **options)
    answers = served(result, tmp_path / "out")(images[0])
    for got, right in zip(answers, Evaluator(module)({"x0": images[0]}).values(), strict=True):
        assert Difference.between(got, right).decibels > decibels
