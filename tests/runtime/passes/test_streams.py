import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.executor import assert_runs_after
from support.mlir import assert_unchanged, check, op_names, optimized, run_passes
from tensorkiln.dialects.func import functions
from tensorkiln.errors import ModelError
from tensorkiln.runtime.executor import Executor
from tensorkiln.runtime.passes.calls import CallGraph
from tensorkiln.runtime.passes.costs import Costs

SPLIT, COPY = "tf-mlrt-parallelization", "tfrt-insert-fallback-tensor-copy"
TO_MLRT = "tf-to-mlrt", "tf-mlrt-fuse"
ALIASES = "!t = tensor<4xf32>\n!v = tensor<!tf_type.resource<tensor<4xf32>>>\n"

TWO_BRANCHES = f"""{ALIASES}
func.func @main(%x: !t, %y: !t) -> !t {{
  %0 = "tf.Exp"(%x) : (!t) -> !t
  %1 = "tf.Neg"(%0) : (!t) -> !t
  %2 = "tf.Abs"(%y) : (!t) -> !t
  %3 = "tf.AddV2"(%1, %2) : (!t, !t) -> !t
  return %3 : !t
}}"""


def test_costs():
    module = run_passes("""
    func.func @main(%a: tensor<?x8xf32>, %b: tensor<*xf32>, %i: tensor<3xi32>, %axis: tensor<i32>,
        %table: tensor<!tf_type.resource>, %keys: tensor<2x!tf_type.string>) {
      %0 = "tf.AddV2"(%a, %b) : (tensor<?x8xf32>, tensor<*xf32>) -> tensor<*xf32>
      %1 = "tf.Shape"(%a) : (tensor<?x8xf32>) -> tensor<2xi32>
      %2 = "tf.GatherV2"(%a, %i, %axis)
          : (tensor<?x8xf32>, tensor<3xi32>, tensor<i32>) -> tensor<3x8xf32>
      %3 = "tf.LookupTableFindV2"(%table, %keys, %axis)
          : (tensor<!tf_type.resource>, tensor<2x!tf_type.string>, tensor<i32>) -> tensor<2xi32>
      %4 = "tf.Neg"(%a) {_tfrt_cost = 500} : (tensor<?x8xf32>) -> tensor<?x8xf32>
      return
    }""")
    (main,) = functions(module)
    assert [*map(Costs(main, CallGraph(module)), main.body.block)] == [17, 1, 24, 256, 500, 1]


def test_the_cheaper_branch_becomes_a_stream():
    checks = """
    // CHECK: %[[ENDS:.*]]:2 = "tf_mlrt.allocate_futures"() <{num_futures = 1 : i64}>
    // CHECK-NEXT: %[[HANDLE:.*]] = "mlrt.async"(%arg1, %[[ENDS]]#0) <{callee = @main_stream_1}>
    // CHECK-NEXT: "tf.Exp"
    // CHECK-NEXT: "tf.Neg"
    // CHECK-NEXT: "tf_mlrt.tf_await"(%[[ENDS]]#1)
    // CHECK-NEXT: "tf.AddV2"
    // CHECK-NEXT: "mlrt.await_handle"(%[[HANDLE]])
    // CHECK: func.func private @main_stream_1(
    // CHECK-NEXT: "tf.Abs"
    // CHECK-NEXT: "tf_mlrt.tf_promise"
    """
    check(TWO_BRANCHES + checks, SPLIT)
    lowered = assert_runs_after(TWO_BRANCHES, SPLIT, *TO_MLRT)
    assert op_names(lowered)[-2:] == ["tf_mlrt.executeop", "tf_mlrt.promise_return"]


@pytest.mark.parametrize("option", ["tfrt-cost-threshold=6", "max-streams=1"])
def test_a_stream_that_is_not_worth_a_thread_is_merged(option):
    assert_unchanged(TWO_BRANCHES, f"{SPLIT}={option}")


def test_streams_that_exchange_data_can_be_merged_first():
    text = f"""{ALIASES}
    func.func @main(%x: !t) -> (!t, !t, !t) {{
      %a = "tf.Exp"(%x) {{_tfrt_cost = 5}} : (!t) -> !t
      %b = "tf.Neg"(%x) {{_tfrt_cost = 6}} : (!t) -> !t
      %c = "tf.Abs"(%x) {{_tfrt_cost = 7}} : (!t) -> !t
      %d = "tf.Sin"(%x) {{_tfrt_cost = 8}} : (!t) -> !t
      %e = "tf.Mul"(%a, %d) {{_tfrt_cost = 1}} : (!t, !t) -> !t
      return %b, %c, %e : !t, !t, !t
    }}"""

    def together(options):
        module = run_passes(text, f"{SPLIT}=tfrt-cost-threshold=10 {options}")
        return any({"tf.Exp", "tf.Sin"} <= set(op_names(each)) for each in functions(module))

    assert together("merge-inter-dependent-streams") and not together("")


def test_tfrt_ops_have_keys_and_costs_and_a_chain_for_their_effects():
    text = f"""{ALIASES}
    // CHECK: func.func @_tfrt_fallback_init
    // CHECK-COUNT-4: tfrt_fallback_async.createop
    // CHECK: func.func @main(%arg0: !tfrt.chain, %arg1: !tfrt_fallback.tf_tensor)
    // CHECK: executeop key(0) cost(1) device("/device:CPU:0") "tf.VarHandleOp"()
    // CHECK: %[[SET:.*]] = tfrt_fallback_async.executeop.seq(%arg0) key(1)
    // CHECK: %[[GOT:.*]]:2 = tfrt_fallback_async.executeop.seq(%[[SET]]) key(2)
    // CHECK: executeop key(3) cost(9) device("/device:CPU:0") "tf.AddV2"(%[[GOT]]#1, %arg1)
    // CHECK: tfrt.return %[[GOT]]#0
    func.func @main(%x: !t) -> !t {{
      %v = "tf.VarHandleOp"() {{shared_name = "v"}} : () -> !v
      "tf.AssignVariableOp"(%v, %x) : (!v, !t) -> ()
      %0 = "tf.ReadVariableOp"(%v) : (!v) -> !t
      %1 = "tf.AddV2"(%0, %x) : (!t, !t) -> !t
      return %1 : !t
    }}"""
    check(text, "tf-to-tfrt")
    assert_runs_after(text, "tf-to-tfrt")
    with pytest.raises(ModelError, match="lowered already"):
        run_passes(text, "tf-to-tfrt", "tf-to-mlrt")


def fan(uses):
    """Two chains, each of which uses the argument so many times."""
    lines = [f'%{side}0 = "tf.{op}"(%y) : (!t) -> !t' for side, op in zip("ab", ("Neg", "Abs"))]
    lines += [
        f'%{side}{n + 1} = "tf.AddV2"(%{side}{n}, %x) : (!t, !t) -> !t'
        for side in "ab"
        for n in range(uses)
    ]
    lines.append(f"return %a{uses}, %b{uses} : !t, !t")
    return ALIASES + "func.func @main(%x: !t, %y: !t) -> (!t, !t) {\n" + "\n".join(lines) + "}"


def test_each_busy_stream_but_one_gets_a_copy():
    for flags in [("tf-to-tfrt", COPY), (COPY, SPLIT, *TO_MLRT)]:
        lowered = assert_runs_after(fan(16), *flags)
        (copy,) = (op for op in lowered.walk() if op.name.endswith("copy_if_small"))
        assert len(copy.results) == 1
    assert "copy_if_small" not in optimized(fan(15), COPY)


STEPS = st.tuples(
    st.sampled_from(["AddV2", "Sub", "Maximum", "read", "write", "constant"]),
    st.integers(0, 99),
    st.integers(0, 99),
    st.integers(1, 20),
)


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=1, max_size=25), st.integers(1, 30), st.integers(0, 3))
def test_any_graph_keeps_its_values_and_the_order_of_its_effects(steps, threshold, limit):
    lines = [
        '%v = "tf.VarHandleOp"() {shared_name = "v"} : () -> !v',
        '"tf.AssignVariableOp"(%v, %x0) : (!v, !t) -> ()',
    ]
    values = ["%x0", "%x1"]
    for kind, a, b, cost in steps:
        a, b, new = values[a % len(values)], values[b % len(values)], f"%x{len(values)}"
        stated = f"{{_tfrt_cost = {cost}}}"
        made = {
            "write": f'"tf.AssignAddVariableOp"(%v, {a}) {stated} : (!v, !t) -> ()',
            "read": f'{new} = "tf.ReadVariableOp"(%v) {stated} : (!v) -> !t',
            "constant": f"{new} = arith.constant dense<{cost}.0> : !t",
        }
        lines.append(made.get(kind, f'{new} = "tf.{kind}"({a}, {b}) {stated} : (!t, !t) -> !t'))
        values += [new] * (kind != "write")
    types = ", ".join(["!t"] * len(values))
    lines.append(f"return {', '.join(values)} : {types}")
    text = f"{ALIASES}func.func @main(%x0: !t, %x1: !t) -> ({types}) {{" + "\n".join(lines) + "}"
    split = f"{SPLIT}=tfrt-cost-threshold={threshold} max-streams={limit}"
    lowered = assert_runs_after(text, split, *TO_MLRT)
    assert op_names(lowered).count("mlrt.async") < (limit or 99)


@pytest.mark.parametrize(("first", "second"), [(9, 0), (0, 9)])
def test_a_failure_in_any_stream_ends_the_call(first, second):
    text = """
    !t = tensor<2xf32>
    !i = tensor<2xi32>
    func.func @main(%x: !t, %i: !i, %j: !i) -> (!t, !t) {
      %0 = "tfl.gather"(%x, %i) {axis = 0 : i32} : (!t, !i) -> !t
      %1 = "tfl.gather"(%x, %j) {axis = 0 : i32} : (!t, !i) -> !t
      %2 = "tf.Mul"(%1, %0) {_tfrt_cost = 50} : (!t, !t) -> !t
      %3 = "tf.Sub"(%0, %1) {_tfrt_cost = 40} : (!t, !t) -> !t
      return %2, %3 : !t, !t
    }"""
    lowered = run_passes(text, SPLIT, *TO_MLRT)
    assert "mlrt.async" in op_names(lowered)
    run, x = Executor(lowered).entry("serving_default"), np.array([2, 3], np.float32)
    with pytest.raises(ModelError, match=r"tfl\.gather"):
        run(x, np.full(2, first, np.int32), np.full(2, second, np.int32))
    assert run(x, np.zeros(2, np.int32), np.ones(2, np.int32))[0].tolist() == [6, 6]
