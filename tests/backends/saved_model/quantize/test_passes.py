"""The passes of the TF quantizer, one flag at a time."""

import numpy as np
import pytest

from support.mlir import (
    assert_same_values,
    assert_unchanged,
    check,
    op_names,
    optimized,
    run_passes,
)
from tensorkiln.backends.saved_model.quantize.backend import OpSet, TfBackend
from tensorkiln.errors import ModelError
from tensorkiln.quantize.lifting.backend import fold_inverse_casts
from tensorkiln.rewrite import apply_rules

X = "tensor<?x2xf32>"
LAYERS = f"""
func.func @main(%x: {X}) -> {X} {{
  %w = arith.constant dense<[[0.5, -1.0], [0.25, 0.75]]> : tensor<2x2xf32>
  %b = arith.constant dense<[0.5, 5.5]> : tensor<2xf32>
  %0 = "quantfork.stats"(%x) {{layerStats = dense<[-3.0, 4.0]> : tensor<2xf32>}} : ({X}) -> {X}
  %1 = "tf.MatMul"(%0, %w) : ({X}, tensor<2x2xf32>) -> {X}
  %2 = "tf.BiasAdd"(%1, %b) : ({X}, tensor<2xf32>) -> {X}
  %3 = "tf.Relu6"(%2) : ({X}) -> {X}
  %4 = "quantfork.stats"(%3) {{layerStats = dense<[-2.0, 8.0]> : tensor<2xf32>}} : ({X}) -> {X}
  %5 = "tf.MatMul"(%4, %w) : ({X}, tensor<2x2xf32>) -> {X}
  %6 = "quantfork.stats"(%5) {{layerStats = dense<[-6.0, 6.0]> : tensor<2xf32>}} : ({X}) -> {X}
  return %6 : {X}
}}"""
LIFT = "quant-lift-quantizable-spots-as-functions"
INPUTS = [np.float32([[-3, -3], [4, -2], [-2, 4], [0.3, 0.1]])]  # Relu6 binds at both ends.


def quantizing(op_set):
    flags = "quant-insert-quantized-functions", "quant-quantize-composite-functions"
    return [f"{flag}=target-opset={op_set}" for flag in (LIFT, *flags)]


def test_a_layer_tells_the_fitting_of_weights_its_activation():
    backend = TfBackend(run_passes(LAYERS, LIFT), OpSet.TF)
    assert [backend.layer(call).clamp for call, _ in backend.calls] == [(0, 6), (None, None)]


def test_calls_become_those_of_twins():
    checks = """
    // CHECK: f = @quantize_i8
    // CHECK: f = @quantized_matmul_with_bias_and_relu6_fn_1
    // CHECK-SAME: tensor<?x2xi8>, tensor<2x2xi8>, tensor<2xi32>
    // CHECK-SAME: -> tensor<?x2xi8>
    // CHECK: f = @quantized_matmul_float_output_fn_1
    // CHECK-SAME: -> tensor<?x2xf32>
    // CHECK-NOT: @dequantize_i8
    // CHECK: tf_quant.quantized_ops = ["MatMul", "BiasAdd", "Relu6"]
    """
    check(LAYERS + checks, *quantizing("TF"))


@pytest.mark.parametrize("op_set", ["TF", "XLA", "UNIFORM_QUANTIZED"])
def test_values_stay_near_and_survive_text(op_set):
    assert_same_values(LAYERS, *quantizing(op_set), inputs=INPUTS, atol=0.06)
    text = optimized(LAYERS, *quantizing(op_set))
    assert_same_values(text, "inline", "quant-optimize", inputs=INPUTS)


def test_xla_ops_change_no_value():
    text = optimized(LAYERS, *quantizing("XLA"), "inline", "quant-optimize")
    flags = "quant-replace-cast-hacks-with-tf-xla-ops", "quant-optimize"
    names = op_names(assert_same_values(text, *flags, inputs=INPUTS, rtol=0, atol=0))
    assert (names.count("tf.XlaDotV2"), names.count("tf.MatMul")) == (2, 0)
    assert_same_values(optimized(text, *flags), "cse", inputs=INPUTS)
    assert_unchanged(LAYERS, flags[0])


def test_the_library_must_come_first():
    with pytest.raises(ModelError, match="run --quant-insert-quantized-functions first"):
        run_passes(LAYERS, LIFT, "quant-quantize-composite-functions")


def test_aggregators_become_statistics():
    results = f"({X}) -> ({X}, tensor<f32>, tensor<f32>, tensor<0xi64>)"
    text = f"""func.func @main(%x: {X}) -> {X} {{
      %0:4 = "tf.CustomAggregator"(%x) {{id = "a", min = -1.0 : f32, max = 2.0 : f32}} : {results}
      %1:4 = "tf.CustomAggregator"(%0#0) {{id = "never reached"}} : {results}
      return %1#0 : {X}
    }} // CHECK: dense<[-1.000000e+00, 2.000000e+00]>"""
    module = check(text, "quant-convert-tf-custom-aggregator-op-to-quant-stats")
    assert op_names(module) == ["quantfork.stats"]


@pytest.mark.parametrize(("bits", "count"), [(8, 2), (16, 1)])
def test_fake_quant_becomes_casts_if_int8_holds_it(bits, count):
    text = f"""func.func @main(%x: {X}) -> {X} {{
      %0 = "tf.FakeQuantWithMinMaxArgs"(%x) {{min = -1.0 : f32, max = 2.0 : f32, num_bits = {bits}}}
          : ({X}) -> {X}
      return %0 : {X}
    }}"""
    assert len(op_names(assert_same_values(text, "quant-convert-fake-quant-to-qdq"))) == count


@pytest.mark.parametrize(("narrow", "count"), [("i8", 1), ("f32", 2)])
def test_only_lossless_casts_are_skipped(narrow, count):
    text = f"""func.func @main(%x: tensor<9x{narrow}>) -> tensor<9xf32> {{
      %0 = "tf.Cast"(%x) : (tensor<9x{narrow}>) -> tensor<9xi32>
      %1 = "tf.Cast"(%0) : (tensor<9xi32>) -> tensor<9xf32>
      return %1 : tensor<9xf32>
    }}"""
    assert op_names(assert_same_values(text, "quant-optimize")) == ["tf.Cast"] * count


@pytest.mark.parametrize(("scale", "left"), [(0.5, 2), (0.25, 4)])
def test_casts_cancel_only_where_their_scales_agree(scale, left):
    first, second = (f"tensor<?x2x!quant.uniform<i8:f32, {each}>>" for each in (0.5, scale))
    text = f"""func.func @main(%x: {X}) -> {X} {{
      %0 = "quantfork.qcast"(%x) : ({X}) -> {first}
      %1 = "quantfork.dcast"(%0) : ({first}) -> {X}
      %2 = "quantfork.qcast"(%1) : ({X}) -> {second}
      %3 = "quantfork.dcast"(%2) : ({second}) -> {X}
      return %3 : {X}
    }}"""
    module = assert_same_values(text, lambda module: apply_rules(module, [fold_inverse_casts]))
    assert len(op_names(module)) == left
