import pytest

from support.mlir import assert_same_values, op_names
from support.oracle import sample
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import F32, Module, Tensor
from tensorkiln.text import print_module

WINDOW = {"strides": (1, 1, 1, 1), "padding": tf.Padding.SAME}


def conv(x):
    return b.op(tf.Conv2D, x, sample(2, 2, 3, 3), **WINDOW)


def depthwise(x):
    return b.op(tf.DepthwiseConv2dNative, x, sample(2, 2, 3, 2), **WINDOW)


def batch_norm(x, is_training=False):
    moments = (abs(sample(x.shape[-1], seed=seed)) for seed in range(4))
    return b.results(tf.FusedBatchNormV3, x, *moments, is_training=is_training)[0]


def used_twice(x):
    y = conv(x)
    return y * sample(3) + y


CASES = {
    "Conv2D BiasAdd": lambda x: batch_norm(conv(x)),
    "DepthwiseConv2dNative BiasAdd": lambda x: batch_norm(depthwise(x) + sample(6)),
    "Conv2D BiasAdd Relu": lambda x: b.relu((2.0 + conv(x) - sample(1, 1, 3)) / sample(3)),
    "BatchMatMulV2": lambda x: sample(3) * b.op(tf.BatchMatMulV2, x, sample(3, 3), adj_y=True),
    "Einsum": lambda x: b.op(tf.Einsum, [x, sample(3, 3)], equation="abcd,ed->abce") * sample(3),
    "Conv2D BiasAdd Relu Reshape": lambda x: b.relu(b.reshape(conv(x), [-1, 3]) + sample(3)),
    # These must stay.
    "Conv2D Mul": lambda x: conv(x) * sample(3, 1),
    "Conv2D AddV2": lambda x: conv(x) + sample(1, 1, 1, 1, 3),
    "Conv2D Sub": lambda x: sample(3) - conv(x),
    "Conv2D RealDiv": lambda x: conv(x) / [1.0, 0.0, 2.0],
    "Conv2D Mul AddV2": used_twice,
    "Conv2D FusedBatchNormV3": lambda x: batch_norm(conv(x), is_training=True),
    "Conv2D Reshape AddV2": lambda x: b.reshape(conv(x), [-1, 9]) + sample(9),
    "Einsum Mul": lambda x: (
        b.op(tf.Einsum, [x, sample(3, 3)], equation="abcd,ed->abec") * sample(3)
    ),
}


@pytest.mark.parametrize("ops", CASES)
def test_arithmetic_after_a_layer(ops):
    function = Func.empty("main", [Tensor((None, 3, 3, 3), F32)])
    function.body.block.append(Return([CASES[ops](b.Expr(function.arguments[0])).value]))
    module = assert_same_values(print_module(Module.of(function)), "tf-optimize", atol=1e-5)
    assert op_names(module) == [f"tf.{name}" for name in ops.split()]
