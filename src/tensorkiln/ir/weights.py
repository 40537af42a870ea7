"""The formats that weights are stored in, and arrays that stay packed in them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from tensorkiln.ir.types import F16, F32, I4, I8, Array, Quantized, Scalar, row_chunks


class WeightFormat(NamedTuple):
    """How a weight is stored. Integer formats are symmetric: they have no zero point."""

    storage: Scalar  # Under 8 bits, values are packed as in `PackedArray`.
    limits: tuple[int, int] = (0, 0)  # Of the integers that a quantizer may choose.
    scale_type: Scalar = F32
    block_size: int | None = None  # Weights of a row that share a scale. None is a whole channel.

    def element(self, scales: Any, axis: int | None = None) -> Quantized:
        """Returns the type with these scales, which it rounds as a file would."""
        scales, axis = np.asarray(scales, self.scale_type.dtype), None if self.block_size else axis
        return Quantized(
            self.storage, scales, axis=axis, block_size=self.block_size, limits=self.limits
        )


WEIGHT_FORMATS = {
    "float16": WeightFormat(F16),
    # 8-bit kernels add two products in 16 bits, which −128 · −128 twice would overflow.
    "int8": WeightFormat(I8, (-127, 127)),
    "int4": WeightFormat(I4, (-8, 7)),
    "int4-block32": WeightFormat(I4, (-8, 7), F16, 32),
}
_BY_LAYOUT = {(each.storage, each.block_size): each for each in WEIGHT_FORMATS.values()}


def weight_format(storage: Scalar, block_size: int | None = None) -> WeightFormat:
    """Returns the row of the table, or the like for a format that only other tools choose."""
    listed = _BY_LAYOUT.get((storage, block_size))
    return listed or WeightFormat(storage, storage.limits, F16 if block_size else F32, block_size)


class PackedArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Integers under 8 bits in row-major order, several to a byte, lowest bits first.

    It stands in for a constant's array. Its shape and dtype are free, and picking rows
    unpacks only those. Any other use unpacks a copy, which is not kept.
    """

    def __init__(self, packed: Array, shape: tuple[int, ...], storage: Scalar) -> None:
        self.packed, self.shape, self.storage = packed, shape, storage
        self.dtype, self.size, self.ndim = storage.dtype, math.prod(shape), len(shape)

    @classmethod
    def of(cls, shape: tuple[int, ...], storage: Scalar, rows: Callable[[Any], Array]) -> Array:
        """Packs the values that `rows` returns for each chunk of the first axis."""
        bits, per_byte, end = storage.bits, 8 // storage.bits, 0
        packed = np.zeros(-(-math.prod(shape) // per_byte), np.uint8)
        for chunk in row_chunks(shape):
            values = rows(chunk).ravel().view(np.uint8)
            for place in range(per_byte):
                part = values[place::per_byte]
                packed[end : end + len(part)] |= (part & (2**bits - 1)) << (place * bits)
            end += len(values) // per_byte
        return cast(Array, cls(packed, shape, storage))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        bits = self.storage.bits
        values = np.empty((len(self.packed), 8 // bits), self.dtype)
        for place, shift in enumerate(range(8 - bits, -1, -bits)):
            # Shifting to the top and back extends the sign.
            values[:, place] = (self.packed << shift).view(self.dtype) >> (8 - bits)
        return np.asarray(values.ravel()[: self.size].reshape(self.shape), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, PackedArray) for x in options.get("out", ())):
            return NotImplemented  # Constants are read-only.
        unpacked = (np.asarray(x) if isinstance(x, PackedArray) else x for x in inputs)
        return getattr(ufunc, method)(*unpacked, **options)

    def __getitem__(self, index: Any) -> Any:
        is_aligned = self.ndim == 2 and self.size and self.shape[1] * self.storage.bits % 8 == 0
        if isinstance(index, tuple) and len(index) == 2 and index[1] is ... and self.ndim > 1:
            index = index[0]
        if not (is_aligned and (isinstance(index, slice | int) or _picks_rows(index))):
            return np.asarray(self)[index]
        rows = self.packed.reshape(len(self), -1)[index]
        return np.asarray(PackedArray(rows.ravel(), rows.shape[:-1] + self.shape[1:], self.storage))

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy's protocols would point into a copy that is gone.
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    __hash__ = object.__hash__


def _picks_rows(index: Any) -> bool:
    return isinstance(index, np.ndarray) and index.dtype.kind in "iu"
