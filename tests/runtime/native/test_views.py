"""Every kernel gives the same for a strided view as for a dense copy of it."""

import numpy as np
import pytest

from support.native import INT8, constant, graph, guarded, layer, named, samples, typed
from tensorkiln.dialects import tfl
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import F32, I4, I8, Module, Quantized, Tensor, const

SHAPE, SAME = (2, 33, 7, 96), {"padding": tfl.Padding.SAME}
VIEWS = {
    "transposed": (SHAPE[::-1], lambda x: tfl.Transpose(x, const([3, 2, 1, 0]))),
    "rows swapped": ((2, 7, 33, 96), lambda x: tfl.Transpose(x, const([0, 2, 1, 3]))),
    "reversed": (SHAPE, lambda x: tfl.ReverseV2(x, const([1, 3]))),
    "stepped": (
        (2, 33, 14, 192),
        lambda x: tfl.StridedSlice(x, const([0, 0, 1, 1]), const(x.shape), const([1, 1, 2, 2])),
    ),
    "one column": ((2, 33, 7, 1), lambda x: tfl.BroadcastTo(x, const(SHAPE))),
    "one line": ((1, 1, 7, 96), lambda x: tfl.BroadcastTo(x, const(SHAPE))),
}


def on_any_element(x):
    pads, wide = const([[0, 0], [1, 1], [2, 0], [0, 0]]), x.element if x.element is F32 else INT8
    dense = layer(tfl.Conv2D, x, (5, 3, 3, 96))
    upward = const([2, 66, 14, 5]), dense.filter, x, dense.bias
    tall = tfl.Transpose(x, const([0, 2, 1, 3])).result
    return [
        dense,
        layer(tfl.Conv2D, x, (5, 2, 2, 96), **SAME),
        typed(tfl.TransposeConv(*upward, stride_h=2, stride_w=2, **SAME), wide),
        layer(tfl.DepthwiseConv2D, x, (1, 3, 3, 96)),
        layer(tfl.DepthwiseConv2D, x, (1, 1, 1, 96)),
        layer(tfl.FullyConnected, x, (5, 96), keep_num_dims=True),
        typed(
            tfl.BatchMatMul(tall, tall, adj_y=True),
            x.element if x.element is F32 else Quantized(I8, 4.0),
        ),
        tfl.MaxPool2D(x, 2, 2),
        tfl.AveragePool2D(x, 3, 3, **SAME),
        tfl.ResizeBilinear(x, const([9, 9])),
        tfl.ReduceMax(x, const([3])),
        tfl.ReduceMin(x, const([1, 3])),
        tfl.Pad(x, pads),
        tfl.MirrorPad(x, pads, "REFLECT"),
        tfl.DepthToSpace(x, 2),
        tfl.Tile(x, const([1, 1, 2, 2])),
        tfl.Concatenation([x, x], 3),
        tfl.Gather(x, const([5, 0]), 1),
        tfl.Gather(x, const([5, 0]), 3),
        tfl.DynamicUpdateSlice(constant((2, 34, 7, 99), x.element), x, const([0, 1, 0, 2])),
    ]


def on_floats(x):
    last = const([3])
    centered = tfl.Sub(x, tfl.Mean(x, last, True).result).result
    variance = tfl.Mean(tfl.Square(centered).result, last, True).result
    weights = tfl.Softmax(tfl.BatchMatMul(x, x, adj_y=True).result).result
    blocks = Quantized(I4, np.full((5, 3), 0.1, np.float16), block_size=32)
    return [
        tfl.Mul(centered, tfl.Rsqrt(tfl.Add(variance, const(1.0)).result).result),
        tfl.BatchMatMul(weights, x),
        tfl.FullyConnected(x, constant((5, 96), blocks), keep_num_dims=True),
        tfl.Conv2D(x, constant((5, 3, 3, 96), Quantized(I8, 0.1))),
        *(kind(x) for kind in (tfl.Softmax, tfl.LogSoftmax, tfl.L2Normalization)),
        tfl.Cumsum(x, const(2)),
    ]


@pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])
@pytest.mark.parametrize("name", VIEWS)
def test_every_kernel_reads_any_view(name, element):
    def kernels(x):
        return named(
            op.result for op in on_any_element(x) + (on_floats(x) if element is F32 else [])
        )

    shape, view = VIEWS[name]
    func = graph(lambda x: kernels(view(x).result), Tensor(shape, element))
    viewed = Evaluator(Module.of(graph(view, Tensor(shape, element)))).call(
        func.sym_name, samples(func)
    )
    expected = guarded(graph(kernels, Tensor(SHAPE, element)), viewed)
    for value, ours, theirs in zip(
        func.returned, guarded(func, samples(func)), expected, strict=True
    ):
        tolerance = 1e-5 * np.abs(theirs).max(initial=1) * (element is F32)
        np.testing.assert_allclose(ours, theirs, 0, tolerance, err_msg=value.op.name)
