"""TensorFlow's data types, shapes and tensors, as NumPy has them. Faults raise ValueError."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.formats.mapping import Array

REFERENCE = 100  # Added to a data type, for a TF1 variable of that type.
MAX_REPEATS = 1 << 26  # A TensorProto's last value repeats; this bounds what that may allocate.


class DataType(NamedTuple):
    name: str
    dtype: str = ""  # NumPy's name, if an array can hold it.
    field: str = "int_val"  # Where a TensorProto lists its values.


DATA_TYPES = {
    1: DataType("FLOAT", "float32", "float_val"),
    2: DataType("DOUBLE", "float64", "double_val"),
    3: DataType("INT32", "int32"),
    4: DataType("UINT8", "uint8"),
    5: DataType("INT16", "int16"),
    6: DataType("INT8", "int8"),
    7: DataType("STRING", "object", "string_val"),
    8: DataType("COMPLEX64", "complex64", "scomplex_val"),
    9: DataType("INT64", "int64", "int64_val"),
    10: DataType("BOOL", "bool", "bool_val"),
    11: DataType("QINT8", "int8"),
    12: DataType("QUINT8", "uint8"),
    13: DataType("QINT32", "int32"),
    14: DataType("BFLOAT16", "bfloat16", "half_val"),
    15: DataType("QINT16", "int16"),
    16: DataType("QUINT16", "uint16"),
    17: DataType("UINT16", "uint16"),
    18: DataType("COMPLEX128", "complex128", "dcomplex_val"),
    19: DataType("HALF", "float16", "half_val"),
    20: DataType("RESOURCE"),
    21: DataType("VARIANT"),
    22: DataType("UINT32", "uint32", "uint32_val"),
    23: DataType("UINT64", "uint64", "uint64_val"),
    24: DataType("FLOAT8_E5M2", "float8_e5m2", "float8_val"),
    25: DataType("FLOAT8_E4M3FN", "float8_e4m3fn", "float8_val"),
    29: DataType("INT4"),
    30: DataType("UINT4"),
}


def dtype_of(data_type: int) -> np.dtype[Any]:
    known = DATA_TYPES.get(data_type, DataType(str(data_type)))
    if not known.dtype:
        raise ValueError(f"tensors of the data type {known.name} cannot be read")
    if known.dtype in np.sctypeDict:
        return np.dtype(known.dtype)
    import ml_dtypes  # Slow to import.

    extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, known.dtype))
    return extended


def shape_of(proto: Any) -> tuple[int | None, ...] | None:
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def static_shape_of(proto: Any) -> tuple[int, ...]:
    shape = tuple(dim.size for dim in proto.dim)
    if min(shape, default=0) < 0:
        raise ValueError(f"a stored tensor has the shape {list(shape)}")
    return shape


def array_from_bytes(data: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Returns a view of `data`."""
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{len(data)} bytes cannot be a {dtype} tensor of shape {list(shape)}")
    return np.frombuffer(data, dtype).reshape(shape)


def array_of(tensor: Any) -> Array:
    """Returns the value of a TensorProto. A single listed value becomes a splat, with stride 0."""
    dtype, shape = dtype_of(tensor.dtype), static_shape_of(tensor.tensor_shape)
    if content := tensor.tensor_content:
        return array_from_bytes(content, dtype, shape)
    values, size = _listed_values(tensor, dtype), math.prod(shape)
    if values.size == size:
        return values.reshape(shape)
    if values.size == 0:
        values = np.full(1, b"" if dtype.hasobject else 0, dtype)
    if values.size == 1:
        return np.broadcast_to(values.reshape(()), shape)
    if not 0 < size - values.size <= MAX_REPEATS:
        raise ValueError(f"{values.size} values cannot be a tensor of shape {list(shape)}")
    return np.pad(values, (0, size - values.size), "edge").reshape(shape)


def repeats_in(tensor: Any) -> int:
    """Returns how many elements `array_of` allocates beyond those that a TensorProto lists."""
    known = DATA_TYPES.get(tensor.dtype)
    listed = len(getattr(tensor, known.field)) if known else 0
    listed //= 2 if known and "complex" in known.dtype else 1
    size = math.prod(dim.size for dim in tensor.tensor_shape.dim) if listed > 1 else 0
    return max(0, size - listed)


def _listed_values(tensor: Any, dtype: np.dtype[Any]) -> Array:
    field = DATA_TYPES[tensor.dtype].field
    listed = list(getattr(tensor, field))
    if field in ("half_val", "float8_val"):  # Bit patterns.
        return np.array(listed, np.int64).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind == "c":  # Real and imaginary parts in turn.
        return np.array(listed, f"f{dtype.itemsize // 2}").view(dtype)
    return np.array(listed, np.int64 if field == "int_val" else dtype).astype(dtype, copy=False)
