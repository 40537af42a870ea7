"""Whatever a shipped profile claims, the device's own software runs, and with the right values."""

from functools import partial

import numpy as np
import pytest

from support.device_cases import DEVICE_CASES, graphs
from support.devices import delegate_warnings, needs_gpu, on_gpu, on_micro, with_vela
from support.tfl_cases import ELEMENTS, Graph
from tensorkiln.analysis import running_ops
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.ir import Quantized

GPU, ETHOS_U, MICRO, NNAPI = find_targets(["gpu", "ethos-u", "micro", "nnapi"])
# They need a whole model around them, as in test_state.py and test_models.py.
STATEFUL = {
    *("WHILE", "IF", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
}


def claimed(target, code, *elements):
    cls = tfl.BUILTINS[code]
    kinds = [ELEMENTS[name] for name in elements if cls.kernel.accepts(ELEMENTS[name])]
    found = [g for kind in kinds for g in graphs(cls, kind) if target.supports(g.op)]
    assert found, f"no case shows that {target.name} runs {code}"
    return found


def assert_runs(device, g, expected=None, tolerance=1e-4):
    outputs = device(export_tflite(g.module).to_bytes(), list(g.inputs.values()))
    assert outputs is not None, f"{g.op} with {g.op.inputs} stays on the CPU"
    for result, actual, right in zip(g.function.returned, outputs, expected or g.expected()):
        is_stored = isinstance(result.element, Quantized)
        allowed = 2 ** (result.element.storage.bits - 7) if is_stored else tolerance
        actual, right = actual.astype(float).ravel(), right.astype(float).ravel()
        np.testing.assert_allclose(actual, right, tolerance, allowed, err_msg=str(g.op.inputs))


@needs_gpu
def test_integer_arithmetic_that_the_gpu_gets_wrong_is_rewritten():
    g = Graph(ELEMENTS["i32"])
    expected = g.finish(tfl.Sub(g(3, 5), g(5))).expected()
    fit(g.module, GPU)
    assert_runs_on_gpu(g, expected)


def assert_runs_on_gpu(g, expected=None):
    """In float32 and in the default float16, where a few roundings of 2⁻¹¹ add up."""
    assert_runs(partial(on_gpu, float32=True), g, expected)
    assert_runs(on_gpu, g, expected, tolerance=0.03)
    assert delegate_warnings(export_tflite(g.module).to_bytes()) == [], g.op.inputs


@needs_gpu
@pytest.mark.parametrize("code", [code for code in GPU.ops if code in tfl.BUILTINS])
def test_the_gpu_runs_what_it_claims(code):
    elements = ["qi8"] if code == "DEQUANTIZE" else ["f32", "i32", "bool"]
    for g in claimed(GPU, code, *elements):
        assert_runs_on_gpu(g)


# The newest version that each of the older delegate's parsers admits.
GPU_VERSIONS = {
    1: "CUMSUM GATHER PRELU RESHAPE SELECT SELECT_V2",
    2: "ABS ADD AVERAGE_POOL_2D CONCATENATION COS DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU "
    "GREATER GREATER_EQUAL LEAKY_RELU LESS LESS_EQUAL LOG LOGISTIC MAXIMUM MAX_POOL_2D MINIMUM "
    "MIRROR_PAD NEG NOT_EQUAL PAD POW QUANTIZE RELU RELU6 RSQRT SIGN SIN SLICE SOFTMAX "
    "SPACE_TO_DEPTH SQRT SQUARE SQUARED_DIFFERENCE SUB TANH",
    3: "DEQUANTIZE MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV",
    4: "STRIDED_SLICE TRANSPOSE",
    6: "CONV_2D DEPTHWISE_CONV_2D",
    9: "FULLY_CONNECTED",
}


@pytest.mark.parametrize(("newest", "codes"), GPU_VERSIONS.items(), ids=map(str, GPU_VERSIONS))
def test_the_gpu_claims_no_version_that_the_delegate_refuses(newest, codes):
    too_new = {
        (code, g.op.version())
        for code in codes.split()
        for g in claimed(GPU, code, "f32", "qi8", "qui8", "qi16")
        if g.op.version() > newest
    }
    assert not too_new


@pytest.mark.parametrize("code", sorted(ETHOS_U.ops.keys() - STATEFUL))
def test_vela_takes_what_ethos_u_claims(code):
    for g in claimed(ETHOS_U, code, "qi8", "qi16"):
        assert with_vela(export_tflite(g.module).to_bytes()).cpu_ops == 0, g.op.inputs


@pytest.mark.parametrize("code", sorted(MICRO.ops.keys() - STATEFUL))
def test_micro_runs_what_it_claims(code):
    pytest.importorskip("tflite_micro")
    elements = ["bool"] if code.startswith("LOGICAL") else ["f32", "qi8", "qi16"]
    for g in claimed(MICRO, code, *elements):
        assert_runs(on_micro, g)


# The newest version of each op that the NNAPI delegate's `Validate` admits, where that is not 2.
NNAPI_VERSIONS = {
    1: "ABS CAST COS DIV ELU EMBEDDING_LOOKUP EXP EXPAND_DIMS FLOOR L2_POOL_2D LEAKY_RELU LOG "
    "LOCAL_RESPONSE_NORMALIZATION LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX POW PRELU "
    "REDUCE_PROD RESHAPE RNN SIN SQRT SQUEEZE SUM SVDF TILE UNIDIRECTIONAL_SEQUENCE_RNN",
    3: "DEPTHWISE_CONV_2D LSTM MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT SUB",
    4: "TRANSPOSE_CONV",
    5: "CONV_2D FULLY_CONNECTED",
}


@pytest.mark.parametrize("code", NNAPI.ops)
def test_nnapi_claims_no_version_that_its_delegate_refuses(code):
    newest = next((n for n, codes in NNAPI_VERSIONS.items() if code in codes.split()), 2)
    for g in claimed(NNAPI, code, "f32", "qi8", "qui8", "qi16", "i32", "bool"):
        assert g.op.version() <= newest, g.op.inputs


def rewritten(target):
    """Each float case that `fit` changes, with the values that it had."""
    for cls in sorted(set(tfl.BUILTINS.values()) & DEVICE_CASES.keys(), key=lambda x: x.name):
        for g in graphs(cls, ELEMENTS["f32"]) if cls.kernel.accepts(ELEMENTS["f32"]) else ():
            if not (target.supports(g.op) or g.op.is_random or g.op.states):
                expected = g.expected()
                fit(g.module, target)
                if g.op.block is None and running_ops(g.module):
                    inner = (x for x in running_ops(g.module) if not isinstance(x, tfl.Reshape))
                    assert all(map(target.supports, inner)), g.op.inputs
                    yield g, expected


@pytest.mark.parametrize(
    "target", [ETHOS_U._replace(floats_as="int8"), NNAPI], ids=["ethos-u", "nnapi"]
)
def test_rewritten_ops_are_supported_and_keep_their_values(target):
    found = list(rewritten(target))
    assert len(found) > 30
    for g, expected in found:
        for actual, right in zip(g.actual(), expected):
            np.testing.assert_allclose(actual, right, 1e-4, 1e-4, err_msg=str(g.op), strict=True)


@pytest.mark.parametrize(
    ("target", "check"),
    [
        pytest.param(GPU, assert_runs_on_gpu, marks=needs_gpu),
        (MICRO, partial(assert_runs, on_micro)),
    ],
    ids=["gpu", "micro"],
)
def test_rewritten_ops_run_on_the_device(target, check):
    if target is MICRO:
        pytest.importorskip("tflite_micro")
    found = list(rewritten(target))
    assert len(found) > 10
    for g, expected in found:
        check(g, expected)
