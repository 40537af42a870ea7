"""The passes as `opt` runs them, and what the tracing of today's TensorFlow cannot produce."""

import pytest

from support.mlir import assert_same_values, assert_unchanged, check, op_names

PASSES = "tfl-prepare-tf", "tfl-legalize-tf"


def main(arguments, body, result):
    return f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %y : {result}\n}}"


CONVOLUTION = """
// CHECK: %[[FILTER:.*]] = arith.constant dense<{{.*}}> : tensor<2x1x3x1xf32>
// CHECK: "tfl.conv_2d"(%arg0, %[[FILTER]]
// CHECK-SAME: dilation_h_factor = 1
// CHECK-SAME: padding = "SAME"
// CHECK-SAME: stride_h = 2
// CHECK-NOT: "tf.
func.func @main(%x: tensor<?x5x5x1xf32>) -> tensor<?x3x5x2xf32> {
  %w = "tf.Const"() {value = dense<[[[[1.0, 2.0]], [[3.0, 4.0]], [[5.0, 6.0]]]]>
    : tensor<1x3x1x2xf32>} : () -> tensor<1x3x1x2xf32>
  %0 = "tf.Identity"(%x) : (tensor<?x5x5x1xf32>) -> tensor<?x5x5x1xf32>
  %1 = "tf.Conv2D"(%0, %w) {padding = "SAME", strides = [1, 2, 1, 1]}
    : (tensor<?x5x5x1xf32>, tensor<1x3x1x2xf32>) -> tensor<?x3x5x2xf32>
  return %1 : tensor<?x3x5x2xf32>
}
"""


def test_convolution():
    check(CONVOLUTION, *PASSES)
    assert_same_values(CONVOLUTION, *PASSES)


def test_an_integer_relu_is_a_maximum():
    type = "tensor<4xi32>"
    text = main(f"%x: {type}", f'%y = "tf.Relu"(%x) : ({type}) -> {type}', type)
    assert op_names(assert_same_values(text, *PASSES)) == ["tfl.maximum"]


def test_the_first_top_k():
    body = '%y, %i = "tf.TopK"(%x) {k = 2} : (tensor<5xf32>) -> (tensor<2xf32>, tensor<2xi32>)'
    text = main("%x: tensor<5xf32>", body, "tensor<2xf32>")
    assert op_names(assert_same_values(text, *PASSES)) == ["tfl.topk_v2"]


@pytest.mark.parametrize("scales", ["true", "false"])
def test_the_first_batch_norm(scales):
    image, vector = "tensor<1x2x2x3xf32>", "tensor<3xf32>"
    body = f"""
    %v = arith.constant dense<[0.5, 1.0, 2.0]> : {vector}
    %y = "tf.BatchNormWithGlobalNormalization"(%x, %v, %v, %v, %v)
      {{variance_epsilon = 0.01 : f32, scale_after_normalization = {scales}}}
      : ({image}, {vector}, {vector}, {vector}, {vector}) -> {image}"""
    module = assert_same_values(main(f"%x: {image}", body, image), *PASSES)
    assert op_names(module) == ["tfl.mul", "tfl.add"]


@pytest.mark.parametrize(
    ("op", "type"),
    [
        ('"tf.Exp"(%x)', "tensor<2xf64>"),
        ('"tf.SpaceToDepth"(%x) {block_size = 1, data_format = "NCHW"}', "tensor<1x2x2x2xf32>"),
        ('"tf.NeverHeardOf"(%x)', "tensor<2xf32>"),
    ],
)
def test_what_has_no_kernel_stays(op, type):
    assert_unchanged(
        main(f"%x: {type}", f"%y = {op} : ({type}) -> {type}", type), "tfl-legalize-tf"
    )
