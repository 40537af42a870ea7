"""Kernel fusion, lifting and aggregation, against TensorFlow's own passes on the same text."""

import itertools

import pytest

from support.mlir import assert_same_values, run_passes
from support.serving import after_upstream_passes
from tensorkiln.dialects.func import CallLike, functions
from tensorkiln.quantize.lifting.outline import TRAIT

WINDOW = 'padding = "SAME", strides = [1, 1, 1, 1]'
GPU = 'device = "/job:localhost/replica:0/task:0/device:GPU:0"'

# The op, its attributes, and the shapes of its input (and result) and of its weights.
CONTRACTIONS = {
    "conv": ("Conv2D", WINDOW, "1x3x3x3", "2x2x3x3"),
    "matmul": ("MatMul", "transpose_b = true", "2x3", "3x3"),
    "depthwise": ("DepthwiseConv2dNative", WINDOW, "1x3x3x3", "2x2x3x1"),
    "conv3d": ("Conv3D", 'padding = "SAME", strides = [1, 1, 1, 1, 1]', "1x2x2x2x3", "1x1x1x3x3"),
    "batch_matmul": ("BatchMatMulV2", "adj_x = false", "2x2x3", "3x3"),
    "einsum": ("Einsum", 'equation = "abc,cd->abd"', "2x2x3", "3x3"),
}


def chain(kind, *steps, element="f32", extra="", returned=-1, layers=1, computed_weights=False):
    """`layers` times a contraction and `steps`. It returns its last value, and value `returned`."""
    op, attributes, shape, weights = CONTRACTIONS[kind]
    x, w, bias = (f"tensor<{sizes}x{element}>" for sizes in (shape, weights, "3"))
    lines = [f'%b = "tf.Const"() {{value = dense<[0.5, -1.0, 2.0]> : {bias}}} : () -> {bias}']
    lines += [f'%w = "tf.Const"() {{value = dense<0.25> : {w}}} : () -> {w}']
    values = ["%x"]
    for step in [op, *steps] * layers:
        other = "%v" if computed_weights else "%w"
        rest, stated, types = {
            op: (f", {other}", ", ".join(filter(None, [attributes, extra])), f", {w}"),
            "BiasAdd": (", %b", "", f", {bias}"),
        }.get(step, ("", "", ""))
        line = (
            f'%{len(values)} = "tf.{step}"({values[-1]}{rest}) {{{stated}}} : ({x}{types}) -> {x}'
        )
        lines.append(line)
        values.append(f"%{len(values)}")
    lines.append(f"func.return {values[-1]}, {values[returned]} : {x}, {x}")
    return f"func.func @main(%x: {x}, %v: {w}) -> ({x}, {x}) {{\n" + "\n".join(lines) + "\n}"


ENDINGS = [
    (*bias, *last) for bias in ((), ["BiasAdd"]) for last in ((), ["Relu"], ["Relu6"], ["Elu"])
]
FUSED = {
    **{
        f"{kind} {' '.join(steps)} {extra and 'on a GPU'}": chain(kind, *steps, extra=extra)
        for kind, steps, extra in itertools.product(("conv", "matmul"), ENDINGS, ("", GPU))
    },
    **{
        f"{kind} of {element}": chain(kind, "BiasAdd", "Relu", element=element)
        for kind, element in itertools.product(("conv", "matmul"), ("f16", "bf16", "f64"))
    },
    "depthwise": chain("depthwise", "BiasAdd"),
    "an activation without a kernel": chain("conv", "BiasAdd", "Tanh"),
    "the product is used twice": chain("conv", "BiasAdd", "Relu", returned=1),
    "the sum is used twice": chain("matmul", "BiasAdd", "Relu", returned=2),
    "data formats differ": chain("conv", "BiasAdd", extra='data_format = "NCHW"'),
    "a gradient": chain("matmul", "BiasAdd", extra="grad_a = true"),
    "two layers": chain("conv", "BiasAdd", "Relu", layers=2),
}
LIFTED = {
    **{
        f"{kind} {' '.join(steps)}": chain(kind, *steps)
        for kind, steps in itertools.product(CONTRACTIONS, ENDINGS)
    },
    "channels first": chain("conv", "Relu", extra='data_format = "NCHW"'),
    "computed weights": chain("conv", "BiasAdd", computed_weights=True),
    "three layers": chain("matmul", "BiasAdd", "Relu6", layers=3),
    "gather": """func.func @main(%i: tensor<2xi32>) -> tensor<2x3xf32> {
      %t = "tf.Const"() {value = dense<0.5> : tensor<1024x3xf32>} : () -> tensor<1024x3xf32>
      %a = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
      %0 = "tf.GatherV2"(%t, %i, %a) {batch_dims = 0 : i64}
          : (tensor<1024x3xf32>, tensor<2xi32>, tensor<i32>) -> tensor<2x3xf32>
      func.return %0 : tensor<2x3xf32>
    }""",
}
AGGREGATED = chain("matmul", "BiasAdd", "Relu6", layers=3, returned=0)
LIFT = "quant-lift-quantizable-spots-as-functions"
AGGREGATE = "quant-insert-custom-aggregation-ops"


def op_set(case):
    """Unlike us, TensorFlow has no depthwise layer for XLA, and only 2-D layers for TF."""
    return "TF" if case.startswith("depthwise") else "XLA"


JOBS = {
    **{("fuse", x): (text, "func.func(tf-fused-kernel-matcher)") for x, text in FUSED.items()},
    **{("lift", x): (text, f"{LIFT}{{target-opset={op_set(x)}}}") for x, text in LIFTED.items()},
    ("aggregate", ""): (AGGREGATED, f"{LIFT},func.func({AGGREGATE})"),
}


@pytest.fixture(scope="module")
def upstream():
    return dict(zip(JOBS, after_upstream_passes(list(JOBS.values()))))


def outline_of(module):
    """For each function, its ops with what these passes decide about them."""

    def described(op):
        if isinstance(op, CallLike):
            return op.target, len(op.inputs), op.attributes.get(TRAIT)
        names = "fused_ops", "epsilon", "num_args", "id", "calibration_method", "num_bins"
        return op.name, len(op.inputs), *map(op.attributes.get, names)

    return {
        function.sym_name: [described(op) for op in function.body.block if op.constant is None]
        for function in functions(module)
    }


@pytest.mark.parametrize("case", FUSED)
def test_fused_kernels(upstream, case):
    tolerance = 2e-2 if "f16" in case else 1e-5
    ours = assert_same_values(
        FUSED[case], "tf-fused-kernel-matcher", rtol=tolerance, atol=tolerance
    )
    assert outline_of(ours) == outline_of(run_passes(upstream["fuse", case]))


@pytest.mark.parametrize("case", LIFTED)
def test_lifting(upstream, case):
    ours = assert_same_values(LIFTED[case], f"{LIFT}=target-opset={op_set(case)}")
    assert outline_of(ours) == outline_of(run_passes(upstream["lift", case]))


def test_aggregators(upstream):
    ours = assert_same_values(AGGREGATED, LIFT, AGGREGATE)
    assert outline_of(ours) == outline_of(run_passes(upstream["aggregate", ""]))
