"""`generate MODEL.tflite`: the sources that put a model on a microcontroller."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tensorkiln.api.source import Source
from tensorkiln.backends.tflite.devices.arena_size import (
    ALLOCATOR_BYTES,
    VARIABLE_BYTES,
    arena_size,
    entry_function,
    resource_variables,
)
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.backends.tflite.devices.target import code_of
from tensorkiln.codegen import cpp
from tensorkiln.codegen.micro import c_type, generate_model
from tensorkiln.codegen.runner import Expected, SelfTest, generate_runner
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Signature, signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import Array, Module, Value
from tensorkiln.quantize.feed import Feed
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.runtime.values import to_stored
from tensorkiln.verify.probes import guesses

WAY_OUT = "convert it with --target micro first"

# What the self-test allows for kernels that round otherwise: a share of the output's range, and
# for a quantized output some multiples of its scale on top.
FLOAT_TOLERANCE, QUANTIZED_TOLERANCE, ROUNDING_STEPS = 1e-3, 0.05, 2


def micro_sources(
    path: Path, name: str | None, sample: Path | None = None
) -> tuple[dict[str, str], list[str]]:
    """Returns the files by name, and warnings. The array holds the model as it is."""
    source = Source(path)
    if source.file is None:
        raise ModelError(f"{path}: this is a {source.kind} model, not a .tflite; {WAY_OUT}")
    module, content = source.module, path.read_bytes()
    scope = cpp.identifier(name or path.stem, {"tflite"})
    with source.named_in_errors():
        _fix_dynamic_dimensions(module)
        signature = _entry_signature(module)
        ops = [op for op in module.walk() if isinstance(op, tfl.TflOp)]
        warnings = _check_ops(ops)
        arena, variables = arena_size(module, content), len(resource_variables(module))
        files = generate_model(scope, content, signature, {*map(code_of, ops)}, arena, variables)
        try:
            test = _self_test(path, module, signature, sample)
        except ModelError as error:
            if sample:
                raise
            test = None
            warnings.append(f"{scope}::Runner has no SelfTest: {error}")
    least_arena = ALLOCATOR_BYTES + VARIABLE_BYTES * variables
    return files | generate_runner(scope, signature, least_arena, test), warnings


def _fix_dynamic_dimensions(module: Module) -> None:
    """Sets each dynamic dimension to 1, as Micro, which cannot resize a tensor, reads it."""
    for signature in signatures(module):
        for value in signature.inputs.values():
            if value.tensor.shape:
                shape = tuple(1 if size is None else size for size in value.shape)
                value.type = value.tensor.with_shape(shape)
    for op in module.walk():
        op.refine()


def _entry_signature(module: Module) -> Signature:
    for signature in signatures(module):
        if signature.function is entry_function(module):
            return signature
    raise ModelError("TFLite Micro runs a file's first subgraph, which is no signature here")


def _check_ops(ops: list[tfl.TflOp]) -> list[str]:
    """Refuses a builtin that Micro lacks, and returns warnings for forms it may not run."""
    (micro,) = find_targets(["micro"])
    builtins = [op for op in ops if not isinstance(op, tfl.Custom)]
    if missing := sorted({*map(code_of, builtins)} - micro.ops.keys()):
        raise ModelError(f"TFLite Micro has no {', '.join(missing)}; {WAY_OUT}")
    doubts = {code_of(op): refusal.cause for op in builtins if (refusal := micro.refusal(op))}
    return [f"TFLite Micro may refuse {code}: {x}; {WAY_OUT}" for code, x in doubts.items()]


def _self_test(path: Path, module: Module, signature: Signature, sample: Path | None) -> SelfTest:
    """Runs a sample on LiteRT. A model with resource variables runs twice, to test them."""
    ops = list(module.walk())
    if custom := sorted({op.custom_code for op in ops if isinstance(op, tfl.Custom)}):
        raise ModelError(f"LiteRT cannot compute the expected outputs of {', '.join(custom)}")
    if not all(map(c_type, (*signature.inputs.values(), *signature.outputs.values()))):
        raise ModelError("an input or output has no type in C++")
    if sample:
        (real,) = Feed(sample, module).peek(signature, 1)
    else:
        real = next(guesses(module, signature, 0, False))
    inputs = to_stored(real, signature.inputs)
    engine = LiteRT(path, xnnpack=False, output_names=list(signature.outputs))
    is_stateful = any(isinstance(op, tfl.VarHandle) for op in ops)
    is_quantized = any(tfl.quantized_element(x) for op in ops for x in op.results)
    calls = []
    for _ in range(2 if is_stateful else 1):
        outputs = engine(inputs, signature.key)
        if any(np.isnan(array).any() for array in outputs.values()):
            raise ModelError("the sample gives NaN; give a valid one with --sample")
        values = signature.outputs.items()
        calls.append([_expected(outputs[name], x, is_quantized) for name, x in values])
    return SelfTest(list(inputs.values()), calls)


def _expected(array: Array, value: Value, is_quantized: bool) -> Expected:
    """Returns an output with its tolerance. Indices and flags must match exactly."""
    element = tfl.quantized_element(value)
    if not (element or array.dtype.kind == "f"):
        return Expected(array, 0.0)
    step, zero = (1.0, float(np.mean(element.zero_points))) if element else (0.0, 0.0)
    if isinstance(value.op, tfl.Dequantize) and (
        stored := tfl.quantized_element(value.op.inputs[0])
    ):
        step = float(stored.scales.max())
    finite = array[np.isfinite(array)].astype(np.float64) - zero
    magnitude = float(np.abs(finite).max(initial=0))
    extent = (float(np.ptp(finite)) if finite.size else 0.0) or magnitude
    if is_quantized:
        return Expected(array, QUANTIZED_TOLERANCE * extent + ROUNDING_STEPS * step)
    return Expected(array, FLOAT_TOLERANCE * max(extent, magnitude / 10))
