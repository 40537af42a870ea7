"""ONNX's element types and tensors. Raw data stays a view of the file that holds it."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.errors import ModelError
from tensorkiln.formats.descriptors import Message
from tensorkiln.formats.mapping import map_file
from tensorkiln.frontends.onnx.node import MAX_RANK
from tensorkiln.ir import MAX_CLAIMED, Array, Declined, Scalar, format_shape

ELEMENTS = {
    1: ir.F32,
    2: ir.U8,
    3: ir.I8,
    4: ir.U16,
    5: ir.I16,
    6: ir.I32,
    7: ir.I64,
    9: ir.BOOL,
    10: ir.F16,
    11: ir.F64,
    12: ir.U32,
    13: ir.U64,
    16: ir.BF16,
    17: ir.F8E4M3FN,
    19: ir.F8E5M2,
    21: ir.U4,
    22: ir.I4,
}
_UNSUPPORTED = {0: "undefined", 8: "string", 14: "complex64", 15: "complex128"}
_TYPED_FIELDS = {ir.F32: "float_data", ir.F64: "double_data", ir.I64: "int64_data"}
_TYPED_FIELDS |= dict.fromkeys((ir.U32, ir.U64), "uint64_data")
_EXTERNAL = 1


def element_numbered(number: int) -> Scalar:
    if number not in ELEMENTS:
        raise Declined(f"the element type {_UNSUPPORTED.get(number, number)} is not supported")
    return ELEMENTS[number]


def unpacked(data: Array, bits: int) -> Array:
    """Returns the fields of each byte along the last axis, the lowest first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields: Array = data[..., None] >> shifts & (1 << bits) - 1
    return fields.reshape(*data.shape[:-1], data.shape[-1] * len(shifts))


class Weights:
    """Finds the data of a model's tensors. `path` is None for a model that is not in a file."""

    def __init__(self, data: Array, path: Path | None) -> None:
        self._data, self._path = data, path
        self._files: dict[str, Array] = {}
        self._made_dense = 0

    def constant(self, tensor: Message) -> Expr:
        element, shape = element_numbered(tensor.data_type), tuple(tensor.dims)
        count = math.prod(shape[:MAX_RANK])
        size = -(-count * element.bits // 8)
        data = self._bytes(tensor, element, size)
        if min(shape, default=0) < 0 or len(shape) > MAX_RANK or len(data) != size:
            raise ModelError(
                f"the tensor '{tensor.name}' has {len(data):,} bytes, which do not fit "
                f"{element} {format_shape(shape[:MAX_RANK])}; the file is truncated or damaged"
            )
        if element.bits == 4:
            data = unpacked(data, 4)[:count]
            data = (data ^ 8) - 8 if element is ir.I4 else data
        array = data != 0 if element is ir.BOOL else data.view(element.dtype)
        return b.tensor(array.reshape(shape), element)

    def dense(self, sparse: Message) -> Expr:
        values, shape = self.constant(sparse.values), tuple(sparse.dims)
        self._made_dense += abs(math.prod(shape)) if len(shape) <= MAX_RANK else MAX_CLAIMED + 1
        if self._made_dense > MAX_CLAIMED:
            raise ModelError(f"its sparse tensors come to over {MAX_CLAIMED:,} elements")
        array, indices = np.zeros(shape, values.dtype), self.constant(sparse.indices).value.array
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        array.flat[flat] = values.value.array
        return b.tensor(array, values.element)

    def _bytes(self, tensor: Message, element: Scalar, size: int) -> Array:
        if tensor.data_location == _EXTERNAL:
            entries = {x.key: x.value for x in tensor.external_data}
            start, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
            if min(start, length) < 0:
                raise ValueError("its external data has a negative offset or length")
            return self._external(entries.get("location", ""))[start : start + length]
        if tensor.mapped:
            return self._data[tensor.mapped[0] : tensor.mapped[-1]]
        if raw := tensor.raw_data:
            return np.frombuffer(raw, np.uint8)
        if field := _TYPED_FIELDS.get(element):
            return np.array(getattr(tensor, field)).astype(element.dtype).view(np.uint8)
        # Each number holds the bits of one element, or of two 4-bit ones.
        numbers = np.array(tensor.int32_data, np.int32)
        return numbers.astype(f"u{element.dtype.itemsize}").view(np.uint8)

    def _external(self, location: str) -> Array:
        if location not in self._files:
            try:
                self._files[location] = map_file(self._resolved(location))
            except OSError as error:
                raise ModelError(f"cannot read '{location}': {error.strerror}") from None
        return self._files[location]

    def _resolved(self, location: str) -> Path:
        """Follows links. A model cache links the model and its data into one other folder."""
        if self._path is None:
            raise ModelError(f"its weights are in '{location}'; load them, or give the file's path")
        folder = self._path.parent.resolve()
        named = Path(os.path.normpath(folder / location))
        target = Path(os.path.realpath(named))
        is_inside = target.is_relative_to(folder) or target.parent == self._path.resolve().parent
        if Path(location).is_absolute() or not (named.is_relative_to(folder) and is_inside):
            raise ModelError(f"its external data '{location}' lies outside the model's folder")
        if not target.is_file():
            raise ModelError(f"its weights are in '{location}'; put that file beside the model")
        return target
