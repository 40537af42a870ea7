"""Each pass by its flag, as `tensorkiln opt` runs it."""

import pytest

from support.mlir import assert_same_values, check

TEXTS = {
    "canonicalize": """
func.func @main(%x: tensor<2xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %c = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %0 = "tfl.neg"(%c) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tfl.maximum"(%x, %0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<*xf32>
  %2 = "tfl.maximum"(%x, %0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<*xf32>
  return %1, %2 : tensor<*xf32>, tensor<*xf32>
}
// CHECK: dense<[-1.000000e+00, -2.000000e+00]>
// CHECK: return %0, %0 : tensor<2xf32>, tensor<2xf32>
""",
    "tfl-optimize": """
func.func @main(%x: tensor<?x1xf32>) -> tensor<?x2xf32> {
  %w = arith.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  %c = arith.constant dense<[3.0, 4.0]> : tensor<2xf32>
  %0 = "tfl.fully_connected"(%x, %w, %c)
      : (tensor<?x1xf32>, tensor<2x1xf32>, tensor<2xf32>) -> tensor<?x2xf32>
  %1 = "tfl.mul"(%0, %c) : (tensor<?x2xf32>, tensor<2xf32>) -> tensor<?x2xf32>
  %2 = "tfl.relu"(%1) : (tensor<?x2xf32>) -> tensor<?x2xf32>
  return %2 : tensor<?x2xf32>
}
// CHECK: [3.000000e+00], [8.000000e+00]
// CHECK: [9.000000e+00, 1.600000e+01]
// CHECK: %0 = "tfl.fully_connected"(%arg0, {{.*}}"RELU"
// CHECK-NEXT: return %0
""",
    "tfl-push-transpose-through-ewise": """
func.func @main(%x: tensor<2x3xf32>) -> tensor<3x2xf32> {
  %p = arith.constant dense<[1, 0]> : tensor<2xi32>
  %0 = "tfl.transpose"(%x, %p) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  %1 = "tfl.abs"(%0) : (tensor<3x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}
// CHECK: %0 = "tfl.abs"(%arg0)
// CHECK: %1 = "tfl.transpose"(%0,
// CHECK-NEXT: return %1
""",
    "tfl-optimize-broadcast-like": """
func.func @main(%x: tensor<2x3xf32>, %y: tensor<3xf32>) -> tensor<2x3xf32> {
  %s = arith.constant dense<[2, 3]> : tensor<2xi32>
  %0 = "tfl.broadcast_to"(%y, %s) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  %1 = "tfl.minimum"(%x, %0) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}
// CHECK: %0 = "tfl.minimum"(%arg0, %arg1)
// CHECK-NEXT: return %0
""",
    "tfl-simplify-indexing": """
func.func @main(%x: tensor<2x3xf32>, %table: tensor<3xf32>) -> tensor<2xf32> {
  %axis = arith.constant dense<1> : tensor<i32>
  %0 = "tfl.arg_max"(%x, %axis) : (tensor<2x3xf32>, tensor<i32>) -> tensor<2xi64>
  %1 = "tfl.gather"(%table, %0) : (tensor<3xf32>, tensor<2xi64>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
// CHECK: "tfl.gather"{{.*}}(tensor<3xf32>, tensor<2xi32>)
""",
    "tfl-optimize-batch-matmul": """
func.func @main(%x: tensor<4x3x2xf32>) -> tensor<4x3x1xf32> {
  %w = arith.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  %0 = "tfl.batch_matmul"(%x, %w) : (tensor<4x3x2xf32>, tensor<2x1xf32>) -> tensor<4x3x1xf32>
  return %0 : tensor<4x3x1xf32>
}
// CHECK: [1.000000e+00, 2.000000e+00]]> : tensor<1x2xf32>
// CHECK: "tfl.fully_connected"(%arg0, {{.*}}keep_num_dims = true
""",
}


@pytest.mark.parametrize("flag", TEXTS)
def test_pass(flag):
    check(TEXTS[flag], flag)
    assert_same_values(TEXTS[flag], flag)
