import pytest

from support.mlir import assert_same_values, op_names, run_passes
from tensorkiln.backends.tflite.quantize.passes import FOR_TRAINED_LAYERS
from tensorkiln.rewrite import apply_rules


@pytest.mark.parametrize(("mark", "left"), [(", volatile", 1), ("", 3)])
def test_a_pair_between_float_ops_goes_only_if_it_was_ours(mark, left):
    real, stored = "tensor<4xf32>", "tensor<4x!quant.uniform<i8:f32, 0.5>>"
    text = f"""func.func @main(%x: {real}) -> {real} {{
      %0 = "tfl.quantize"(%x) {{qtype = {stored}{mark}}} : ({real}) -> {stored}
      %1 = "tfl.dequantize"(%0) : ({stored}) -> {real}
      %2 = "tfl.sin"(%1) : ({real}) -> {real}
      return %2 : {real}
    }}"""
    assert len(op_names(run_passes(text, "tfl-post-quantize-remove-qdq"))) == left


def test_a_trained_bias_keeps_its_values_and_loses_its_own_scale():
    bias, stored = "tensor<2xf32>", "tensor<2x!quant.uniform<i8:f32, 0.5>>"
    text = f"""func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {{
      %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
      %b = arith.constant dense<[0.7, -1.2]> : {bias}
      %0 = "tfl.quantize"(%b) {{qtype = {stored}}} : ({bias}) -> {stored}
      %1 = "tfl.dequantize"(%0) : ({stored}) -> {bias}
      %2 = "tfl.fully_connected"(%x, %w, %1)
          : (tensor<1x2xf32>, tensor<2x2xf32>, {bias}) -> tensor<1x2xf32>
      return %2 : tensor<1x2xf32>
    }}"""
    module = assert_same_values(text, lambda module: apply_rules(module, FOR_TRAINED_LAYERS))
    assert op_names(module) == ["tfl.fully_connected"]
