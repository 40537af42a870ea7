"""Definitions that are written as tfr.funcs in MLIR text."""

import numpy as np
import pytest

import tensorkiln
from support.mlir import check, op_names, optimized, run_passes
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator

BOTH = "tfr-decompose", "tfr-raise-to-tf"

SCALED_SUM = """
tfr.func @tf__scaled_sum(%terms: !tfr.tensor_list,
                         %gain: f32 {tfr.name = "gain", tfr.default = 1.0 : f32},
                         %act: !tfr.attr {tfr.name = "act", tfr.default = "NONE"}) -> !tfr.tensor {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %count = tfr.get_length %terms -> index
  %first = tfr.get_element %terms[%zero] : (!tfr.tensor_list, index) -> !tfr.tensor
  %sum = scf.for %i = %one to %count step %one iter_args(%so_far = %first) -> !tfr.tensor {
    %term = tfr.get_element %terms[%i] : (!tfr.tensor_list, index) -> !tfr.tensor
    %next = tfr.call @tf__add_v2(%so_far, %term) : (!tfr.tensor, !tfr.tensor) -> !tfr.tensor
    scf.yield %next : !tfr.tensor
  }
  %factor = "tfr.constant_tensor"(%gain) : (f32) -> !tfr.tensor
  %scaled = tfr.call @tf__mul(%sum, %factor) : (!tfr.tensor, !tfr.tensor) -> !tfr.tensor
  %relu = tfr.constant "RELU" -> !tfr.attr
  %wanted = tfr.equal %act, %relu -> i1
  %result = scf.if %wanted -> !tfr.tensor {
    %clamped = tfr.call @tf__relu(%scaled) : (!tfr.tensor) -> !tfr.tensor
    scf.yield %clamped : !tfr.tensor
  } else {
    scf.yield %scaled : !tfr.tensor
  }
  tfr.return %result : !tfr.tensor
}
"""


def using(op, operands="%x", result="tensor<3xf32>", attributes=""):
    types = ", ".join(["tensor<3xf32>"] * operands.count("%"))
    return f"""
    func.func @main(%x: tensor<3xf32>) -> {result} {{
      %0 = "tf.{op}"({operands}) {{{attributes}}} : ({types}) -> {result}
      return %0 : {result}
    }}"""


def value_of(module):
    (y,) = Evaluator(module)({"input_0": np.array([-1, 0, 2], "f4")}).values()
    return y.tolist()


def test_loops_and_branches_fold_away():
    use = using("ScaledSum", "%x, %x, %x", attributes='gain = 2.0 : f32, act = "RELU"')
    module = run_passes(SCALED_SUM + use, *BOTH)
    assert value_of(module) == [0, 0, 12]
    assert not any(name.startswith(("tfr.", "scf.")) for name in op_names(module))


def test_defaults_apply():
    assert value_of(run_passes(SCALED_SUM + using("ScaledSum"), *BOTH)) == [-1, 0, 2]


def test_decomposing_leaves_calls_that_carry_the_device():
    check(
        SCALED_SUM
        + using("ScaledSum", attributes='device = "dsp"')
        + """
        // CHECK-LABEL: func @main
        // CHECK: tfr.call @tf__mul({{.*}}) {device = "dsp"}
        // CHECK-NOT: scf.
        """,
        "tfr-decompose",
    )


def test_definitions_print_and_read_back():
    text = optimized(SCALED_SUM + using("ScaledSum"))
    assert optimized(text) == text
    assert value_of(run_passes(text, *BOTH)) == [-1, 0, 2]


def test_a_file_with_definitions_converts_and_is_verified(tmp_path):
    (path := tmp_path / "model.mlir").write_text(SCALED_SUM + using("ScaledSum", "%x, %x"))
    verification = tensorkiln.convert(path).report["verification"]
    assert verification["calls"] and not verification["unchecked"]


def test_signatures_give_the_types_of_unknown_ops():
    check(
        """
        tfr.func @tf__chop_(!tfr.tensor<T>, i64 {tfr.name = "N"}) -> !tfr.tensor_list<N, T>
        tfr.func @tf__last(%x: !tfr.tensor, %n: i64 {tfr.name = "parts"}) -> !tfr.tensor {
          %one = arith.constant 1 : i64
          %last = arith.subi %n, %one : i64
          %index = arith.index_cast %last : i64 to index
          %all = tfr.call @tf__chop(%x, %n) : (!tfr.tensor, i64) -> !tfr.tensor_list
          %part = tfr.get_element %all[%index] : (!tfr.tensor_list, index) -> !tfr.tensor
          tfr.return %part : !tfr.tensor
        }
        // CHECK: %[[P:.*]]:3 = "tf.Chop"(%arg0) {N = 3 : i64} {{.*}} -> (tensor<*xf32>,
        // CHECK: "tf.EnsureShape"(%[[P]]#2) {{.*}} -> tensor<1xf32>
        """
        + using("Last", result="tensor<1xf32>", attributes="parts = 3 : i64"),
        *BOTH,
    )


def test_an_op_without_a_definition_stays():
    assert "tf.Other" in op_names(run_passes(SCALED_SUM + using("Other"), *BOTH))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCALED_SUM + using("ScaledSum", attributes="bias = 1"), "does not declare bias"),
        (
            SCALED_SUM + using("ScaledSum", result="tensor<4xf32>"),
            "the model expects tensor<4xf32>",
        ),
        (SCALED_SUM + using("ScaledSum", ""), "outside a list of 0"),
        (
            """tfr.func @tf__again(%x: !tfr.tensor) -> !tfr.tensor {
              %0 = tfr.call @tf__again(%x) : (!tfr.tensor) -> !tfr.tensor
              tfr.return %0 : !tfr.tensor
            }"""
            + using("Again"),
            "recurse",
        ),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(ModelError, match=message):
        run_passes(text, *BOTH)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("NONE", [-128, 127]),
        ("RELU", [110, 127]),
        ("RELU6", [110, 125]),
        ("RELU_N1_TO_1", [107, 113]),
    ],
)
def test_activation_ranges_round_halves_away_from_zero(activation, expected):
    module = run_passes(
        f"""
        func.func @main() -> (tensor<i32>, tensor<i32>) {{
          %act = tfr.constant "{activation}" -> !tfr.attr
          %scale = arith.constant 0.4 : f64
          %zero = arith.constant 110 : i64
          %r:2 = tfr.quant_act_range(%act, %scale, %zero)
              : (!tfr.attr, f64, i64) -> (!tfr.tensor, !tfr.tensor)
          %low = "tfr.cast"(%r#0) : (!tfr.tensor) -> tensor<i32>
          %high = "tfr.cast"(%r#1) : (!tfr.tensor) -> tensor<i32>
          return %low, %high : tensor<i32>, tensor<i32>
        }}""",
        *BOTH,
    )
    assert list(Evaluator(module)({}).values()) == expected


def test_requantizing():
    """[8, −20] · (½ · ½ / 2) + 3, with the half rounded to even."""
    module = run_passes(
        """
        !q = tensor<2x!quant.uniform<i8:f32, 0.5>>
        func.func @main() -> tensor<2xi32> {
          %q = "tfl.pseudo_qconst"() {qtype = !q, value = dense<[8, -20]> : tensor<2xi8>} : () -> !q
          %x = "tfr.cast"(%q) : (!q) -> !tfr.tensor
          %p:2 = tfr.quant_qparam(%x) : (!tfr.tensor) -> (!tfr.tensor, !tfr.tensor)
          %raw = tfr.quant_raw_data(%x) : (!tfr.tensor) -> !tfr.tensor
          %scales = "tfr.build_list"(%p#0, %p#0) : (!tfr.tensor, !tfr.tensor) -> !tfr.tensor_list
          %out = arith.constant 2.0 : f32
          %zero = arith.constant 3 : i64
          %f = tfr.quant_scale_factor(%out, %scales) : (f32, !tfr.tensor_list) -> !tfr.tensor
          %y = tfr.quant_rescale(%raw, %f, %zero) : (!tfr.tensor, !tfr.tensor, i64) -> !tfr.tensor
          %0 = "tfr.cast"(%y) : (!tfr.tensor) -> tensor<2xi32>
          return %0 : tensor<2xi32>
        }""",
        *BOTH,
    )
    assert Evaluator(module)({})["output_0"].tolist() == [4, 1]


def test_a_definition_reads_its_operands_element_type():
    text = """
    tfr.func @tf__cast_(!tfr.tensor<SrcT>, !tfr.attr {tfr.name = "DstT"}) -> !tfr.tensor<DstT>
    tfr.func @tf__cast_like(%x: !tfr.tensor, %like: !tfr.tensor) -> !tfr.tensor {
      %type = tfr.get_element_type %like -> !tfr.attr
      %y = tfr.call @tf__cast(%x, %type) : (!tfr.tensor, !tfr.attr) -> !tfr.tensor
      tfr.return %y : !tfr.tensor
    }
    func.func @main(%x: tensor<2xf32>, %like: tensor<i32>) -> tensor<2xi32> {
      // CHECK: "tf.Cast"(%arg0){{.*}}-> tensor<2xi32>
      %y = "tf.CastLike"(%x, %like) : (tensor<2xf32>, tensor<i32>) -> tensor<2xi32>
      return %y : tensor<2xi32>
    }"""
    assert op_names(check(text, *BOTH)) == ["tf.Cast"]
