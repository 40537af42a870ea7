"""Ops and forms that JAX does not emit, as text. XLA runs the same text."""

import numpy as np
import pytest

import tensorkiln
from support.jax_programs import assert_close, cases, converted
from support.mlir import run_passes, seeded_inputs
from support.xla import run_on_xla
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.runtime.litert import LiteRT


def function(arguments, result, body):
    """Types are written without `tensor`, and ops without `stablehlo`: `@add %a, %b : <2xf32>`."""
    text = f"func.func @main({arguments}) -> {result} {{ {body}\n return %y : {result} }}"
    for short, long in ("(<", "(tensor<"), (" <", " tensor<"), ("= @", "= stablehlo."):
        text = text.replace(short, long)
    return text


@cases(
    {
        "a transposing broadcast": function(
            "%x: <2x3xf32>",
            " <3x4x2xf32>",
            "%y = @broadcast_in_dim %x, dims = [2, 0] : (<2x3xf32>) -> <3x4x2xf32>",
        ),
        "logistic": function("%x: <5xf32>", " <5xf32>", "%y = @logistic %x : <5xf32>"),
        "a reversed window": function(
            "%x: <1x5x2xf32>, %w: <3x2x4xf32>",
            " <1x3x4xf32>",
            """%y = @convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
                 window = {reverse = [true]} {batch_group_count = 1, feature_group_count = 1}
                 : (<1x5x2xf32>, <3x2x4xf32>) -> <1x3x4xf32>""",
        ),
        "batch norm": function(
            "%x: <2x3x4xf32>, %a: <3xf32>, %b: <3xf32>",
            " <2x3x4xf32>",
            """%v = @abs %a : <3xf32>
               %y = "stablehlo.batch_norm_inference"(%x, %a, %b, %b, %v)
                 {epsilon = 0.01 : f32, feature_index = 1}
                 : (<2x3x4xf32>, <3xf32>, <3xf32>, <3xf32>, <3xf32>) -> <2x3x4xf32>""",
        ),
        "layer norm as batch norm": function(
            "%x: <1x3x4xf32>, %a: <3xf32>, %b: <3xf32>",
            " <1x3x4xf32>",
            """%y, %m, %v = "stablehlo.batch_norm_training"(%x, %a, %b)
                 {epsilon = 0.01 : f32, feature_index = 1}
                 : (<1x3x4xf32>, <3xf32>, <3xf32>) -> (<1x3x4xf32>, <3xf32>, <3xf32>)""",
        ),
        "if": function(
            "%p: <i1>, %x: <3xf32>",
            " <3xf32>",
            """%y = "stablehlo.if"(%p) ({
                 %0 = @sine %x : <3xf32>
                 stablehlo.return %0 : <3xf32>
               }, { stablehlo.return %x : <3xf32> }) : (<i1>) -> <3xf32>""",
        ),
        "a gather with its index vectors first, and offsets between": function(
            "%x: <4x5x3xf32>, %i: <2x3x2xi32>",
            " <3x2x2x2xf32>",
            """%y = "stablehlo.gather"(%x, %i) {slice_sizes = array<i64: 1, 2, 2>,
                 dimension_numbers = #stablehlo.gather<offset_dims = [1, 3],
                   collapsed_slice_dims = [0], start_index_map = [2, 0], index_vector_dim = 0>}
                 : (<4x5x3xf32>, <2x3x2xi32>) -> <3x2x2x2xf32>""",
        ),
        "a scatter of overlapping windows": function(
            "%x: <5x3xf32>, %i: <6xi32>, %u: <3x6x2xf32>",
            " <5x3xf32>",
            """%y = "stablehlo.scatter"(%x, %i, %u) ({
                 ^bb0(%a: <f32>, %b: <f32>):
                   %0 = @add %b, %a : <f32>
                   stablehlo.return %0 : <f32>
               }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2],
                   scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
                 : (<5x3xf32>, <6xi32>, <3x6x2xf32>) -> <5x3xf32>""",
        ),
        "a descending sort": function(
            "%x: <7x2xf32>",
            " <7x2xf32>",
            """%y = "stablehlo.sort"(%x) ({
                 ^bb0(%a: <f32>, %b: <f32>):
                   %0 = @compare GT, %a, %b : (<f32>, <f32>) -> <i1>
                   stablehlo.return %0 : <i1>
               }) {dimension = 0} : (<7x2xf32>) -> <7x2xf32>""",
        ),
        "a plain dot": function(
            "%x: <2x3xf32>, %w: <3xf32>",
            " <2xf32>",
            "%y = @dot %x, %w : (<2x3xf32>, <3xf32>) -> <2xf32>",
        ),
        "a plain broadcast": function(
            "%x: <3xf32>",
            " <2x3xf32>",
            "%y = @broadcast %x, sizes = [2] : (<3xf32>) -> <2x3xf32>",
        ),
    }
)
def test_agrees_with_xla(case):
    module = run_passes(case)
    (signature,) = signatures(module)
    arrays = seeded_inputs(signature)
    (right,) = run_on_xla(case.encode(), *arrays)
    for engine in Evaluator(module), LiteRT(export_tflite(converted(module)).to_bytes()):
        assert_close(engine(dict(zip(signature.inputs, arrays)))["output_0"], right)


def test_quantized_ops_compute_on_what_their_integers_stand_for():
    steps = "<4x!quant.uniform<i8:f32, 0.5:-3>>"
    module = run_passes(
        function(
            "%x: <4xf32>",
            " <4xf32>",
            f"""%0 = @uniform_quantize %x : (<4xf32>) -> {steps}
                %1 = @add %0, %0 : {steps}
                %y = @uniform_dequantize %1 : ({steps}) -> <4xf32>""",
        )
    )
    for engine in Evaluator(module), LiteRT(export_tflite(converted(module)).to_bytes()):
        outputs = engine({"input_0": np.float32([0.2, 0.3, -1.1, 50])})
        assert outputs["output_0"].tolist() == [0, 1, -2, 65]


def test_a_quantized_layer_becomes_an_integer_builtin(tmp_path):
    x, y = "<1x2x!quant.uniform<i8:f32, 0.25:1>>", "<1x2x!quant.uniform<i8:f32, 0.125:-4>>"
    weights = "<2x2x!quant.uniform<i8<-127:127>:f32:1, {0.5, 0.25}>>"
    sums = "<1x2x!quant.uniform<i32:f32:1, {0.125, 0.0625}>>"
    body = f"""%w = "stablehlo.constant"() {{value = dense<[[1, -2], [3, 4]]> : <2x2xi8>}}
                 : () -> {weights}
               %b = "stablehlo.constant"() {{value = dense<[[8, -16]]> : <1x2xi32>}} : () -> {sums}
               %0 = @uniform_quantize %x : (<1x2xf32>) -> {x}
               %1 = @dot_general %0, %w, contracting_dims = [1] x [0] : ({x}, {weights}) -> {sums}
               %2 = @add %1, %b : {sums}
               %3 = @uniform_quantize %2 : ({sums}) -> {y}
               %y = @uniform_dequantize %3 : ({y}) -> <1x2xf32>"""
    (path := tmp_path / "model.mlir").write_text(function("%x: <1x2xf32>", " <1x2xf32>", body))
    file = tensorkiln.convert(path).to_bytes()
    assert LiteRT(file)({"input_0": np.float32([[1, 2]])})["output_0"].tolist() == [[4.5, 0.5]]
    (layer,) = (op for op in import_tflite_bytes(file).walk() if op.name == "tfl.fully_connected")
    assert [operand.dtype for operand in layer.inputs] == [np.int8, np.int8, np.int32]


@cases(
    {
        "reshape": ("%y = @reshape %x : (<2x3xf32>) -> <4xf32>", "does not reshape"),
        "slice": ("%y = @slice %x [0:1, 1:5] : (<2x3xf32>) -> <4xf32>", "leaves an axis"),
        "transpose": ("%y = @transpose %x, dims = [0, 0] : (<2x3xf32>) -> <4xf32>", "permute"),
        "broadcast": (
            "%y = @broadcast_in_dim %x, dims = [0, -1] : (<2x3xf32>) -> <4xf32>",
            "not distinct axes",
        ),
        "product": (
            "%y = @dot_general %x, %x, contracting_dims = [0] x [1]"
            " : (<2x3xf32>, <2x3xf32>) -> <4xf32>",
            "paired sizes differ",
        ),
    }
)
def test_a_malformed_op_is_named(case):
    body, cause = case
    with pytest.raises(ModelError, match=f"stablehlo.* at 'line 1:.*{cause}"):
        run_passes(function("%x: <2x3xf32>", " <4xf32>", body))
