import numpy as np
import pytest

from support.mlir import assert_same_values, assert_unchanged, check, op_names, run_passes
from support.quantization import decibels, float_ops, model, normal_samples, quantized
from support.rules import as_text, fires, stays, t, w
from support.tfl_cases import Graph
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir import F32, I8, I16
from tensorkiln.rewrite import apply_rules
from tensorkiln.text import parse
from tensorkiln.transforms import equivalents

STEPS = "tfl-prepare-quantize", "tfl-quantize", "tfl-post-quantize"
DENSE = """
func.func @main(%x: tensor<1x2xf32>) -> tensor<2xf32> {
  %w = arith.constant dense<[[0.25, -1.984375], [0.9921875, 0.0]]> : tensor<2x2xf32>
  %b = arith.constant dense<[1.0, -1.0]> : tensor<2xf32>
  %s = arith.constant dense<2> : tensor<1xi32>
  %0 = "quantfork.stats"(%x) {layerStats = dense<[-4.0, 3.96875]> : tensor<2xf32>} : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %1 = "tfl.fully_connected"(%0, %w, %b) : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<1x2xf32> loc("dense")
  %2 = "quantfork.stats"(%1) {layerStats = dense<[-8.0, 7.9375]> : tensor<2xf32>} : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %3 = "tfl.reshape"(%2, %s) : (tensor<1x2xf32>, tensor<1xi32>) -> tensor<2xf32>
  %4 = "tfl.logistic"(%3) : (tensor<2xf32>) -> tensor<2xf32>
  return %4 : tensor<2xf32>
}
"""  # noqa: E501


def test_prepare_turns_statistics_into_pairs():
    checks = """
    // CHECK-NOT: quantfork.stats
    // CHECK: "tfl.quantize"(%arg0) {{.*}}!quant.uniform<i8:f32, 3.125000e-02>{{.*}}volatile
    // CHECK: !quant.uniform<i8<-127:127>:f32:0, {1.562500e-02,7.812500e-03}>
    // CHECK: !quant.uniform<i32:f32:0, {4.8828125E-4,2.44140625E-4}>
    // CHECK: "tfl.fully_connected"{{.*}} -> tensor<1x2xf32>
    // CHECK-NEXT: !quant.uniform<i8:f32, 6.250000e-02>
    // CHECK: "tfl.reshape"
    // CHECK-NEXT: !quant.uniform<i8:f32, 6.250000e-02>
    // CHECK: "tfl.logistic"
    // CHECK-NEXT: !quant.uniform<i8:f32, 3.906250e-03:-128>
    """
    check(DENSE + checks, STEPS[0])
    assert_same_values(DENSE, STEPS[0], atol=0.03)


def test_the_three_passes_leave_only_integers():
    checks = """
    // CHECK: @main(%arg0: tensor<1x2x!quant.uniform<i8:f32, 3.125000e-02>>)
    // CHECK-DAG: dense<{{.}}[16, -127], [127, 0]]>
    // CHECK-DAG: dense<[2048, -4096]>
    // CHECK-NOT: quantize"
    // CHECK: return {{.*}} tensor<2x!quant.uniform<i8:f32, 3.906250e-03:-128>>
    """
    assert not float_ops(check(DENSE + checks, *STEPS))
    assert_same_values(DENSE, *STEPS[:2], "tfl-post-quantize=emit-quant-adaptor-ops", atol=0.03)


@pytest.mark.parametrize(
    "option, expected",
    [
        ("activation-number-of-bits=16", "!quant.uniform<i64:f32:0"),
        ("disable-per-channel", "!quant.uniform<i8<-127:127>:f32, 1.562500e-02>"),
    ],
)
def test_options(option, expected):
    check(f"{DENSE}// CHECK: {expected}", f"{STEPS[0]}={option}", *STEPS[1:])


@pytest.mark.parametrize("blocked", ["locs-blocklist=dense", "ops-blocklist=tfl.fully_connected"])
def test_a_blocked_op_stays_in_float(blocked):
    module = run_passes(DENSE, STEPS[0], f"tfl-quantize={blocked}", STEPS[2])
    assert float_ops(module) == ["tfl.fully_connected"]


def test_without_ranges_nothing_changes_unless_some_are_assumed():
    text = as_text("2x4", lambda x: t.Add(x, t.Abs(x)))
    assert_unchanged(text, *STEPS)
    assert not float_ops(run_passes(text, "tfl-default-quant=default-max=6", *STEPS))


def test_statistics_must_be_a_range():
    with pytest.raises(ModelError, match=r"layerStats must be \[min, max\]"):
        run_passes(DENSE.replace("[-4.0, 3.96875]", "[4.0, 3.0]"), STEPS[0])


def test_dynamic_range_skips_small_weights():
    text = as_text("2x8", lambda x: t.FullyConnected(x, w(4, 8)))
    assert_unchanged(text, flag := "tfl-prepare-quantize-dynamic-range")
    check(f"{text}// CHECK: pseudo_qconst", f"{flag}=min-elements-for-weights=32")


@pytest.mark.parametrize(
    "case",
    [
        fires("square_by_mul", "2x3", lambda x: t.Add(t.Square(x), t.Pow(x, 2.0)), "mul mul add"),
        stays("square_by_mul", "2x3", lambda x: t.Pow(x, 3.0)),
        fires("negate_by_mul", "2x3", lambda x: t.Neg(x), "mul"),
        stays("negate_by_mul", "2x3xi32", lambda x: t.Neg(x)),
        fires("divide_by_mul", "2x3", lambda x: t.Div(x, w(3)), "mul"),
        stays("divide_by_mul", "2x3", lambda x: t.Div(x, 0.0)),
        fires("sum_by_adds", "3 3 3", lambda *xs: tfl.AddN(list(xs)).result, "add add"),
        stays("sum_by_adds", "3xi32 3xi32", lambda *xs: tfl.AddN(list(xs)).result),
        fires("lookup_by_gather", "2xi32", lambda ids: t.EmbeddingLookup(ids, w(5, 2)), "gather"),
        stays("lookup_by_gather", "2xi32 5x2xi32", lambda *xs: t.EmbeddingLookup(*xs)),
        fires("pool_by_mean", "1x3x4x2", lambda x: t.AveragePool2D(x, 3, 4), "mean"),
        stays("pool_by_mean", "1x3x4x2", lambda x: t.AveragePool2D(x, 3, 2, 3, 2)),
        stays("pool_by_mean", "1x3x4x2", lambda x: t.AveragePool2D(x, 3, 3, 3, 3)),
    ],
    ids=lambda case: case.rule,
)
def test_equivalents(case):
    def rewrite(module):
        apply_rules(module, [getattr(equivalents, case.rule)])

    text = as_text(case.types, case.graph)
    if case.left is None:
        assert_unchanged(text, rewrite)
    else:
        assert op_names(assert_same_values(text, rewrite)) == [
            f"tfl.{x}" for x in case.left.split()
        ]


RECURRENCE = """
func.func @main(%x: tensor<5x8xf32>) -> tensor<8xf32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %one = arith.constant dense<1> : tensor<i32>
  %five = arith.constant dense<5> : tensor<i32>
  %start = arith.constant dense<0.0> : tensor<8xf32>
  %decay = arith.constant dense<-0.75> : tensor<f32>
  %0:2 = "tfl.while"(%zero, %start) ({
  ^bb0(%i: tensor<i32>, %h: tensor<8xf32>):
    %more = "tfl.less"(%i, %five) : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "tfl.yield"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i32>, %h: tensor<8xf32>):
    %row = "tfl.gather"(%x, %i) : (tensor<5x8xf32>, tensor<i32>) -> tensor<8xf32>
    %kept = "tfl.mul"(%h, %decay) : (tensor<8xf32>, tensor<f32>) -> tensor<8xf32>
    %sum = "tfl.add"(%kept, %row) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
    %next = "tfl.STEP"(%sum) : (tensor<8xf32>) -> tensor<8xf32>
    %j = "tfl.add"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "tfl.yield"(%j, %next) : (tensor<i32>, tensor<8xf32>) -> ()
  }) : (tensor<i32>, tensor<8xf32>) -> (tensor<i32>, tensor<8xf32>)
  return %0#1 : tensor<8xf32>
}
"""


@pytest.mark.parametrize("precision, floor", [("int8", 30), ("int16x8", 60)])
@pytest.mark.parametrize("step, left", [("tanh", []), ("relu", []), ("sin", ["tfl.sin"])])
def test_a_loop_carries_integers(step, left, precision, floor):
    module = parse(RECURRENCE.replace("STEP", step))
    samples = normal_samples(module, 64)
    result = quantized(module, samples, precision).module
    assert float_ops(result) == left
    assert decibels(module, result, samples) > floor


def test_a_branch_that_no_sample_takes_stays_in_float():
    module = parse("""
    func.func @main(%x: tensor<8xf32>, %c: tensor<i1>) -> tensor<8xf32> {
      %0 = "tfl.if"(%c) ({
        %1 = "tfl.tanh"(%x) : (tensor<8xf32>) -> tensor<8xf32>
        "tfl.yield"(%1) : (tensor<8xf32>) -> ()
      }, {
        %2 = "tfl.abs"(%x) : (tensor<8xf32>) -> tensor<8xf32>
        "tfl.yield"(%2) : (tensor<8xf32>) -> ()
      }) : (tensor<i1>) -> tensor<8xf32>
      return %0 : tensor<8xf32>
    }""")
    samples = [{"input_0": w(8), "input_1": np.array(taken)} for taken in (True, False)]
    result = quantized(module, samples[:1])
    assert [op.name for op, _ in result.left_in_float] == ["tfl.abs"]
    assert decibels(module, result.module, samples) > 35


@pytest.mark.parametrize("has_input_gate", [True, False])
def test_the_fused_lstm(has_input_gate):
    def gates(*shape):
        every = [np.roll(w(*shape), gate) / 2 for gate in range(4)]
        return every if has_input_gate else [None, *every[1:]]

    def graph(x):
        states = Graph(F32).state(1, 12), Graph(F32).state(1, 12)
        weights = *gates(12, 6), *gates(12, 12), None, None, None, *gates(12), None, None
        return t.UnidirectionalSequenceLSTM(x, *weights, *states)

    module = model("1x9x6", graph)
    samples = normal_samples(module)
    result = quantized(module, samples).module
    (lstm,) = (op for op in result.walk() if isinstance(op, tfl.Recurrent))
    assert (tfl.stored(lstm.input), tfl.stored(lstm.cell_state)) == (I8, I16)
    assert decibels(module, result, samples) > 30
