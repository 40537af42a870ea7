"""How a module holds what a .tflite file says beyond its graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.ir import Element, Scalar

# Attributes of the module.
DESCRIPTION = "tfl.description"
METADATA = "tfl.metadata"  # Bytes by name.
METADATA_BUFFERS = "tfl.metadata_buffer"  # Bytes without names, from before METADATA.
WIRING = "tfl.wiring"  # The digest of the graph for which numbers in the metadata hold.
ASSOCIATED_FILES = "tfl.associated_files"  # Bytes by name.
EXTERNAL_BUFFERS = "tfl.external_buffers"  # The file's tables of weights that are stored elsewhere.
# Of a function: its `index`, `name` and `debug_metadata_index`. Of a loop or branch: one a region.
SUBGRAPH = "tfl.subgraph"
# Of a signature's argument or result, where the tensor is named otherwise.
TENSOR_NAME = "tfl.tensor_name"
# Of an op.
VERSION = "tfl.version"  # Where it cannot be computed.
INTERMEDIATES = "tfl.intermediates"  # For each, its `type`, its `name` and its details.
OPERATOR_FIELDS = ("custom_options_format", "mutating_variable_inputs", "debug_metadata_index")

MIN_RUNTIME_VERSION = "min_runtime_version"
BUFFER_LOCATION = "buffer_location"

ELEMENTS: dict[str, Element] = {
    "FLOAT16": ir.F16,
    "FLOAT32": ir.F32,
    "FLOAT64": ir.F64,
    "BFLOAT16": ir.BF16,
    "FLOAT8_E4M3FN": ir.F8E4M3FN,
    "FLOAT8_E5M2": ir.F8E5M2,
    "COMPLEX64": ir.C64,
    "COMPLEX128": ir.C128,
    "BOOL": ir.BOOL,
    "STRING": ir.STRING,
    "RESOURCE": ir.RESOURCE,
    "VARIANT": ir.VARIANT,
    **{f"INT{each.bits}": each for each in (ir.I2, ir.I4, ir.I8, ir.I16, ir.I32, ir.I64)},
    **{f"UINT{each.bits}": each for each in (ir.U4, ir.U8, ir.U16, ir.U32, ir.U64)},
}


class Encoded(Element):
    """Integers under a quantization scheme that we do not model. They are carried, never read.

    `quantization` is the file's table, with a type and an array in place of each tensor's index.
    """

    __slots__ = ("quantization", "storage")

    def __init__(self, storage: Scalar, quantization: dict[str, Any]) -> None:
        self.storage, self.quantization = storage, quantization

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    def _key(self) -> int:
        return id(self)

    def __str__(self) -> str:
        return f"!tfl.encoded<{self.storage}>"


def storage_of(element: Element) -> Element:
    return element.storage if isinstance(element, ir.Quantized | Encoded) else element


def stored_bits(element: Element) -> int | None:
    storage = storage_of(element)
    return storage.bits if isinstance(storage, Scalar) else None


def as_bytes(attribute: bytes | str) -> bytes:
    """Returns bytes, which come back from MLIR text as a string if they are valid UTF-8."""
    return attribute if isinstance(attribute, bytes) else attribute.encode(errors="surrogateescape")
