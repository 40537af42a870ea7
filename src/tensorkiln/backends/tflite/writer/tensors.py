"""A subgraph's tensors: their types, quantization, contents and names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.conventions import ELEMENTS, Encoded, storage_of
from tensorkiln.errors import ModelError
from tensorkiln.formats.flatbuffer import Record
from tensorkiln.formats.tflite import schema
from tensorkiln.formats.tflite.buffers import ArrayBlob, BufferPool
from tensorkiln.ir import Array, Element, Handle, Quantized, Scalar, Tensor, Type, Value
from tensorkiln.ir.weights import PackedArray, weight_format

MAX_DIMENSION = 2**31 - 1
_TYPE_NAMES = {element: name for name, element in ELEMENTS.items()}
_TYPE_NAMES |= {ir.QINT8: "INT8", ir.QUINT8: "UINT8", ir.QINT16: "INT16", ir.QINT32: "INT32"}


def type_code(element: Element) -> int:
    stored = Handle(element.kind) if isinstance(element, Handle) else storage_of(element)
    if stored not in _TYPE_NAMES:
        raise ValueError(f"a .tflite file has no element type {element}")
    return schema.TENSOR_TYPES.number(_TYPE_NAMES[stored])


class Tensors:
    """A subgraph's tensors. Each method appends one and returns its index."""

    def __init__(self, buffers: BufferPool, strip: bool) -> None:
        self.records: list[Record] = []
        self._buffers, self._strip = buffers, strip
        self._wanted_names: list[str] = []
        self._fixed_names: dict[int, str] = {}

    def add_value(self, value: Value, name: str) -> int:
        op, details = value.op, value.details if isinstance(value.details, dict) else {}
        type, array = value.type, value.constant
        if array is not None:
            type = value.tensor.with_shape(array.shape)
        elif isinstance(op, tfl.SparseConst):
            array = op.compressed_data
        index = self.add(type, value.name or name, details, array)
        if isinstance(op, tfl.Stored):
            self.records[index] |= _storage_fields(op)
        return index

    def add(
        self, type: Type, name: str, details: Mapping[str, Any], array: Array | None = None
    ) -> int:
        try:
            record = self._record(type, name, details)
        except ValueError as error:
            raise ModelError(f"the tensor '{name}' cannot be written: {error}") from None
        if array is not None:
            assert isinstance(type, Tensor)
            record["buffer"] = self._buffers.add(ArrayBlob(_as_written(array, type.element)))
        self.records.append(record)
        self._wanted_names.append(name)
        return len(self.records) - 1

    def fix_name(self, index: int, name: str) -> bool:
        """Names an input or output. Returns False if it has another such name."""
        return self._fixed_names.setdefault(index, name) == name

    def finish(self) -> list[Record]:
        """Gives the other tensors their names, numbered where they would clash."""
        taken = dict.fromkeys(self._fixed_names.values(), 0)
        for index, (record, wanted) in enumerate(zip(self.records, self._wanted_names)):
            if index in self._fixed_names:
                record["name"] = self._fixed_names[index]
            elif not self._strip:
                name = wanted
                while name in taken:
                    taken[wanted] += 1
                    name = f"{wanted}_{taken[wanted]}"
                record["name"], taken[name] = name, 0
        return self.records

    def _record(self, type: Type, name: str, details: Mapping[str, Any]) -> Record:
        if not isinstance(type, Tensor):
            raise ValueError(f"{type} is not a tensor type")
        record = _shaped(type)
        if type.shape and None in type.shape:
            record["shape_signature"] = [-1 if size is None else size for size in type.shape]
            if "shape" in details and ir.shapes_agree(details["shape"], type.shape):
                record["shape"] = details["shape"]
        element = type.element
        if isinstance(element, Handle) and element.kind == "variant" and element.held:
            record["variant_tensors"] = [_shaped(held) for held in element.held]
        if details.get("is_variable"):
            record["is_variable"] = True
        quantization = self._quantization(element, name)
        if not self._strip:
            quantization = {**details.get("quantization", {}), **quantization}
        if quantization:
            record["quantization"] = quantization
        return record

    def _quantization(self, element: Element, name: str) -> Record:
        if isinstance(element, Encoded):
            kind, fields = element.quantization["details"]
            indices = {
                key: self.add(fields[key][0], f"{name}/{key}", {}, fields[key][1])
                for key in ("scales", "zero_points")
                if isinstance(fields.get(key), tuple)
            }
            return {**element.quantization, "details": (kind, fields | indices)}
        if not isinstance(element, Quantized):
            return {}
        if not element.block_size:
            return {
                "scale": element.scales,
                "zero_point": element.zero_points,
                "quantized_dimension": element.axis,
            }

        def parameter(key: str, array: Array) -> int:
            return self.add(Tensor.of(array), f"{name}/{key}", {}, array)

        scale_type = weight_format(element.storage, element.block_size).scale_type
        zeros = element.zero_points
        blockwise = {
            "scales": parameter("scales", np.asarray(element.scales, scale_type.dtype)),
            "zero_points": parameter("zero_points", zeros.astype(np.int32)) if zeros.any() else -1,
            "block_size": element.block_size,
        }
        return {"details": ("BlockwiseQuantization", blockwise)}


def _as_written(array: Array, element: Element) -> Array:
    """Returns the array in the type that the file holds, or its packed bytes."""
    storage = storage_of(element)
    if not (isinstance(storage, Scalar) and storage.is_integer and storage.bits < 8):
        return np.asarray(array, element.dtype)
    if not (isinstance(array, PackedArray) and array.storage is storage):
        array = PackedArray.of(array.shape, storage, np.asarray(array, element.dtype).__getitem__)
    return cast(PackedArray, array).packed


def _shaped(type: Tensor) -> Record:
    """Returns the fields for a type. A dynamic dimension starts as 1."""
    shape = [1 if size is None else size for size in type.shape or ()]
    if shape and max(shape) > MAX_DIMENSION:
        raise ValueError(f"a dimension of {type} does not fit 32 bits")
    return {"shape": shape, "type": type_code(type.element), "has_rank": type.shape is not None}


def _storage_fields(op: tfl.Stored) -> Record:
    if isinstance(op, tfl.SparseConst):
        levels = [
            {key: _index_vector(item) if key.startswith("array") else item for key, item in level}
            for level in (each.items() for each in op.s_param["dim_metadata"])
        ]
        return {"sparsity": {**op.s_param, "dim_metadata": levels}}
    if isinstance(op, tfl.ExternalConst):
        return {"external_buffer": op.external_buffer}
    return {"is_variable": isinstance(op, tfl.Variable)}


def _index_vector(indices: Array) -> tuple[str, Record]:
    return f"{indices.dtype.name.capitalize()}Vector", {"values": indices}
