"""The bytes of constants: streaming them in bounded blocks, and finding equal ones."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tensorkiln.formats.flatbuffer import Blob, Malformed
from tensorkiln.formats.mapping import Array

BLOCK_BYTES = 1 << 23  # The most that is copied at once.
TILE = 32  # Columns copied together, so that a transposed source is read by whole cache lines.
SMALL_BYTES = 1 << 12  # Buffers up to this size are compared by content at once.
SAMPLES = 16


class BytesBlob:
    __slots__ = ("data", "size")

    def __init__(self, data: bytes) -> None:
        self.data, self.size = data, len(data)

    def blocks(self) -> Iterator[bytes]:
        yield self.data


class ArrayBlob:
    """An array's elements in row-major order."""

    __slots__ = ("array", "size")

    def __init__(self, array: Array) -> None:
        self.array = encode_strings(array) if array.dtype == object else array
        self.size = self.array.nbytes

    def blocks(self) -> Iterator[memoryview]:
        return (block.reshape(-1).view(np.uint8).data for block in _row_major(self.array))


def _row_major(array: Array) -> Iterator[Array]:
    if array.nbytes <= BLOCK_BYTES:
        yield _contiguous(array)
    elif rows := BLOCK_BYTES // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield _contiguous(array[start : start + rows])
    else:
        for row in array:
            yield from _row_major(row)


def _contiguous(block: Array) -> Array:
    if block.size < TILE**3 or block.strides[-1] <= block.itemsize:
        return np.ascontiguousarray(block)
    copy = np.empty(block.shape, block.dtype)
    step = max(TILE, TILE**2 * block.shape[-1] // block.size)
    for start in range(0, block.shape[-1], step):
        copy[..., start : start + step] = block[..., start : start + step]
    return copy


def encode_strings(strings: Array) -> Array:
    """Encodes a count, the offset of each string and of their end, then the strings."""
    items = strings.ravel().tolist()
    offsets = np.cumsum([4 * (len(items) + 2), *map(len, items)])
    header = np.array([len(items), *offsets], "<i4").tobytes()
    return np.frombuffer(header + b"".join(items), np.uint8)


def decode(data: Array, count: int, dtype: np.dtype[Any]) -> Array:
    """Returns the elements in a buffer: a view of it, except for strings."""
    if dtype.kind == "O":
        return _decode_strings(data, count)
    if len(data) < (size := count * dtype.itemsize):
        raise Malformed(f"its shape needs {size:,} bytes, but its buffer has {len(data):,}")
    return data[:size].view(dtype)


def _decode_strings(data: Array, count: int) -> Array:
    if count == 0:
        return np.empty(0, object)
    stated, *offsets = decode(data, count + 2, np.dtype("<i4")).tolist()
    if stated != count or offsets != sorted(offsets) or offsets[0] < 0 or offsets[-1] > len(data):
        raise Malformed("its strings do not fit its shape or its buffer")
    return np.array([data[start:stop].tobytes() for start, stop in pairwise(offsets)], object)


class BufferPool:
    """Numbers buffers from 1, equal ones alike. A large one is read only if its sample recurs."""

    def __init__(self) -> None:
        self.blobs: list[Blob] = []
        self._numbers: dict[Hashable, int] = {}  # By content, by memory or by digest.
        self._undigested: dict[Hashable, int | None] = {}  # The first with each sample.

    def add_bytes(self, data: bytes) -> int:
        return self._number(data, BytesBlob(data))

    def add(self, blob: ArrayBlob) -> int:
        array = blob.array
        if blob.size <= SMALL_BYTES:
            return self.add_bytes(array.tobytes())
        memory = array.itemsize, array.shape, array.strides, array.ctypes.data
        if memory in self._numbers:
            return self._numbers[memory]
        sample = blob.size, array.flat[:: array.size // SAMPLES + 1].tobytes()
        if sample not in self._undigested:
            self._undigested[sample] = number = self._number(memory, blob)
            return number
        if first := self._undigested[sample]:
            self._numbers[_digest(self.blobs[first - 1])] = first
            self._undigested[sample] = None
        number = self._number(_digest(blob), blob)
        if self.blobs[number - 1] is blob:  # Only a kept array's address cannot be reused.
            self._numbers[memory] = number
        return number

    def _number(self, key: Hashable, blob: Blob) -> int:
        number = self._numbers.setdefault(key, len(self.blobs) + 1)
        if number > len(self.blobs):
            self.blobs.append(blob)
        return number


def _digest(blob: Blob) -> str:
    import hashlib

    digest = hashlib.sha256()
    for block in blob.blocks():
        digest.update(block)
    return digest.hexdigest()
