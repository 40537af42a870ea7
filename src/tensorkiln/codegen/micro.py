"""A model for TFLite Micro: its bytes, a resolver of exactly its ops, and its constants."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tensorkiln.codegen import cpp
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Signature
from tensorkiln.errors import ModelError
from tensorkiln.ir import Value, format_shape

BYTES_PER_LINE = 16

# The resolver's methods are the builtins' names in camel case, but for these and the custom ops.
METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
}
C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}


def generate_model(
    scope: str,
    content: bytes,
    signature: Signature,
    ops: Collection[str],
    arena_bytes: int,
    variables: int,
) -> dict[str, str]:
    """Returns the header and the source, by file name. `ops` are builtin or custom codes."""
    tensors = [
        line
        for side, values in (("Input", signature.inputs), ("Output", signature.outputs))
        for number, (tensor, value) in enumerate(values.items())
        for line in _constants(f"{side}{number}", tensor, value)
    ]
    header = [
        f"{cpp.BANNER}#pragma once\n",
        "#include <cstddef>\n#include <cstdint>\n",
        '#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"\n',
        f"namespace {scope} {{\n",
        f"constexpr size_t kModelSize = {len(content)};",
        "alignas(16) extern const unsigned char kModel[kModelSize];\n",
        "// Enough for the reference kernels and for CMSIS-NN's, with the resource variables.",
        f"constexpr size_t kArenaSize = {arena_bytes};\n",
        "// If there are any, the interpreter needs a tflite::MicroResourceVariables for as many.",
        f"constexpr int kResourceVariableCount = {variables};\n",
        f"using OpResolver = tflite::MicroMutableOpResolver<{max(len(ops), 1)}>;",
        "TfLiteStatus RegisterOps(OpResolver& resolver);\n",
        "// Where a tensor has a scale: real = (stored - zero point) * scale.\n",
        *tensors,
        f"}}  // namespace {scope}\n",
    ]
    rows = (content[at : at + BYTES_PER_LINE] for at in range(0, len(content), BYTES_PER_LINE))
    source = [
        f'{cpp.BANNER}#include "{scope}.h"\n',
        f"namespace {scope} {{\n",
        "TfLiteStatus RegisterOps(OpResolver& resolver) {",
        *(f"  TF_LITE_ENSURE_STATUS(resolver.Add{_method(code)}());" for code in sorted(ops)),
        "  return kTfLiteOk;\n}\n",
        "alignas(16) const unsigned char kModel[kModelSize] = {",
        *(f"  0x{row.hex(',').replace(',', ',0x')}," for row in rows),
        "};\n",
        f"}}  // namespace {scope}\n",
    ]
    return {f"{scope}.h": "\n".join(header), f"{scope}.cc": "\n".join(source)}


def c_type(value: Value) -> str | None:
    """Returns the C++ type of a tensor's stored elements, if it has one."""
    dtype = value.dtype
    return f"{dtype.name}_t" if dtype.kind in "iu" else C_TYPES.get(dtype.name)


def _method(code: str) -> str:
    if code not in METHODS and code not in tfl.BUILTINS:
        raise ModelError(f"MicroMutableOpResolver has no method for the op '{code}'")
    return METHODS.get(code) or code.title().replace("_", "")


def _constants(prefix: str, name: str, value: Value) -> Iterator[str]:
    shape, dtype = [1 if size is None else size for size in value.shape], value.dtype
    yield cpp.comment(f"{name}: {dtype.name} {format_shape(tuple(shape))}")
    yield f"constexpr char k{prefix}Name[] = {cpp.string(name)};"
    if type := c_type(value):
        yield f"using {prefix}Type = {type};"
    yield f"constexpr size_t k{prefix}Size = {' * '.join(map(str, shape)) or 1};"
    if (element := tfl.quantized_element(value)) and element.is_per_tensor:
        yield f"constexpr float k{prefix}Scale = {cpp.number(float(element.scales))};"
        yield f"constexpr int32_t k{prefix}ZeroPoint = {element.zero_points};"
    yield ""
