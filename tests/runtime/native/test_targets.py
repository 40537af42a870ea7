"""Every instruction set gives the same values, whichever this machine has."""

from functools import partial

import pytest

from support.native import (
    BY_NAME,
    INT8,
    assert_matches_numpy,
    constant,
    graph,
    guarded,
    layer,
    needs_emulated_arm,
    on_emulated_arm,
    processor_for,
    typed,
)
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I8, I64, Quantized, Tensor, const
from tensorkiln.runtime.native import llvm
from tensorkiln.runtime.native.lowering import lower
from tensorkiln.runtime.native.targets import best_target

BOTH = pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])


def every_kernel(element):
    def build(x):
        same, wide = tfl.Padding.SAME, element if element is F32 else Quantized(I8, 1.1)
        relu6 = tfl.Activation.RELU6
        thin = tfl.Slice(x, const([0] * 4), const([1, 9, 9, 3])).result
        ops = {
            "winograd": layer(tfl.Conv2D, x, (67, 3, 3, 34), padding=same),
            "direct": layer(tfl.Conv2D, thin, (21, 3, 3, 3), padding=same, stride_w=2),
            "grouped": layer(tfl.Conv2D, x, (10, 1, 2, 17), dilation_w_factor=2),
            "depthwise": layer(tfl.DepthwiseConv2D, x, (1, 3, 3, 34), padding=same),
            "dense": layer(tfl.FullyConnected, x, (19, 12 * 12 * 34)),
            "matmul": typed(tfl.BatchMatMul(x, x, adj_y=True), wide),
            "pointwise": layer(tfl.Conv2D, x, (100, 1, 1, 34), fused_activation_function=relu6),
            "tall": layer(tfl.DepthwiseConv2D, x, (1, 5, 2, 34), stride_h=2),
            "packed": typed(tfl.BatchMatMul(x, tfl.Neg(x).result, adj_x=True), wide),
            "sine": tfl.Sin(x),
            "pool": tfl.AveragePool2D(x, 3, 3, 2, 2, same),
            "sum": tfl.Add(x, tfl.ReverseV2(x, const([3])).result),
            "gelu": tfl.Gelu(x),
            "mean": tfl.Mean(x, const([1, 2])),
            "softmax": tfl.Softmax(x),
            "log_softmax": tfl.LogSoftmax(thin),
            "mask": (mask := tfl.Less(x, tfl.ReverseV2(x, const([2])).result)),
            "gather": tfl.Gather(x, tfl.Cast.to(mask.result, I64).result, 3, 3),
            "select": tfl.SelectV2(mask.result, x, constant((), element)),
        }
        return {name: op.result for name, op in ops.items()}

    return graph(build, Tensor((1, 12, 12, 34), element))


@BOTH
@pytest.mark.parametrize("name", ["avx512-vnni", "avx512", "avx2-vnni", "avx2", "plain"])
def test_the_same_code_with_a_portable_dot_product(name, element):
    assert_matches_numpy(every_kernel(element), partial(guarded, target=BY_NAME[name]))


@BOTH
def test_the_real_code_of_every_target_that_this_cpu_has(element):
    """The last is a CPU without extensions."""
    features = set(llvm.host().features.split(","))
    for target in BY_NAME.values():
        if features >= (wanted := {f"+{name}" for name in target.features}):
            processor = llvm.Processor(llvm.host().triple, "", ",".join(wanted))
            assert processor.target is target
            assert_matches_numpy(every_kernel(element), partial(guarded, processor=processor))


@BOTH
@needs_emulated_arm
@pytest.mark.parametrize("name", ["neon-dot", "neon"])
def test_arm_code_in_qemu(name, element, tmp_path):
    run = partial(on_emulated_arm, target=BY_NAME[name], folder=tmp_path)
    assert_matches_numpy(every_kernel(element), run)


@pytest.mark.parametrize(
    ("name", "element", "instruction", "register"),
    [
        ("avx512-vnni", INT8, "vpdpbusd", "zmm"),
        ("avx512", INT8, "vpmaddwd", "zmm"),
        ("avx512", F32, "vfmadd", "zmm"),
        ("avx2-vnni", INT8, "vpdpbusd", "ymm"),
        ("avx2", INT8, "vpmaddwd", "ymm"),
        ("neon-dot", INT8, "sdot", ".16b"),
        ("neon", INT8, "smlal", ".4h"),
        ("neon", F32, "fmla", ".4s"),
    ],
)
def test_the_real_target_gets_its_instructions(name, element, instruction, register):
    processor = processor_for(BY_NAME[name])
    assert processor.target is BY_NAME[name]
    module = llvm.binding.parse_assembly(lower([every_kernel(element)], processor.target)[0])
    lines = processor.machine().emit_assembly(module).splitlines()
    assert sum(instruction in line and register in line for line in lines) > 50


@pytest.mark.parametrize("name", ["avx512-vnni", "avx2-vnni"])
def test_winograd_tiles_get_the_dot_product_of_int16(name):
    processor = processor_for(BY_NAME[name])
    module = llvm.binding.parse_assembly(lower([every_kernel(INT8)], processor.target)[0])
    assert "vpdpwssd" in processor.machine().emit_assembly(module)


def test_a_target_needs_all_of_its_features():
    assert best_target({"avx2", "fma", "avx512f", "avx512vnni"}).name == "avx2"
    assert best_target({"avx2"}).name == "plain"
