"""Elementwise ops, reductions and data movement, and how they fuse and share memory."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from support.native import INT8, assert_matches_numpy, check, constant, graph, guarded, layer, typed
from tensorkiln.dialects import common, tfl
from tensorkiln.ir import BOOL, F32, I8, U8, Quantized, Tensor, const
from tensorkiln.runtime.native import compile_function
from tensorkiln.runtime.native.support.kinds import (
    COMPARISONS,
    ELEMENTWISE,
    FLOOR_DIVISIONS,
    LOGIC,
    REDUCTIONS,
    RESIZES,
)

ELEMENTS = st.sampled_from([F32, INT8])
SHAPES = st.lists(st.sampled_from([1, 2, 3, 7, 37]), min_size=1, max_size=3).map(tuple)
OTHER = Quantized(I8, 0.05, -20)
NUMERIC = [kind for kind in ELEMENTWISE if kind not in COMPARISONS + LOGIC + FLOOR_DIVISIONS]
UNARY = [kind for kind in NUMERIC if issubclass(kind, common.Unary)]
BINARY = [kind for kind in NUMERIC if issubclass(kind, common.Binary)]
ON_POSITIVES = tfl.Sqrt, tfl.Rsqrt, tfl.Log
BOTH = pytest.mark.parametrize("element", [F32, INT8])


def rescaled(op):
    return op if op.result.element is F32 else typed(op, OTHER)


def unary(kind, x):
    return kind(x, 0.2) if kind is tfl.LeakyRelu else kind(x)


@pytest.mark.parametrize("kind", [*UNARY, lambda x: tfl.Gelu(x, approximate=True)])
def test_float_functions_over_their_whole_range(kind):
    magnitudes = np.geomspace(1e-20, 200, 997)
    x = np.float32([*magnitudes, *-magnitudes, 0, 1e30, np.nan])
    func = graph(lambda x: unary(kind, x), Tensor.of(x))
    with np.errstate(all="ignore"):
        expected = np.float32(func.returned[0].op.compute(np.float64(x)))
    is_relative = kind in (tfl.Exp, tfl.Tanh, tfl.Logistic)
    np.testing.assert_allclose(*guarded(func, [x]), expected, 2e-6, 1e-37 if is_relative else 5e-7)


def test_logarithms_near_one_and_at_both_ends():
    x = np.float32([*np.linspace(0.5, 2, 999), *np.geomspace(2e-45, 3e38, 99), -0.0, np.inf])
    with np.errstate(divide="ignore"):
        expected = np.log(np.float64(x))
    np.testing.assert_allclose(*guarded(graph(tfl.Log, Tensor.of(x)), [x]), expected, 5e-7)


@pytest.mark.parametrize("kind", UNARY)
def test_quantized_functions_on_every_value(kind):
    every = np.arange(INT8.zero_points + 1 if kind in ON_POSITIVES else -128, 128, dtype=np.int8)
    check(lambda x: rescaled(unary(kind, x)), every.shape, element=INT8, inputs=[every])


@BOTH
def test_comparisons(element):
    x = np.float32([np.nan, -np.inf, -1, -0.0, 0, 1, 2]) if element is F32 else np.int8([-9, 0, 11])
    inputs = [x[:, None], x]

    def build(x, y):
        return {kind.name: kind(x, y).result for kind in COMPARISONS}

    check(build, *(x.shape for x in inputs), element=element, inputs=inputs, steps=0)


@BOTH
def test_masks(element):
    def build(x, keep):
        rows = tfl.Transpose(keep, const([1, 0])).result
        either = tfl.LogicalOr(tfl.LogicalNot(rows).result, constant((5, 37), BOOL)).result
        mask = tfl.LogicalAnd(either, tfl.Less(x, constant((), element)).result).result
        weights = tfl.Cast.to(keep, F32).result
        ops = {
            "broadcast": tfl.SelectV2(rows, x, constant((), element)),
            "whole": tfl.Select(mask, constant(x.shape, element), x),
            "joined": tfl.Concatenation([mask, constant((1, 37), BOOL), rows], 0),
            "padded": tfl.Pad(keep, const([[1, 0], [0, 2]])),
            "nonzero": tfl.Cast.to(tfl.Mul(weights, constant([1])).result, BOOL),
        }
        return {"weights": weights} | {name: op.result for name, op in ops.items()}

    assert_matches_numpy(graph(build, Tensor((5, 37), element), Tensor((37, 1), BOOL)), steps=0)


@settings(max_examples=60)
@given(
    st.sampled_from(BINARY),
    arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=11),
    ELEMENTS,
)
def test_broadcasting(kind, shapes, element):
    element = F32 if kind is tfl.Div else element  # Zero over zero is no integer.
    check(lambda x, y: rescaled(kind(x, y)), *shapes.input_shapes, element=element)


def test_quantize_requantize_and_dequantize():
    def build(x):
        signed = tfl.Quantize.to(x, Quantized(I8, 1 / 64, 3)).result
        unsigned = tfl.Quantize.to(signed, Quantized(U8, 1 / 64, 131)).result
        return {"signed": signed, "unsigned": unsigned, "real": tfl.Dequantize(unsigned).result}

    check(build, (5, 1001), steps=0)


@settings(max_examples=50)
@given(st.sampled_from(REDUCTIONS), SHAPES, st.sets(st.integers(0, 2)), st.booleans(), ELEMENTS)
def test_reductions(kind, shape, axes, keep, element):
    axes = sorted({axis % len(shape) for axis in axes}) or [-1]
    check(lambda x: rescaled(kind(x, const(axes), keep)), shape, element=element)


@settings(max_examples=28)
@given(
    st.sampled_from(
        [tfl.L2Normalization, tfl.Softmax, tfl.LogSoftmax, lambda x: tfl.Softmax(x, -30.0)]
    ),
    SHAPES,
    ELEMENTS,
)
def test_normalizations(kind, shape, element):
    result = F32 if element is F32 else Quantized(I8, 1 / 128, 0)
    check(lambda x: typed(kind(x), result), shape, element=element)


@settings(max_examples=30)
@given(st.sampled_from(RESIZES), st.tuples(*[st.integers(1, 11)] * 5), st.integers(0, 2), ELEMENTS)
def test_resize(kind, sizes, mode, element):
    def build(x):
        return kind(x, const(sizes[3:]), align_corners=mode == 1, half_pixel_centers=mode == 2)

    check(build, (2, *sizes[:3]), element=element)


MOVES = {
    "transpose": lambda x: tfl.Transpose(x, const([3, 1, 0, 2])),
    "reshape": lambda x: tfl.Reshape(tfl.Transpose(x, const([0, 2, 1, 3])).result, const([7, -1])),
    "squeeze": lambda x: tfl.Squeeze(tfl.ExpandDims(x, const(2)).result),
    "slice": lambda x: tfl.Slice(x, const([1, 0, 2, 3]), const([1, -1, 4, 5])),
    "stride": lambda x: tfl.StridedSlice(
        x, const([1, -1]), const([2, 0]), const([1, -2]), 0, 0, 0, 0, 1
    ),
    "reverse": lambda x: tfl.ReverseV2(x, const([2, 3])),
    "broadcast": lambda x: tfl.BroadcastTo(x, const([3, 2, 5, 7, 9])),
    "split": lambda x: tfl.Split(const(3), x, 3),
    "split_v": lambda x: tfl.SplitV(x, const([2, -1]), const(2), 2),
    "unpack": lambda x: tfl.Unpack(x, 5, 1),
    "pack": lambda x: tfl.Pack([x, constant(x.shape, x.element), x], -1),
    "concatenate": lambda x: rescaled(tfl.Concatenation([x, constant((2, 5, 3, 9), x.element)], 2)),
    "pad": lambda x: tfl.Pad(x, const([[1, 0], [0, 2], [1, 1], [3, 0]])),
    "pad_image": lambda x: tfl.Pad(x, const([[0, 0], [0, 2], [3, 1], [0, 0]])),
    "reflect": lambda x: tfl.MirrorPad(x, const([[0, 1], [4, 2], [0, 0], [3, 8]]), "REFLECT"),
    "symmetric": lambda x: tfl.MirrorPad(x, const([[0, 0], [5, 1], [2, 7], [0, 0]]), "SYMMETRIC"),
    "tile": lambda x: tfl.Tile(x, const([1, 3, 1, 2])),
    "depth_to_space": lambda x: tfl.DepthToSpace(tfl.Tile(x, const([1, 1, 1, 2])).result, 3),
    "space_to_depth": lambda x: tfl.SpaceToDepth(tfl.Tile(x, const([1, 2, 2, 1])).result, 2),
    "pad_v2": lambda x: tfl.PadV2(x, const([[0, 1]] * 4), constant((), x.element)),
}


@BOTH
@pytest.mark.parametrize("name", MOVES)
def test_movement(name, element):
    check(MOVES[name], (2, 5, 7, 9), element=element, steps=int(name == "concatenate"))


@BOTH
@pytest.mark.parametrize(
    "name", ["transpose", "slice", "reverse", "pad_image", "reflect", "depth_to_space"]
)
def test_layers_read_views(name, element):
    def build(x):
        view = MOVES[name](x).result
        depth, same = view.dim(3), tfl.Padding.SAME
        return {
            "conv": layer(tfl.Conv2D, view, (5, 1, 1, depth)).result,
            "depthwise": layer(tfl.DepthwiseConv2D, view, (1, 3, 3, depth), padding=same).result,
            "dense": layer(tfl.FullyConnected, view, (3, depth)).result,
            "pool": tfl.MaxPool2D(view, 2, 2).result,
        }

    check(build, (2, 5, 7, 9), element=element)


@BOTH
def test_users_that_want_different_margins(element):
    def build(x):
        same = tfl.Padding.SAME
        return {
            "small": layer(tfl.Conv2D, x, (4, 3, 3, 3), padding=same).result,
            "greatest": tfl.MaxPool2D(x, 3, 3, padding=same).result,
            "large": layer(tfl.Conv2D, x, (4, 2, 7, 3), padding=same).result,
            "input": x,
            "constant": constant((2,), element),
        }

    check(build, (2, 6, 5, 3), element=element)


def test_elementwise_ops_fuse_into_the_layer_before_them():
    def build(x, gate):
        product = layer(tfl.Conv2D, x, (19, 1, 1, 19)).result
        return tfl.Mul(tfl.HardSwish(tfl.Sub(x, product).result).result, gate)

    shapes = (1, 5, 7, 19), (5, 1, 1)
    check(build, *shapes)
    program = compile_function(graph(build, *(Tensor(shape, F32) for shape in shapes)))
    ((_, ops, seconds),) = program.profile(*(np.ones(shape, np.float32) for shape in shapes))
    assert [type(op) for op in ops] == [tfl.Conv2D, tfl.Sub, tfl.HardSwish, tfl.Mul]
    assert seconds > 0
