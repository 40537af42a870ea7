"""A subgraph's tensors: their types, their details and, for those that are stored, their ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.conventions import ELEMENTS, Encoded, stored_bits
from tensorkiln.formats.flatbuffer import Malformed, Record
from tensorkiln.formats.tflite import buffers, schema
from tensorkiln.ir import (
    MALFORMED,
    Array,
    Element,
    Handle,
    Op,
    Quantized,
    Scalar,
    Shape,
    Tensor,
)
from tensorkiln.ir.weights import PackedArray, weight_format

MAX_READINGS = 4  # Of a packed buffer, each as another type or size.
_NO_BYTES = np.zeros(0, np.uint8)

Item = TypeVar("Item")


def pick(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise Malformed(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


def element_coded(code: int) -> Element:
    if (element := ELEMENTS.get(schema.TENSOR_TYPES.get(code, ""))) is None:
        raise Malformed(f"the element type {code} is unknown")
    return element


def present(record: Record) -> Record:
    return {key: value for key, value in record.items() if value is not None}


class Buffers:
    """Unpacks strings and narrow integers once each, and within bounds."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        self._arrays: dict[tuple[int, Scalar, int], Array] = {}
        self._allowance = MAX_READINGS * sum(len(self.data(n)) for n in range(len(records)))

    def data(self, number: int) -> Array:
        """Returns a buffer's bytes. Buffer 0 stands for none."""
        data: Array | None = pick(self._records, number, "buffer")["data"] if number else None
        return _NO_BYTES if data is None else data

    def array(self, number: int, element: Scalar, shape: tuple[int, ...]) -> Array:
        key = number, element, math.prod(shape)
        if key not in self._arrays:
            data = self.data(number)
            if element.is_integer and element.bits < 8:
                self._arrays[key] = np.asarray(self.packed(number, element, key[2:]))
            else:
                self._arrays[key] = buffers.decode(data, key[2], element.dtype)
            self._allowance -= len(data) * (element.bits < 8)
            if self._allowance < 0:
                raise Malformed("its buffer is read in too many different ways")
        return self._arrays[key].reshape(shape)

    def packed(self, number: int, element: Scalar, shape: tuple[int, ...]) -> Any:
        size = -(-math.prod(shape) * element.bits // 8)
        return PackedArray(buffers.decode(self.data(number), size, _NO_BYTES.dtype), shape, element)


class Tensors:
    def __init__(self, subgraph: Record, stored: Buffers) -> None:
        self._records: Sequence[Record] = subgraph["tensors"]
        self._buffers = stored
        self._inputs = set(subgraph["inputs"])
        # Before `has_rank`, an empty shape meant a scalar or a shape that was not worked out.
        self._states_ranks = any(record["has_rank"] for record in self._records)
        # Some tools keep dynamic dimensions only at the ends, and the sizes between are examples.
        ends = {*self._inputs, *subgraph["outputs"]}
        opened = {n for n, x in enumerate(self._records) if -1 in (x["shape_signature"] or ())}
        self.has_dynamic_input = bool(opened & self._inputs)
        self.states_examples = self.has_dynamic_input and opened <= ends
        self._types: dict[int, Tensor] = {}

    def __getitem__(self, index: int) -> Record:
        return pick(self._records, index, "tensor")

    def name(self, index: int) -> str:
        return self[index]["name"] or ""

    def _data(self, record: Record) -> Array:
        return self._buffers.data(record["buffer"])

    def type(self, index: int) -> Tensor:
        if index not in self._types:
            record = self[index]
            try:
                shape = self._shape(record, index)
                self._types[index] = Tensor(shape, self._element(record, shape))
            except MALFORMED as error:
                raise Malformed(f"tensor '{self.name(index) or index}': {error}") from error
        return self._types[index]

    def details(self, index: int) -> dict[str, Any]:
        """Returns what the exporter needs, besides the type, to write the tensor as it was."""
        record, type = self[index], self.type(index)
        details: dict[str, Any] = {}
        if record["is_variable"]:
            details["is_variable"] = True
        if type.shape and record["shape"] != tuple(1 if n is None else n for n in type.shape):
            details["shape"] = record["shape"]
        if (table := record["quantization"]) and not isinstance(type.element, Encoded):
            modelled = isinstance(type.element, Quantized)
            keys = ("min", "max") if modelled else ("min", "max", "scale", "zero_point")
            if kept := {key: table[key] for key in keys if table[key] is not None}:
                details["quantization"] = kept
        return details

    def source(self, index: int) -> Op:
        """Returns the op that stands for a tensor that is read without having been computed."""
        record, type = self[index], self.type(index)
        data, element = self._data(record), type.element
        if record["is_variable"]:
            if data.any():
                raise Malformed(f"the variable '{self.name(index)}' has an initial value")
            return tfl.Variable.build((), {}, [type])
        if number := record["external_buffer"]:
            return tfl.ExternalConst.build((), {"external_buffer": number}, [type])
        if sparsity := record["sparsity"]:
            size = len(data) * 8 // (stored_bits(element) or 8)
            fields = {
                "compressed_data": self._array(index, (size,)),
                "s_param": _sparsity(sparsity),
            }
            return tfl.SparseConst.build((), fields, [type])
        if not len(data) and 0 not in (record["shape"] or ()):
            return tfl.Scratch.build((), {}, [type])
        is_blockwise = isinstance(element, Quantized) and bool(element.block_size)
        array = self._array(index, record["shape"] or (), keep_packed=is_blockwise)
        type = type.with_shape(array.shape)
        if isinstance(element, Quantized):
            return tfl.QConst.build((), {"value": array, "qtype": type}, [type])
        return tfl.PseudoConst.build((), {"value": array}, [type])

    def _array(self, index: int, shape: tuple[int, ...], keep_packed: bool = False) -> Array:
        record = self[index]
        element = element_coded(record["type"])
        try:
            if not isinstance(element, Scalar) or min(shape, default=0) < 0:
                raise Malformed("it cannot be a constant")
            read = self._buffers.packed if keep_packed and element.bits < 8 else self._buffers.array
            return read(record["buffer"], element, shape)
        except ValueError as error:
            raise Malformed(f"tensor '{self.name(index) or index}': {error}") from error

    def _shape(self, record: Record, index: int) -> Shape | None:
        shape, signature = record["shape"] or (), record["shape_signature"]
        if len(self._data(record)):
            return shape
        if signature and len(signature) == len(shape):
            shape = [-1 if stated < 0 else size for size, stated in zip(shape, signature)]
        is_scalar = record["has_rank"] or (index in self._inputs and not self._states_ranks)
        return tuple(None if n < 0 else n for n in shape) if shape or is_scalar else None

    def _element(self, record: Record, shape: Shape | None) -> Element:
        element, table = element_coded(record["type"]), record["quantization"]
        if isinstance(element, Handle):
            held = [
                Tensor(x["shape"] or (() if x["has_rank"] else None), element_coded(x["type"]))
                for x in record["variant_tensors"]
            ]
            return Handle(element.kind, held)
        assert isinstance(element, Scalar)
        if table and table["details"]:
            return self._detailed(element, table, shape)
        if not (
            table and element.is_integer and table["scale"] is not None and len(table["scale"])
        ):
            return element
        scales, zero_points = table["scale"], table["zero_point"]
        if zero_points is None or len(zero_points) != len(scales):
            raise Malformed("its scales and zero points differ in number")
        if not np.isfinite(scales).all():
            raise Malformed("a scale is not finite")
        if len(scales) == 1:
            return Quantized(element, scales[0], zero_points[0])
        # Old files give a depthwise bias the axis of its filter.
        axis = 0 if shape and len(shape) == 1 else table["quantized_dimension"]
        if shape and pick(shape, axis, "axis") not in (len(scales), None):
            raise Malformed(f"it has {len(scales)} scales for {shape[axis]} channels")
        return Quantized(element, scales, zero_points, axis=axis)

    def _detailed(self, storage: Scalar, table: Record, shape: Shape | None) -> Element:
        kind, fields = table["details"][0], present(table["details"][1])
        for key in ("scales", "zero_points"):
            if (index := fields.get(key, -1)) != -1:
                array = self._array(index, self[index]["shape"] or ())
                fields[key] = Tensor(array.shape, element_coded(self[index]["type"])), array
        match kind, fields, shape:
            case "BlockwiseQuantization", {
                "scales": (type, scales),
                "zero_points": -1,
                "block_size": int(block),
                **others,
            }, (int(rows), int(depth)) if (
                storage.is_integer
                and block > 0
                and type.element is weight_format(storage, block).scale_type
                and (depth % block, scales.size * block) == (0, rows * depth)
                and not (others or table["quantized_dimension"])
            ):
                return Quantized(storage, scales.reshape(rows, -1), block_size=block)
        return Encoded(storage, {**table, "details": (kind, fields)})


def _sparsity(table: Record) -> Record:
    """Drops the unions' tags, which the index arrays' types imply."""
    levels = [
        {key: x[1]["values"] if isinstance(x, tuple) else x for key, x in present(level).items()}
        for level in table["dim_metadata"]
    ]
    return present({**table, "dim_metadata": tuple(map(present, levels))})
