import pytest

from support.mlir import assert_same_values, check, run_passes
from tensorkiln import pipeline
from tensorkiln.dialects.func import Call
from tensorkiln.ir import F32

pipeline.load_all_passes()

T, Q = "tensor<50xf32>", "tensor<50x!quant.uniform<i8:f32, 0.1>>"
ANNOTATE, RAISE = "tfl-target-annotation=device-specs=GPU", "tfl-raise-target-subgraphs"
ALTERNATIVES = "tfl-get-alternative-subgraph=device-specs=GPU"

# Upstream's GPU has no floor. The two branches are interleaved.
BRANCHES = f"""
func.func @main(%x: {T}) -> {T} {{
  %c = arith.constant dense<2.0> : {T}
  %0 = tfl.mul %x, %c {{fused_activation_function = "NONE"}} : {T} loc("scale")
  %1 = "tfl.floor"(%x) : ({T}) -> {T}
  %2 = "tfl.tanh"(%0) : ({T}) -> {T}
  %3 = "tfl.floor"(%2) : ({T}) -> {T}
  %4 = tfl.add %1, %3 {{fused_activation_function = "NONE"}} : {T}
  return %4 : {T}
}}"""


def callees(module):
    return [op.callee for op in module.walk() if isinstance(op, Call)]


def test_ops_get_the_first_device_that_runs_them_and_its_cost():
    expected = """
    // CHECK: tfl.mul {{.*}} tac.cost = 1.000000e+01 : f32, tac.device = "GPU"
    // CHECK: tfl.floor{{.*}}tac.cost = 1.000000e+06 : f32, tac.device = "CPU"
    """
    check(BRANCHES + expected, ANNOTATE, "tfl-get-op-cost")


def test_per_device_costs_mark_an_unsupported_device():
    module = run_passes(BRANCHES, "tfl-attach-device-costs=device-specs=GPU")
    costs = [op.attributes["per_device_costs"] for op in module.walk() if op.name[:3] == "tfl"]
    assert costs[:2] == [{"GPU": 10, "CPU": 50}, {"GPU": -1, "CPU": 1e6}]


@pytest.mark.parametrize(
    ("options", "annotated"),
    [
        ("skip-ops=^sca", 4),
        ("skip-functions=ma", 0),
        ("skip-functions=. include-functions=main", 5),
    ],
)
def test_the_filter_keeps_ops_from_annotation(options, annotated):
    module = run_passes(BRANCHES, f"tfl-tac-filter={options}", ANNOTATE)
    assert sum("tac.device" in op.attributes for op in module.walk()) == annotated


def test_ops_are_reordered_into_as_few_clusters_as_they_allow():
    module = assert_same_values(BRANCHES, ANNOTATE, RAISE)
    assert callees(module) == ["func_0_GPU_FLOAT", "func_1_CPU_FLOAT", "func_2_GPU_FLOAT"]
    module = assert_same_values(BRANCHES, ANNOTATE, f"{RAISE}=skip-raise-cpu-ops")
    assert callees(module) == ["func_0_GPU_FLOAT", "func_1_GPU_FLOAT"]


@pytest.mark.parametrize(("option", "copied"), [("false", False), ("true", True)])
def test_float_constants_are_folded_in_only_on_request(option, copied):
    fold = f"tfl-fold-constants-to-subgraph=fold-all-constants={option}"
    first = assert_same_values(BRANCHES, ANNOTATE, RAISE, fold).symbols()["func_0_GPU_FLOAT"]
    assert any(op.constant is not None for op in first.walk()) == copied


def test_the_whole_pipeline_moves_a_small_op_back_and_keeps_the_values():
    picked = ANNOTATE, RAISE, ALTERNATIVES, "tfl-compute-cost", "tfl-pick-subgraphs"
    module = run_passes(BRANCHES, *picked)
    assert "func_1_GPU_FLOAT" not in module.symbols()
    # The add costs 50 on the CPU, and 10 on the GPU after two transfers of 1,010.
    assert callees(module) == ["func_0_GPU_FLOAT", "func_1_CPU_FLOAT", "func_2_CPU_FLOAT"]
    assert list(assert_same_values(BRANCHES, *picked, "inline").symbols()) == ["main"]


def test_a_quantized_function_gets_float_twins_of_the_same_type():
    text = f"""
    func.func @main(%x: {Q}) -> {Q} {{
      %0 = tfl.add %x, %x {{fused_activation_function = "NONE"}} : {Q}
      return %0 : {Q}
    }}"""
    _, original, *twins = run_passes(text, ANNOTATE, RAISE, ALTERNATIVES).symbols().values()
    assert [twin.sym_name for twin in twins] == ["func_0_GPU_FLOAT", "func_0_CPU_FLOAT"]
    for twin in twins:
        dequantize, add, quantize, _ = twin.body.block
        assert (dequantize.name, quantize.name) == ("tfl.dequantize", "tfl.quantize")
        assert (twin.type, add.result.element) == (original.type, F32)
