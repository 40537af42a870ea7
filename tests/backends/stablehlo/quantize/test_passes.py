"""The passes of the StableHLO quantizer, on MLIR text."""

import numpy as np
import pytest

from support.mlir import (
    assert_same_values,
    assert_unchanged,
    filecheck,
    op_names,
    optimized,
    run_passes,
)
from support.xla import run_on_xla
from tensorkiln.dialects.func import Call, functions
from tensorkiln.dialects.quant import Stats
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import F32
from tensorkiln.text import print_module

LIFT = "stablehlo-lift-quantizable-spots-as-functions"
QUANTIZE = "stablehlo-quantize-composite-functions"
MERGE = "stablehlo-merge-fusion-with-dequantize"
LOWER = "stablehlo-legalize-quant-to-math"

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (2, 64)).astype("f4")
WEIGHTS = (RANDOM.standard_normal((64, 16)) * np.geomspace(0.01, 1, 16)).astype("f4")
BIAS = RANDOM.standard_normal(16).astype("f4")


def dense(array):
    shape = "x".join(map(str, array.shape))
    return f'stablehlo.constant dense<"0x{array.tobytes().hex()}"> : tensor<{shape}xf32>'


def layer(*steps, batch=2, measured=None, also_returned=""):
    """A product, then any of "bias", "rows", "relu", "relu6" and "relu5"."""
    t = f"tensor<{batch}x16xf32>"

    def spread(name, type, axes, like):
        if batch != "?":
            return f"%{name}s = stablehlo.broadcast_in_dim %{name}, dims = {axes} : ({type}) -> {t}"
        return f"""%{name}_shape = shape.shape_of {measured or like} : {t} -> tensor<2xindex>
        %{name}s = stablehlo.dynamic_broadcast_in_dim %{name}, %{name}_shape, dims = {axes}
          : ({type}, tensor<2xindex>) -> {t}"""

    lines = []
    for place, step in enumerate(steps):
        x, y = f"%y{place}", f"%y{place + 1}"
        if step == "bias":
            lines += [spread("b", "tensor<16xf32>", [1], x), f"{y} = stablehlo.add {x}, %bs : {t}"]
        elif step == "rows":
            lines += [f"%r = {dense(X[:, :16])}", f"{y} = stablehlo.add {x}, %r : {t}"]
        elif step == "relu":
            lines += [spread("z", "tensor<f32>", [], x), f"{y} = stablehlo.maximum {x}, %zs : {t}"]
        else:
            lines += [
                f"%top = stablehlo.constant dense<{step[-1]}.0> : tensor<f32>",
                f"{y} = stablehlo.clamp %z, {x}, %top : (tensor<f32>, {t}, tensor<f32>) -> {t}",
            ]
    body, more = "\n".join(lines), f", {t}" * bool(also_returned)
    return f"""
    func.func @main(%x: tensor<{batch}x64xf32>, %other: {t}) -> ({t}{more}) {{
      %w = {dense(WEIGHTS)}
      %b = {dense(BIAS)}
      %z = stablehlo.constant dense<0.0> : tensor<f32>
      %y0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (tensor<{batch}x64xf32>, tensor<64x16xf32>) -> {t}
      {body}
      return %y{len(steps)}{also_returned} : {t}{more}
    }}"""


def callees(module):
    return [each.sym_name for each in functions(module) if not each.is_public]


@pytest.mark.parametrize("batch", [2, "?"])
@pytest.mark.parametrize(
    ("steps", "name"),
    [
        (["bias"], "with_bias"),
        (["relu"], "with_relu"),
        (["relu6"], "with_relu6"),
        (["bias", "relu"], "with_bias_and_relu"),
        (["bias", "relu6"], "with_bias_and_relu6"),
    ],
)
def test_lifting(steps, name, batch):
    module = assert_same_values(layer(*steps, batch=batch), LIFT)
    assert callees(module) == [f"composite_dot_general_{name}{'_dynamic' * (batch == '?')}_fn_1"]
    assert op_names(module.symbols()["main"]) == ["func.call"]


@pytest.mark.parametrize(
    "text",
    [
        layer("rows"),
        layer("relu5"),
        layer("bias", also_returned=", %y0"),
        layer("bias", batch="?", measured="%other"),
    ],
    ids=["no bias", "another clamp", "another user", "another value's shape"],
)
def test_only_the_matmul_is_lifted(text):
    assert callees(assert_same_values(text, LIFT)) == ["composite_dot_general_fn_1"]


def with_ranges(low, high):
    def annotate(module):
        (call,) = (op for op in module.walk() if isinstance(op, Call))
        call.set_operands([Stats.of(call.inputs[0], -1, 1).result, *call.inputs[1:]])
        call.block.terminator.set_operands([Stats.of(call.result, low, high).result])

    return annotate


def answer(module):
    return Evaluator(module).call("main", [X, X[:, :16]])[0]


@pytest.mark.parametrize("batch", [2, "?"])
@pytest.mark.parametrize("bounds", [(0, 6), (-6, 9)], ids=["implied", "wider than relu6"])
def test_static_range(batch, bounds):
    text, steps = layer("bias", "relu6", batch=batch), [LIFT, with_ranges(*bounds), QUANTIZE]
    module, exact = run_passes(text, *steps), answer(run_passes(text))
    assert exact.min() == 0 and exact.max() == 6
    filecheck(
        print_module(module),
        """
        CHECK: stablehlo.uniform_quantize
        CHECK: call @quantized_dot_general_with_bias_and_relu6{{(_dynamic)?}}_fn
        CHECK: stablehlo.uniform_dequantize
        CHECK: func.func private @quantized
        CHECK: stablehlo.dot_general{{.*}}i8<-127:127>:f32:1, {{.*}}uniform<i32:f32:1,
        CHECK: stablehlo.add
        CHECK: stablehlo.uniform_quantize
        """,
    )
    assert ("stablehlo.clamp" in op_names(module)) == (bounds != (0, 6))
    np.testing.assert_allclose(answer(module), exact, atol=0.15)
    lowered = print_module(run_passes(text, *steps, "inline", LOWER))
    np.testing.assert_allclose(run_on_xla(lowered.encode(), X, X[:, :16])[0], answer(module), 1e-6)


def test_per_tensor_weights():
    flag = f"{QUANTIZE}=enable-per-channel-quantized-weight=false"
    text = optimized(layer("bias"), LIFT, with_ranges(-9, 9), flag)
    assert "i8<-127:127>:f32, " in text and ":f32:1" not in text


def test_without_ranges_it_stays_in_float():
    assert callees(run_passes(layer(), LIFT, QUANTIZE)) == ["composite_dot_general_fn_1"]


@pytest.mark.parametrize("method", ["weight_only_ptq { }", "no_quantization { }"])
def test_the_method_on_a_call_as_tensorflow_writes_it(method):
    types = "(tensor<2x64xf32>, tensor<64x16xf32>) -> tensor<2x16xf32>"
    text = f"""
    func.func @main(%x: tensor<2x64xf32>, %other: tensor<2x16xf32>) -> tensor<2x16xf32> {{
      %w = {dense(WEIGHTS)}
      %y = "tf.XlaCallModule"(%x, %w) {{module = "", _entry_function = @composite_dot_general_fn,
        _quantization_method = "{method}", _tfl_quant_trait = "fully_quantizable"}} : {types}
      return %y : tensor<2x16xf32>
    }}
    func.func private @composite_dot_general_fn(%x: tensor<2x64xf32>, %w: tensor<64x16xf32>)
        -> tensor<2x16xf32> attributes {{tf_quant.composite_function}} {{
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : {types}
      return %y : tensor<2x16xf32>
    }}"""
    module = run_passes(text, QUANTIZE)
    is_quantized = method.startswith("weight")
    assert callees(module) == [f"{'quantized' if is_quantized else 'composite'}_dot_general_fn"]
    assert "stablehlo.uniform_quantize" not in op_names(module)
    # Each channel is right to its own scale, which one scale for all would not be.
    assert (np.abs(answer(module) - X @ WEIGHTS) < 0.05 * np.abs(WEIGHTS).max(0)).all()


@pytest.mark.parametrize(
    ("activation", "last"),
    [([], "uniform_dequantize"), (["relu"], "maximum"), (["relu6"], "clamp")],
)
@pytest.mark.parametrize("batch", [2, "?"])
def test_merging_makes_the_activation_explicit(activation, last, batch):
    text = layer("bias", *activation, batch=batch)
    module = run_passes(text, LIFT, with_ranges(0, 1), QUANTIZE, MERGE)
    main, twin = functions(module)
    assert op_names(main) == ["stablehlo.uniform_quantize", "func.call"]
    assert (twin.returned[0].op.name, twin.returned[0].element) == (f"stablehlo.{last}", F32)
    np.testing.assert_allclose(answer(module), answer(run_passes(text)), atol=0.15)


def test_no_merge_while_the_integers_are_read():
    def return_integers_too(module):
        returned = module.symbols()["main"].body.block.terminator
        returned.set_operands([*returned.inputs, returned.inputs[0].op.x])

    steps = LIFT, with_ranges(0, 6), QUANTIZE, return_integers_too
    assert_unchanged(optimized(layer("bias", "relu"), *steps), MERGE)
