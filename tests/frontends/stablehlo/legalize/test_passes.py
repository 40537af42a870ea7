"""Each step by its flag, in text."""

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from support.jax_programs import exported, floats
from support.mlir import assert_same_values, assert_unchanged, check, op_names

IMAGE = floats(1, 3, 6, 6)

CONVOLUTION = """
// CHECK: stablehlo.transpose %arg0, dims = [0, 2, 3, 1]
// CHECK: stablehlo.transpose %arg1, dims = [2, 3, 1, 0]
// CHECK: [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]
// CHECK: dims = [0, 3, 1, 2]
func.func @main(%x: tensor<1x2x4x5xf32>, %w: tensor<3x2x1x2xf32>) -> tensor<1x3x4x4xf32> {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],
    window = {} {batch_group_count = 1, feature_group_count = 1}
    : (tensor<1x2x4x5xf32>, tensor<3x2x1x2xf32>) -> tensor<1x3x4x4xf32>
  return %0 : tensor<1x3x4x4xf32>
}
"""


def fires(text, *flags):
    check(text, *flags)
    assert_same_values(text, *flags)


def test_a_convolution_gets_its_channels_last():
    fires(CONVOLUTION, "stablehlo-nchw-convolution-to-nhwc")


def test_a_transpose_waits_for_an_add_of_a_constant():
    text = """
    // CHECK: stablehlo.add %arg0
    // CHECK-NEXT: stablehlo.transpose
    func.func @main(%x: tensor<2x1xf32>) -> tensor<1x2xf32> {
      %c = stablehlo.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32>
      %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x1xf32>) -> tensor<1x2xf32>
      %1 = stablehlo.add %0, %c : tensor<1x2xf32>
      return %1 : tensor<1x2xf32>
    }"""
    fires(text, "stablehlo-defer-activation-transpose")


def test_a_transpose_does_not_pass_an_add_of_another_layout():
    text = """
    func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
      %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x2xf32>) -> tensor<2x2xf32>
      %1 = stablehlo.add %0, %x : tensor<2x2xf32>
      return %1 : tensor<2x2xf32>
    }"""
    assert_unchanged(text, "stablehlo-defer-activation-transpose")
    assert_unchanged(text, "stablehlo-fold-constant-transpose")


def test_a_constant_is_transposed_through_its_broadcast():
    text = """
    // CHECK: dense<{{.*}}1.0{{.*}}3.0{{.*}}2.0{{.*}}4.0
    // CHECK: dims = [1, 2]
    // CHECK-NOT: transpose
    func.func @main() -> tensor<3x2x2xf32> {
      %c = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
      %0 = stablehlo.broadcast_in_dim %c, dims = [0, 1] : (tensor<2x2xf32>) -> tensor<2x2x3xf32>
      %1 = stablehlo.transpose %0, dims = [2, 1, 0] : (tensor<2x2x3xf32>) -> tensor<3x2x2xf32>
      return %1 : tensor<3x2x2xf32>
    }"""
    fires(text, "stablehlo-fold-constant-transpose")


def test_transposes_pass_residuals_padded_pools_concatenations_and_broadcasts():
    def network(x):
        x = nn.relu(lax.conv(x, floats(4, 3, 3, 3), (1, 1), "SAME") + floats(4, 1, 1))
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "SAME")
        x = jnp.concatenate([x, x + lax.conv(x, floats(4, 4, 1, 1), (1, 1), "SAME")], 1)
        x = jnp.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)])[:, 1:]
        return lax.conv(x, floats(2, 7, 2, 2), (1, 1), "VALID")

    text = exported(network, IMAGE).mlir_module()
    module = assert_same_values(text, "inline", "stablehlo-process-nchw-tensor", atol=1e-4)
    names = op_names(module)
    assert [names[0], names[-1]] == ["stablehlo.transpose"] * names.count("stablehlo.transpose")


def test_the_passes_before_lowering_leave_plain_ops():
    def functions(x):
        return lax.optimization_barrier(lax.erf(x)), lax.erfc(x)

    text = exported(functions, floats(3), shapes=["b"]).mlir_module()
    steps = "drop-shape-assertions", "composite-lowering", "prepare-hlo"
    assert op_names(assert_same_values(text, *steps)) == ["chlo.erf", "chlo.erfc"]
    assert op_names(assert_same_values(text, *steps, "tf-legalize-hlo")) == ["tf.Erf", "tf.Erfc"]
