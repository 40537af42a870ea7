import numpy as np
import pytest

from support.mlir import assert_same_values, assert_unchanged, check, op_names, run_passes
from tensorkiln.dialects import tf
from tensorkiln.errors import ModelError

SIMPLIFY = "tf-simplify-control-flow"


def loop(body, yielded, *, a="2x3", turns=3):
    """Carries a counter %i, and %a and %b, which both start as %x. The result is %a."""
    types = "tensor<i32>, tensor<*xf32>, tensor<*xf32>"
    return f"""
    func.func @main(%x: tensor<{a}xf32>) -> tensor<*xf32> {{
      %zero = arith.constant dense<0> : tensor<i32>
      %one = arith.constant dense<1> : tensor<i32>
      %turns = arith.constant dense<{turns}> : tensor<i32>
      %r:3 = "tf.WhileRegion"(%zero, %x, %x) ({{
      ^bb0(%i: tensor<i32>, %a: tensor<*xf32>, %b: tensor<*xf32>):
        %go = "tf.Less"(%i, %turns) : (tensor<i32>, tensor<i32>) -> tensor<i1>
        "tf.Yield"(%go) : (tensor<i1>) -> ()
      }}, {{
      ^bb0(%i: tensor<i32>, %a: tensor<*xf32>, %b: tensor<*xf32>):
        %next = "tf.AddV2"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
        {body}
        "tf.Yield"(%next, {yielded}) : ({types}) -> ()
      }}) : (tensor<i32>, tensor<{a}xf32>, tensor<{a}xf32>) -> ({types})
      return %r#1 : tensor<*xf32>
    }}"""


def binary(result, name, x, y):
    return f'{result} = "tf.{name}"({x}, {y}) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>\n'


def carried(module):
    (found,) = [op for op in module.walk() if isinstance(op, tf.WhileRegion)]
    return [str(result.type) for result in found.results[1:]]


SUM, SQUARE = binary("%sum", "AddV2", "%a", "%b"), binary("%square", "Mul", "%b", "%b")
DOUBLED = """%long = "tf.ConcatV2"(%a, %a, %zero)
    : (tensor<*xf32>, tensor<*xf32>, tensor<i32>) -> tensor<*xf32>\n"""


@pytest.mark.parametrize(
    ("body", "yielded", "left"),
    [
        pytest.param(SUM, "%sum, %b", 1, id="invariant"),
        pytest.param(SUM, "%sum, %sum", 1, id="twins"),
        pytest.param(binary("%sum", "AddV2", "%a", "%a") + SQUARE, "%sum, %square", 1, id="dead"),
        pytest.param(SUM + SQUARE, "%sum, %square", 2, id="needed by another"),
        pytest.param(SUM, "%b, %sum", 2, id="swapped"),
    ],
)
def test_only_what_changes_and_is_used_is_carried(body, yielded, left):
    module = assert_same_values(loop(body, yielded), SIMPLIFY)
    assert carried(module) == ["tensor<2x3xf32>"] * left


def test_loop_that_never_runs():
    assert op_names(assert_same_values(loop(SUM, "%sum, %b", turns=0), SIMPLIFY)) == []


def test_a_size_that_changes_is_dynamic_in_all_that_it_reaches():
    module = assert_same_values(loop(DOUBLED, "%long, %a"), "tf-shape-inference")
    assert carried(module) == ["tensor<?x3xf32>"] * 2


def test_a_rank_that_changes_is_unknown():
    body = '%up = "tf.ExpandDims"(%a, %zero) : (tensor<*xf32>, tensor<i32>) -> tensor<*xf32>'
    module = assert_same_values(loop(body, "%up, %b"), "tf-shape-inference")
    assert carried(module) == ["tensor<*xf32>", "tensor<2x3xf32>"]


def test_a_type_that_changes_is_refused():
    body = '%n = "tf.Cast"(%a) : (tensor<*xf32>) -> tensor<*xi32>'
    text = loop(body, "%n, %b").replace(
        "%b) : (tensor<i32>, tensor<*xf32>", "%b) : (tensor<i32>, tensor<*xi32>"
    )
    with pytest.raises(ModelError, match="on one path"):
        run_passes(text, "tf-shape-inference")


FUNCTIONAL = """
func.func private @negate(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
func.func private @halve(%x: tensor<2xf32>) -> tensor<2xf32> {
  %half = arith.constant dense<0.5> : tensor<f32>
  %y = "tf.Mul"(%x, %half) : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
func.func private @is_large(%x: tensor<2xf32>) -> tensor<i32> {
  %axis = arith.constant dense<0> : tensor<i32>
  %top = "tf.Max"(%x, %axis) : (tensor<2xf32>, tensor<i32>) -> tensor<f32>
  %whole = "tf.Cast"(%top) : (tensor<f32>) -> tensor<i32>
  return %whole : tensor<i32>
}
func.func @main(%x: tensor<2xf32>, %n: tensor<i32>) -> tensor<2xf32> {
  %a = "tf.While"(%x) {cond = @is_large, body = @halve} : (tensor<2xf32>) -> tensor<2xf32>
  %b = "tf.If"(%n, %a) {then_branch = @negate, else_branch = @halve}
    : (tensor<i32>, tensor<2xf32>) -> tensor<2xf32>
  %c = "tf.Case"(%n, %b) {branches = [@negate, @halve]}
    : (tensor<i32>, tensor<2xf32>) -> tensor<2xf32>
  %d = "tf.PartitionedCall"(%c) {f = @halve} : (tensor<2xf32>) -> tensor<2xf32>
  return %d : tensor<2xf32>
}
// CHECK: tf.WhileRegion
// CHECK: call @is_large
// CHECK: tf.ToBool
// CHECK: tf.IfRegion
// CHECK: tf.CaseRegion
"""


@pytest.mark.parametrize("n", [0, 1, 7])
def test_functions_become_regions(n):
    to_regions, inputs = "tf-functional-control-flow-to-regions", [np.float32([9, 3]), np.int32(n)]
    check(FUNCTIONAL, to_regions)
    module = assert_same_values(
        FUNCTIONAL, to_regions, "inline", SIMPLIFY, "tfl-legalize-tf", inputs=inputs
    )
    assert {name.partition(".")[0] for name in op_names(module)} == {"tfl"}


def branch(condition, returned="%r#0"):
    return f"""
    func.func @main(%x: tensor<2xf32>, %p: tensor<i1>) -> tensor<2xf32> {{
      {condition}
      %r:2 = "tf.IfRegion"({"%c" if condition else "%p"}) ({{
        %y = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
        "tf.Yield"(%y, %x) : (tensor<2xf32>, tensor<2xf32>) -> ()
      }}, {{
        %y = "tf.Exp"(%x) : (tensor<2xf32>) -> tensor<2xf32>
        "tf.Yield"(%y, %x) : (tensor<2xf32>, tensor<2xf32>) -> ()
      }}) : (tensor<i1>) -> (tensor<2xf32>, tensor<2xf32>)
      return {returned} : tensor<2xf32>
    }}"""


def test_constant_condition():
    text = branch("%c = arith.constant dense<false> : tensor<i1>")
    assert op_names(assert_same_values(text, SIMPLIFY)) == ["tf.Exp"]


def test_result_that_both_branches_share():
    assert op_names(assert_same_values(branch("", "%r#1"), SIMPLIFY)) == []


def test_computed_condition_stays():
    assert op_names(assert_same_values(branch(""), SIMPLIFY))[0] == "tf.IfRegion"


def test_writes_through_a_handle_from_outside_stay():
    handle = "tensor<!tf_type.resource<tensor<f32>>>"
    text = f"""
    func.func @main(%v: {handle}, %x: tensor<f32>) {{
      "tf.AssignVariableOp"(%v, %x) : ({handle}, tensor<f32>) -> ()
      return
    }}"""
    assert_unchanged(text, "tf-remove-unobserved")
