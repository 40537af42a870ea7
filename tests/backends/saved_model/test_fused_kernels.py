"""Where we go beyond TensorFlow's pass. tests/quantize/tf/test_upstream.py has the rest."""

from support.mlir import assert_same_values, assert_unchanged, op_names


def layer(depth):
    x, w, y = "tensor<1x2x2x4xf32>", f"tensor<1x1x{depth}x2xf32>", "tensor<1x2x2x2xf32>"
    return f"""func.func @main(%x: {x}, %w: {w}, %b: tensor<2xf32>) -> {y} {{
      %0 = "tf.Conv2D"(%x, %w) {{padding = "SAME", strides = [1, 1, 1, 1]}} : ({x}, {w}) -> {y}
      %1 = "tf.BiasAdd"(%0, %b) : ({y}, tensor<2xf32>) -> {y}
      return %1 : {y}
    }}"""


def test_default_device():
    assert op_names(assert_same_values(layer(4), "tf-fused-kernel-matcher")) == ["tf._FusedConv2D"]
    assert_unchanged(layer(4), "tf-fused-kernel-matcher=default-device=GPU")


def test_groups_are_never_fused():
    assert_unchanged(layer(2), "tf-fused-kernel-matcher")
    module = assert_same_values(layer(2), "tf-fit-cpu-kernels")
    assert op_names(module) == ["tf.Conv2D", "tf.AddV2"]
    assert_unchanged(layer(4), "tf-fit-cpu-kernels")
