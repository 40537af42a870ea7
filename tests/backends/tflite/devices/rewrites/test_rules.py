"""Each device rewrite, applied once to the last op of a small graph in MLIR text."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.mlir import assert_same_values, op_names, run_passes
from support.rules import RELU, SAME, as_text, fires, stays, t, w
from tensorkiln.backends.tflite.devices.rewrites import (
    REWRITES,
    formulas,
    indexing,
    layers,
    layout,
    loops,
    matmuls,
    ranks,
)
from tensorkiln.dialects import tfl
from tensorkiln.dialects.common import MirrorMode
from tensorkiln.dialects.func import functions
from tensorkiln.ir import F16, I32, Block, Region, Tensor, Value, const
from tensorkiln.rewrite import apply_rules, rules_in


def once(name):
    def step(module):
        (function,) = functions(module)
        op = function.returned[0].op
        if (made := REWRITES[name](op)) is not None:
            op.replace_with([made] if isinstance(made, Value) else made)
            apply_rules(module)

    return step


def loop(x, limit):
    """Doubles x while a counter is under `limit`."""
    cond, body = (Block([Tensor((), I32), x.type]) for _ in range(2))
    cond.append(tfl.Yield([t.Less(cond.arguments[0], limit)]))
    body.append(tfl.Yield([t.Add(body.arguments[0], 1), t.Mul(body.arguments[1], 2.0)]))
    return tfl.While([const(0), x], Region(cond), Region(body)).results[1]


def update(x, y, *start):
    return t.DynamicUpdateSlice(x, y, list(start))


def strided(x, step):
    return t.StridedSlice(x, [0, 0], [0, 0], [1, step], begin_mask=3, end_mask=3)


def strided_conv(x, stride, depth=3):
    return t.Conv2D(x, w(4, 5, 5, depth), w(4), RELU, SAME, stride, stride)


def upsampled(x, activation):
    return t.TransposeConv([1, 18, 16, 2], w(2, 3, 3, 3), x, w(2), activation, SAME, 2, 2)


IMAGE, VIDEO, FIVE = "1x9x8x3", "2x4x5x5x2", "2x3x2x3x2"
MASK = np.array([True, False, True])
SWAP = "reshape transpose reshape"

# fmt: off
CASES = [
    fires("merge_axes", "1x3x3x2x4", lambda x: t.Mean(x, [1, 2, 4]), "reshape mean reshape"),
    fires("merge_axes", FIVE, lambda x: t.Mul(x, w(3, 2)), "reshape mul reshape"),
    fires("merge_axes", FIVE, lambda x: t.Transpose(x, [0, 1, 2, 4, 3]), f"reshape {SWAP}"),
    fires("merge_axes", FIVE, lambda x: t.Tile(x, [1, 1, 2, 1, 1]), "reshape tile reshape"),
    fires("merge_axes", FIVE, lambda x: t.ArgMax(x, 3), "reshape arg_max reshape"),
    fires("merge_axes", FIVE, lambda x: t.BatchMatMul(x, w(2, 4)), "reshape batch_matmul reshape"),
    stays("merge_axes", FIVE, lambda x: t.Sum(x, [0, 2, 4])),
    fires("isolate_axis", IMAGE, lambda x: t.Mean(x, [3]), "reshape mean reshape"),
    stays("isolate_axis", IMAGE, lambda x: t.Mean(x, [1, 3])),
    fires("axis_by_axis", FIVE, lambda x: t.Sum(x, [0, 2, 4], True), "sum sum sum"),
    fires("axis_by_axis", FIVE, lambda x: t.Transpose(x, [4, 3, 2, 1, 0]), "transpose " * 4),
    fires("axis_by_axis", "2x3", lambda x: t.Pad(x, [[1, 0], [0, 2]]), "pad pad"),
    stays("axis_by_axis", "2x3", lambda x: strided(x, -1)),
    fires("broadcast_explicitly", "3x1 3x4", t.Add, "broadcast_to add"),
    fires("multiply_rows", "2x2x4",
          lambda x: t.FullyConnected(x, w(3, 8)), "reshape fully_connected"),

    fires("drop_slice_masks", "3x4",
          lambda x: t.StridedSlice(x, [-1], [0], [1], shrink_axis_mask=1),
          "slice reshape"),
    stays("drop_slice_masks", "3x4", lambda x: strided(x, -1)),
    fires("pick_by_gathering", "3x4", lambda x: t.ReverseV2(x, [-1]), "gather"),
    fires("pick_by_gathering", "3x4", lambda x: strided(x, -2), "gather"),
    fires("pick_by_gathering", "3x4",
          lambda x: t.MirrorPad(x, [[1, 0], [2, 1]], MirrorMode.SYMMETRIC),
          "gather gather"),
    fires("gather_by_slices", "2x6",
          lambda x: t.Gather(x, [4, 5, 0], 1), "slice slice concatenation"),
    stays("gather_by_slices", "40", lambda x: t.Gather(x, list(range(40))[::-1])),
    fires("gather_by_matrix", "2x6", lambda x: t.Gather(x, [4, 4, 0], 1),
          "reshape reshape fully_connected reshape reshape"),
    stays("gather_by_matrix", "2x6xi32", lambda x: t.Gather(x, [4, 0], 1)),
    fires("cumsum_by_matrix", "3x4", lambda x: t.Cumsum(x, 0, True, True),
          "reshape transpose fully_connected transpose reshape"),
    fires("resize_by_matrices", IMAGE, lambda x: t.ResizeBilinear(x, [9, 11], False, True),
          "transpose fully_connected transpose"),

    fires("pack_by_concatenation", "2x3 2x3",
          lambda x, y: t.Pack([x, y], 1), "concatenation reshape"),
    fires("split_by_slices", "2x6", lambda x: t.SplitV(x, [1, -1], 1, 2), "slice slice"),
    fires("concatenate_in_stages", "2",
          lambda x: t.Concatenation([x] * 12, 0), "concatenation " * 3),
    stays("concatenate_in_stages", "2", lambda x: t.Concatenation([x] * 10, 0)),
    fires("broadcast_by_tile", "3", lambda x: t.BroadcastTo(x, [2, 3]), "reshape tile"),
    fires("tile_by_concatenation", "2x3", lambda x: t.Tile(x, [1, 123]), "concatenation " * 3),
    fires("pad_by_concatenation", "2x3",
          lambda x: t.PadV2(x, [[0, 0], [2, 1]], 5.0), "concatenation"),
    fires("move_blocks_by_transpose", "2x4x6x3", lambda x: t.SpaceToDepth(x, 2), SWAP),
    fires("move_blocks_by_transpose", "2x2x3x8", lambda x: t.DepthToSpace(x, 2), SWAP),
    fires("move_batches_by_transpose", "2x3x2", lambda x: t.SpaceToBatchNd(x, [2], [[1, 0]]),
          f"pad {SWAP}"),
    fires("move_batches_by_transpose", "4x3x2", lambda x: t.BatchToSpaceNd(x, [2], [[1, 0]]),
          f"{SWAP} slice"),
    fires("split_large_weights", "2x8", lambda x: t.FullyConnected(x, w(20, 8), w(20), RELU),
          "fully_connected fully_connected concatenation"),
    fires("split_large_weights", "3xi32", lambda ids: t.Gather(w(40, 5), t.Maximum(ids, 0)),
          "maximum gather gather gather concatenation"),
    stays("split_large_weights", "2x8", lambda x: t.FullyConnected(x, w(12, 8))),
    fires("select_with_v1", "2x3", lambda x: t.SelectV2(MASK, x, 0.0), "select"),
    stays("select_with_v1", "?x3", lambda x: t.SelectV2(MASK, x, 0.0)),
    fires("select_with_v2", "3x2 3x2", lambda x, y: t.Select(MASK, x, y), "select_v2"),
    fires("widen_weights", "", lambda: t.Dequantize(const(w(3), F16)), ""),
    stays("widen_weights", "3xf16", t.Dequantize),
    fires("add_leading_axes", "3x4",
          lambda x: t.Slice(x, [1, 0], [2, -1]), "reshape slice reshape"),
    stays("add_leading_axes", IMAGE, lambda x: t.Concatenation([x, x], 1)),

    fires("unroll_loops", "2", lambda x: loop(x, 3), "mul mul mul"),
    stays("unroll_loops", "2 i32", loop),
    stays("unroll_loops", "2", lambda x: loop(t.Mul(x, 0.0), 6000)),
    fires("join_updates", "4x2 1x2 2x2", lambda x, y, z: update(update(x, z, 0, 0), y, 1, 0),
          "slice slice concatenation"),
    stays("join_updates", "4x2 1x1", lambda x, y: update(x, y, 0, 0)),

    fires("stack_depth_in_channels", VIDEO,
          lambda x: t.Conv3D(x, w(2, 3, 2, 2, 3), w(3), RELU, SAME),
          "reshape pad slice slice concatenation reshape conv_2d reshape"),
    fires("depthwise_by_convolution", IMAGE,
          lambda x: t.DepthwiseConv2D(x, w(1, 2, 3, 6), w(6), RELU, SAME, 2), "conv_2d"),
    fires("split_groups", "1x5x5x6", lambda x: strided_conv(x, 1),
          "slice conv_2d slice conv_2d concatenation"),
    stays("split_groups", IMAGE, lambda x: strided_conv(x, 1)),
    fires("pad_explicitly", IMAGE, lambda x: t.AveragePool2D(x, 4, 3, 2, 2, SAME, RELU),
          "pad average_pool_2d mul"),
    stays("pad_explicitly", IMAGE, lambda x: t.AveragePool2D(x, 2, 2)),
    fires("fit_input_to_windows", IMAGE, lambda x: strided_conv(x, 2), "pad conv_2d"),
    fires("fit_input_to_windows", IMAGE, lambda x: t.Conv2D(x, w(4, 3, 3, 3), stride_w=2),
          "slice conv_2d"),
    stays("fit_input_to_windows", IMAGE, lambda x: t.Conv2D(x, w(4, 3, 3, 3))),
    fires("unfuse_activation", IMAGE, lambda x: upsampled(x, RELU), "transpose_conv relu"),
    fires("unfuse_activation", IMAGE, lambda x: upsampled(x, tfl.Activation.RELU_N1_TO_1),
          "transpose_conv maximum minimum"),
    stays("unfuse_activation", IMAGE, lambda x: upsampled(x, tfl.Activation.NONE)),
    fires("convolve_blocks", IMAGE, lambda x: strided_conv(x, 2), f"pad {SWAP} conv_2d"),
    stays("convolve_blocks", "1x5x5x6", lambda x: strided_conv(x, 2)),
    fires("convolve_long_strides", IMAGE, lambda x: strided_conv(x, 4), f"pad {SWAP} conv_2d"),
    stays("convolve_long_strides", IMAGE, lambda x: strided_conv(x, 3)),
    fires("stride_by_slicing", IMAGE, lambda x: t.MaxPool2D(x, 5, 5, 4, 4, SAME),
          "max_pool_2d strided_slice"),
    stays("stride_by_slicing", IMAGE, lambda x: t.MaxPool2D(x, 2, 2)),
    fires("convolve_spread_input", IMAGE,
          lambda x: t.TransposeConv([1, 9, 24, 2], w(2, 3, 4, 3), x, w(2), RELU, SAME, 1, 3),
          "reshape reshape reshape pad reshape pad conv_2d"),
    fires("dense_by_convolution", "2x4", lambda x: t.FullyConnected(x, w(3, 4), w(3), RELU),
          "reshape conv_2d reshape"),
    fires("add_zero_bias", IMAGE, lambda x: t.Conv2D(x, w(2, 1, 1, 3)), "conv_2d"),
    stays("add_zero_bias", IMAGE, lambda x: strided_conv(x, 1)),
    fires("mean_by_pool", IMAGE, lambda x: t.Mean(x, [1, 2]), "average_pool_2d reshape"),
    stays("mean_by_pool", IMAGE, lambda x: t.Mean(x, [3])),

    fires("crop_explicitly", IMAGE, lambda x: upsampled(x, RELU), "transpose_conv slice"),
    stays("crop_explicitly", IMAGE, lambda x: t.TransposeConv([1, 9, 8, 2], w(2, 1, 1, 3), x)),

    fires("transpose_explicitly", "2x3x4 2x5x3",
          lambda x, y: t.BatchMatMul(x, y, True, True), "transpose transpose batch_matmul"),
    stays("transpose_explicitly", "2x3x4 2x4x3", t.BatchMatMul),
    fires("matmul_by_layer", "2x3x4", lambda x: t.BatchMatMul(x, w(1, 4, 5)), "fully_connected"),
    fires("matmul_by_layer", "2x3x4",
          lambda x: t.BatchMatMul(w(5, 3), x), "transpose fully_connected transpose"),
    fires("matmul_by_layer", "2x3x6x4", lambda x: t.BatchMatMul(x, w(2, 1, 4, 5)),
          "transpose reshape conv_2d reshape transpose"),
    stays("matmul_by_layer", "2x3x4 2x4x3", t.BatchMatMul),
    fires("gather_by_lookup", "1x3xi32", lambda ids: t.Gather(w(40, 2, 5), t.Maximum(ids, 0)),
          "maximum reshape embedding_lookup reshape"),
    stays("gather_by_lookup", "3xi32", lambda ids: t.Gather(w(5, 40), ids, 1)),
    fires("logic_by_arithmetic", "4x3xi1", lambda p: t.LogicalAnd(p, MASK), "cast minimum greater"),
    fires("logic_by_arithmetic", "9xi1 9xi1", t.LogicalOr, "cast cast maximum greater"),
    fires("logic_by_arithmetic", "9xi1", t.LogicalNot, "cast equal"),
    fires("logic_by_arithmetic", "9x2xi1",
          lambda p: t.ReduceAll(p, [1]), "cast reduce_min greater"),
    fires("logic_by_arithmetic", "9x2xi1",
          lambda p: t.ReduceAny(p, [1]), "cast reduce_max greater"),
    fires("copy_repeated_operand", "3x3", lambda x: t.BatchMatMul(x, x), "neg neg batch_matmul"),
    stays("copy_repeated_operand", "3 3", t.Sub),
    fires("select_by_computed_mask", "3xi1 2x3",
          lambda m, x: t.SelectV2(m, x, 1.0), "cast broadcast_to greater select_v2"),
    stays("select_by_computed_mask", "2x3", lambda x: t.SelectV2(MASK, x, 1.0)),

    fires("expand_activation", "40", t.Relu0To1, "mul mul"),
    fires("expand_activation", "40", t.HardSwish, "mul add mul"),
    fires("expand_activation", "40", t.Elu, "relu minimum exp add add"),
    fires("expand_activation", "40", lambda x: t.PRelu(x, w(40)), "relu minimum mul add"),
    fires("expand_activation", "40",
          lambda x: t.Gelu(x, True), "mul minimum mul add mul logistic mul"),
    stays("expand_activation", "40", t.Gelu),
    fires("approximate_gelu", "400",
          t.Gelu, "minimum logistic" + " mul" * 6 + " add" * 3, atol=3e-5),
    fires("expand_normalization", "3x5", t.LogSoftmax, "reduce_max sub exp sum log sub"),
    fires("expand_normalization", "3x5", t.L2Normalization, "mul sum maximum rsqrt mul"),
    stays("expand_normalization", "3x5", t.Softmax),
    fires("mean_by_sum", IMAGE, lambda x: t.Mean(x, [1, -1]), "sum mul"),
    stays("mean_by_sum", "3x4xi32", lambda x: t.Mean(x, [1])),
    fires("expand_squared_difference", "3 3", t.SquaredDifference, "sub mul"),
    fires("select_by_arithmetic", "2x3", lambda x: t.SelectV2(MASK, x, -1e9), "mul add"),
    stays("select_by_arithmetic", "3", lambda x: t.SelectV2(t.Less(x, 0.0), x, 1.0)),
    fires("subtract_by_add", "3 3", t.Sub, "mul add"),
    fires("power_by_products", "3", lambda x: t.Pow(x, 3.0), "mul mul"),
    stays("power_by_products", "3", lambda x: t.Pow(t.Abs(x), 2.5)),
    fires("sqrt_by_log", "9", lambda x: t.Sqrt(t.Relu(x)), "relu maximum log mul exp"),
    fires("divide_by_rsqrt", "3 3",
          lambda x, y: t.Div(x, t.Add(t.Abs(y), 1.0)), "abs add rsqrt mul mul"),
    stays("divide_by_rsqrt", "3 3", lambda x, y: t.Div(x, t.Add(t.Abs(y), -9.0))),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.rule)
def test_rule(case, monkeypatch):
    monkeypatch.setattr(layers, "MAX_WEIGHTS", 100)
    text = as_text(case.types, case.graph)
    if case.left is None:
        (function,) = functions(run_passes(text))
        assert REWRITES[case.rule](function.returned[0].op) is None
    else:
        module = assert_same_values(text, once(case.rule), atol=case.options.get("atol", 1e-5))
        assert sorted(op_names(module)) == sorted(f"tfl.{name}" for name in case.left.split())


def test_every_rule_has_a_case():
    names = {
        rule.name for rule in rules_in(formulas, indexing, layers, layout, loops, matmuls, ranks)
    }
    assert names == {case.rule for case in CASES if case.left is not None}


@settings(max_examples=60)
@given(st.data(), st.sampled_from([SAME, tfl.Padding.VALID]))
def test_windows_of_any_geometry(data, padding):
    h, v, rows, columns = (data.draw(st.integers(1, 5)) for _ in range(4))
    size = [data.draw(st.integers(5, 11)) for _ in range(2)]
    shape, filter = f"2x{size[0]}x{size[1]}x2", w(2, h, v, 2)

    def conv(x):
        return t.Conv2D(x, filter, w(2), RELU, padding, rows, columns)

    def back(x):
        return t.TransposeConv([2, *size, 2], filter, conv(x), None, RELU, padding, rows, columns)

    for name in ("convolve_blocks", "stride_by_slicing", "pad_explicitly", "fit_input_to_windows"):
        assert_same_values(as_text(shape, conv), once(name), atol=1e-5)
    for name in ("convolve_spread_input", "crop_explicitly"):
        assert_same_values(as_text(shape, back), once(name), rtol=1e-4, atol=1e-4)
