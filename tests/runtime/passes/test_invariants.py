import numpy as np
import pytest

from support.executor import assert_runs_after
from support.mlir import assert_same_values, assert_unchanged, check, optimized
from tensorkiln.errors import ModelError

OUTLINE, SINK = "tf-region-control-flow-to-functional", "tfrt-sink-in-invariant-ops"
HOIST = "tfrt-lower-tf-savedmodel=hoist-invariant-ops"
DEDUPLICATE = "tfrt-deduplicate-functions-invoked-by-batch-function"

LOOP = """
// CHECK: "tf.While"{{.*}} <{body = @main_body, cond = @main_cond}>
// CHECK: func.func private @main_cond(
// CHECK: dense<3>
// CHECK: func.func private @main_body(
// CHECK-NOT: dense<0>
// CHECK: dense<2.0
// CHECK-NOT: dense<0>
// CHECK: return %{{.*}}, %{{.*}}, %arg2, %arg3, %arg4
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %one = arith.constant dense<1> : tensor<i32>
  %three = arith.constant dense<3> : tensor<i32>
  %two = arith.constant dense<2.0> : tensor<2xf32>
  %r:2 = "tf.WhileRegion"(%zero, %x) ({
  ^bb0(%i: tensor<i32>, %y: tensor<2xf32>):
    %go = "tf.Less"(%i, %three) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tf.Yield"(%go) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i32>, %y: tensor<2xf32>):
    %j = "tf.AddV2"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    %z = "tf.Mul"(%y, %two) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    "tf.Yield"(%j, %z) : (tensor<i32>, tensor<2xf32>) -> ()
  }) : (tensor<i32>, tensor<2xf32>) -> (tensor<i32>, tensor<2xf32>)
  return %r#1 : tensor<2xf32>
}"""


def test_a_loop_is_outlined_and_only_what_it_leaves_unchanged_sinks():
    check(LOOP, OUTLINE, SINK)
    assert_same_values(LOOP, OUTLINE, SINK)


@pytest.mark.parametrize("lowering", ["tf-to-tfrt", "tf-to-mlrt"])
def test_a_loop_runs_after_all_of_them(lowering):
    assert_runs_after(LOOP, OUTLINE, SINK, HOIST, lowering)


def test_nothing_sinks_into_a_function_with_two_callers():
    assert_unchanged(
        """
        func.func private @f(%a: tensor<f32>) -> tensor<f32> { return %a : tensor<f32> }
        func.func @main(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
          %c = arith.constant dense<2.0> : tensor<f32>
          %0 = call @f(%c) : (tensor<f32>) -> tensor<f32>
          %1 = call @f(%x) : (tensor<f32>) -> tensor<f32>
          return %0, %1 : tensor<f32>, tensor<f32>
        }""",
        SINK,
    )


VARIABLES = """
!v = tensor<!tf_type.resource<tensor<f32>>>
"tf_saved_model.global_tensor"() {sym_name = "fixed", is_mutable, type = tensor<f32>,
    value = dense<3.0> : tensor<f32>} : () -> ()
"tf_saved_model.global_tensor"() {sym_name = "sum", is_mutable, type = tensor<f32>,
    value = dense<1.0> : tensor<f32>} : () -> ()
// CHECK-LABEL: func.func @main(%arg0: tensor<f32>)
// CHECK-NEXT: "tf._TfrtGetResource"() <{indices = [0, 1]}>
// CHECK-NEXT: "tf.ReadVariableOp"
// CHECK-NEXT: "tf.Mul"
// CHECK-LABEL: func.func @_tfrt_resource_init()
// CHECK: "tf.ReadVariableOp"
// CHECK-NEXT: "tf.Exp"
// CHECK-NEXT: "tf._TfrtSetResource"(%{{.*}}) <{index = 0 : i64}>
func.func @main(%x: tensor<f32>, %fixed: !v {tf_saved_model.bound_input = @fixed},
                %sum: !v {tf_saved_model.bound_input = @sum}) -> tensor<f32> {
  %0 = "tf.ReadVariableOp"(%fixed) : (!v) -> tensor<f32>
  %1 = "tf.Exp"(%0) : (tensor<f32>) -> tensor<f32>
  %2 = "tf.ReadVariableOp"(%sum) : (!v) -> tensor<f32>
  %3 = "tf.Mul"(%1, %2) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %3 : tensor<f32>
}
func.func @add(%x: tensor<f32>, %sum: !v {tf_saved_model.bound_input = @sum}) -> tensor<f32> {
  "tf.AssignAddVariableOp"(%sum, %x) : (!v, tensor<f32>) -> ()
  return %x : tensor<f32>
}"""


def test_only_reads_of_what_no_signature_writes_are_hoisted():
    check(VARIABLES, HOIST)
    assert_runs_after(VARIABLES, HOIST, "tf-to-tfrt")


def test_reads_of_hoisted_values_are_fused_on_request_or_later():
    apart = HOIST + " fuse-get-resource-ops=false"
    assert optimized(VARIABLES, apart).count("tf._TfrtGetResource") == 3
    assert optimized(VARIABLES, apart, "tf-to-mlrt", "tf-mlrt-fuse").count("get_resource") == 2
    assert_runs_after(VARIABLES, apart, "tf-to-mlrt", "tf-mlrt-fuse")


def test_hoisting_is_off_by_default():
    assert "_tfrt_resource_init" not in optimized(VARIABLES, "tfrt-lower-tf-savedmodel")


def test_what_would_fail_stays_in_a_branch_that_is_not_taken():
    text = """
    func.func @main(%test: tensor<1xi1>, %x: tensor<f32>) -> tensor<f32> {
      %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %index = arith.constant dense<7> : tensor<i32>
      %0 = "tfl.if"(%test) ({
        %1 = "tfl.gather"(%table, %index) {axis = 0 : i32}
            : (tensor<2xf32>, tensor<i32>) -> tensor<f32>
        "tfl.yield"(%1) : (tensor<f32>) -> ()
      }, {
        "tfl.yield"(%x) : (tensor<f32>) -> ()
      }) : (tensor<1xi1>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    inputs = [np.array([False]), np.array(5, np.float32)]
    assert_runs_after(text, OUTLINE, SINK, HOIST, "tf-to-tfrt", inputs=inputs)


def batches(second_op, second_name="shared"):
    def function(name, op):
        return f"""func.func private @{name}(%a: tensor<?xf32>) -> tensor<?xf32> {{
          %0 = "{op}"(%a) : (tensor<?xf32>) -> tensor<?xf32>
          return %0 : tensor<?xf32>
        }}"""

    def call(name, shared_name):
        return f""""tf.BatchFunction"(%x) {{f = @{name}, shared_name = "{shared_name}",
          max_batch_size = 4, batch_timeout_micros = 10, operandSegmentSizes = array<i32: 1, 0>}}
          : (tensor<?xf32>) -> tensor<?xf32>"""

    return f"""{function("f", "tf.Neg")} {function("g", second_op)}
    func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {{
      %0 = {call("f", "shared")}
      %1 = {call("g", second_name)}
      return %0, %1 : tensor<?xf32>, tensor<?xf32>
    }}"""


def test_batch_ops_of_one_name_come_to_share_a_function():
    assert "@g" not in optimized(batches("tf.Neg"), DEDUPLICATE)
    assert_same_values(batches("tf.Neg"), DEDUPLICATE)
    assert_unchanged(batches("tf.Abs", "other"), DEDUPLICATE)
    with pytest.raises(ModelError, match="shares the name 'shared'"):
        optimized(batches("tf.Abs"), DEDUPLICATE)


def test_functions_that_differ_only_in_a_setting_stay_apart():
    text = batches("tf.Neg").replace('"tf.Neg"(%a)', '"tf.LeakyRelu"(%a) {alpha = 0.5 : f32}')
    assert_unchanged(text.replace("0.5", "0.25", 1), DEDUPLICATE)


@pytest.mark.parametrize("lowering", ["tf-to-tfrt", "tf-to-mlrt"])
def test_a_batch_op_lowers_with_its_settings(lowering):
    lowered = assert_runs_after(batches("tf.Abs", "other"), lowering)
    ops = [op for op in lowered.walk() if op.name.endswith(".batch_function")]
    assert [op.attributes["max_batch_size"] for op in ops] == [4, 4]
