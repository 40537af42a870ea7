"""The passes on MLIR text."""

import numpy as np
import pytest

from support.mlir import assert_same_values, assert_unchanged, check, op_names, run_passes
from support.xla import run_on_xla
from tensorkiln.evaluate import Evaluator
from tensorkiln.text import print_module

FUSED = """
func.func @main(%x: tensor<1x4x4x2xi8>, %w: tensor<3x3x2x3xi8>, %bias: tensor<3xf32>,
                %side: tensor<{side}xi8>) -> tensor<1x4x4x3xi8> {{
  %scale = "tf.Const"() {{value = dense<0.5> : tensor<f32>}} : () -> tensor<f32>
  %side_scale = "tf.Const"() {{value = dense<2.0> : tensor<f32>}} : () -> tensor<f32>
  // CHECK: stablehlo.convolution{{{{.*}}}}-> tensor<1x4x4x3xf32>
  // CHECK: stablehlo.multiply
  // CHECK: stablehlo.add
  // CHECK: stablehlo.round_nearest_even
  // CHECK: stablehlo.convert{{{{.*}}}}-> tensor<1x4x4x3xi8>
  %y = "tf._FusedConv2D"(%x, %w, %bias, %side, %scale, %side_scale) {{
    fused_ops = {fused}, num_args = 2 : i64, padding = "SAME", strides = [1, 1, 1, 1],
    operandSegmentSizes = array<i32: 1, 1, 2, 2>
  }} : (tensor<1x4x4x2xi8>, tensor<3x3x2x3xi8>, tensor<3xf32>, tensor<{side}xi8>, tensor<f32>,
        tensor<f32>) -> tensor<1x4x4x3xi8>
  return %y : tensor<1x4x4x3xi8>
}}
"""


@pytest.mark.parametrize(("has_relu", "has_side"), [(True, False), (False, True)])
def test_fused_int8_convolution(has_relu, has_side):
    random = np.random.default_rng(0)
    shapes = (1, 4, 4, 2), (3, 3, 2, 3), (1, 4, 4, 3) if has_side else (0,)
    x, w, side = (random.integers(-15, 16, shape).astype(np.int8) for shape in shapes)
    bias = np.float32([1, -2, 0])
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]).astype(int)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    real = np.einsum("nhwcij,ijco->nhwo", patches, w) / 2 + bias + (2 * side if has_side else 0)
    assert real.max() > 127 and real.min() < -128 and (real % 1 == 0.5).any()
    expected = np.rint(real.clip(0 if has_relu else -128, 127))

    fused = '["BiasAdd", "Relu"]' if has_relu else '["BiasAdd"]'
    text = FUSED.format(side="x".join(map(str, side.shape)), fused=fused)
    module = check(text, "xla-legalize-tf=device-type=XLA_CPU_JIT prefer-tf2xla=true")
    inputs = [x, w, bias, side]
    np.testing.assert_array_equal(Evaluator(run_passes(text)).call("main", inputs)[0], expected)
    np.testing.assert_array_equal(run_on_xla(print_module(module).encode(), *inputs)[0], expected)


def test_ops_without_a_form_stay():
    assert_unchanged(
        """
        func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
          %y = "tf.Mystery"(%x) : (tensor<3xf32>) -> tensor<3xf32>
          return %y : tensor<3xf32>
        }""",
        "xla-legalize-tf",
    )


def test_a_bias_is_not_stored_at_the_size_of_its_broadcast():
    text = """
    func.func @main(%x: tensor<8x2xf32>) -> tensor<8x2xf32> {
      // CHECK: stablehlo.constant dense<{{.*}}> : tensor<2xf32>
      // CHECK: stablehlo.broadcast_in_dim {{.*}} dims = [1]
      %b = "tf.Const"() {value = dense<[1.0, 2.0]> : tensor<2xf32>} : () -> tensor<2xf32>
      %y = "tf.BiasAdd"(%x, %b) : (tensor<8x2xf32>, tensor<2xf32>) -> tensor<8x2xf32>
      return %y : tensor<8x2xf32>
    }"""
    check(text, "xla-legalize-tf")
    assert_same_values(text, "xla-legalize-tf")


def test_known_sizes_make_static_forms():
    text = """
    func.func @main(%x: tensor<{n}xf32>, %y: tensor<f32>) -> tensor<?xf32> {{
      %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<{n}xf32>) -> tensor<i32>
      %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
      %z = stablehlo.dynamic_broadcast_in_dim %y, %shape, dims = []
        : (tensor<f32>, tensor<1xi32>) -> tensor<?xf32>
      return %z : tensor<?xf32>
    }}"""
    module = assert_same_values(text.format(n=3), "stablehlo-canonicalize-dynamism")
    assert op_names(module) == ["stablehlo.broadcast_in_dim"]
    assert_unchanged(text.format(n="?"), "stablehlo-canonicalize-dynamism")


def test_qint_types_become_plain_integers():
    check(
        """
        // CHECK: @main(%arg0: tensor<2xi8>, %arg1: tensor<2xf32>, %arg2: tensor<f32>,
        // CHECK-SAME: -> (tensor<2xf32>, tensor<2xui16>, tensor<2xi32>)
        func.func @main(%q: tensor<2x!tf_type.qint8>, %x: tensor<2xf32>, %s: tensor<f32>,
                        %z: tensor<i32>)
            -> (tensor<2xf32>, tensor<2x!tf_type.quint16>, tensor<2x!tf_type.qint32>) {
          // CHECK: %[[Q:.*]] = "tf.Cast"(%arg0){{.*}}-> tensor<2x!tf_type.qint8>
          // CHECK: "tf.UniformDequantize"(%[[Q]],
          %0 = "tf.UniformDequantize"(%q, %s, %z) {quantization_min_val = -128 : i64,
            quantization_max_val = 127 : i64}
            : (tensor<2x!tf_type.qint8>, tensor<f32>, tensor<i32>) -> tensor<2xf32>
          // CHECK: "tf.Cast"(%arg1){{.*}}-> tensor<2xui16>
          %1 = "tf.Cast"(%x) : (tensor<2xf32>) -> tensor<2x!tf_type.quint16>
          // CHECK: %[[R:.*]] = "tf.UniformQuantize"{{.*}}-> tensor<2x!tf_type.qint32>
          // CHECK: "tf.Cast"(%[[R]]){{.*}}-> tensor<2xi32>
          %2 = "tf.UniformQuantize"(%x, %s, %z) {quantization_min_val = -128 : i64,
            quantization_max_val = 127 : i64}
            : (tensor<2xf32>, tensor<f32>, tensor<i32>) -> tensor<2x!tf_type.qint32>
          return %0, %1, %2 : tensor<2xf32>, tensor<2x!tf_type.quint16>, tensor<2x!tf_type.qint32>
        }""",
        "convert-tf-quant-types",
    )


def quantized(storage, parameters):
    return f"!quant.uniform<{storage}:f32{parameters}>"


INPUT, SUMS = quantized("i8", ", 0.25:-7"), quantized("i32", ":3, {0.125,0.5}")
WEIGHTS = "dense<[[[[3, -5]], [[7, 1]]], [[[-2, 9]], [[4, 4]]]]> : tensor<2x2x1x2xi8>"


@pytest.mark.parametrize(
    ("weights", "window", "size"),
    [
        (":3, {0.5,2.0}", "pad = [[1, 0], [0, 1]]", 3),
        (":3, {0.5,2.0}", "pad = [[0, 0], [0, 0]], lhs_dilate = [2, 2]", 4),
        (":3, {0.5:3,2.0:-1}", "pad = [[1, 0], [0, 1]]", 3),
    ],
    ids=["padded", "spread", "weights with zero points"],
)
def test_integer_convolution_is_exact(weights, window, size):
    x, w = f"tensor<1x3x3x1x{INPUT}>", f"tensor<2x2x1x2x{quantized('i8', weights)}>"
    sums = f"tensor<1x{size}x{size}x2x{SUMS}>"
    text = f"""
    func.func @main(%x: {x}) -> {sums} {{
      %w = stablehlo.constant() {{value = {WEIGHTS}}} : () -> {w}
      // CHECK-NOT: quant
      // CHECK: stablehlo.convolution{{{{.*}}}}x2xi32>
      // CHECK-NOT: f32
      %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
        window = {{{window}}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
        : ({x}, {w}) -> {sums}
      return %y : {sums}
    }}"""
    check(text, "stablehlo-legalize-quant-to-math")
    assert_same_values(text, "stablehlo-legalize-quant-to-math")


def test_other_ops_on_quantized_types():
    a, b = f"tensor<64x{INPUT}>", f"tensor<64x{quantized('u8', ', 0.375:100')}>"
    text = f"""
    func.func @main(%x: {a}, %y: {a}) -> ({a}, {a}, {b}, tensor<64xf32>) {{
      %sum = stablehlo.add %x, %y : {a}
      %most = stablehlo.maximum %x, %y : {a}
      %other = stablehlo.uniform_quantize %x : ({a}) -> {b}
      %real = stablehlo.uniform_dequantize %other : ({b}) -> tensor<64xf32>
      return %sum, %most, %other, %real : {a}, {a}, {b}, tensor<64xf32>
    }}"""
    assert "quant" not in print_module(assert_same_values(text, "stablehlo-legalize-quant-to-math"))


@pytest.mark.parametrize(
    "body",
    [
        '%y = "tfl.softmax"(%x) {beta = 0.5 : f32} : (T) -> T',
        '%y = "tfl.add_n"(%x, %x, %x) : (T, T, T) -> T',
        """%rows = arith.constant dense<[true, false]> : tensor<2xi1>
        %other = "tfl.neg"(%x) : (T) -> T
        %y = "tfl.select"(%rows, %x, %other) : (tensor<2xi1>, T, T) -> T""",
        """%half = "tfl.cast"(%x) : (T) -> tensor<2x3xf16>
        %y = "tfl.dequantize"(%half) : (tensor<2x3xf16>) -> T""",
    ],
)
def test_builtins_that_only_a_tflite_source_has(body):
    text = f"func.func @main(%x: T) -> T {{\n{body}\nreturn %y : T\n}}"
    module = assert_same_values(text.replace("T", "tensor<2x3xf32>"), "xla-legalize-tf")
    assert all(name.startswith("stablehlo.") for name in op_names(module))


def test_a_slice_whose_bounds_are_known_becomes_static():
    text = """func.func @main(%x: tensor<6xf32>) -> tensor<?xf32> {
      %start = stablehlo.constant dense<1> : tensor<1xi32>
      %limit = stablehlo.constant dense<6> : tensor<1xi32>
      %stride = stablehlo.constant dense<2> : tensor<1xi32>
      %y = "stablehlo.real_dynamic_slice"(%x, %start, %limit, %stride)
          : (tensor<6xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    module = assert_same_values(text, "stablehlo-canonicalize-dynamism")
    assert set(op_names(module)) == {"stablehlo.slice"}
