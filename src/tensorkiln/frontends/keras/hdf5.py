"""Reads an HDF5 file that is held in memory. Contiguous arrays become views of that memory."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.ir import Array

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAP = b"GCOL\x01"  # Starts a global heap, where strings are kept.
_HEAP_ENTRY = struct.Struct("<H6xQ")  # An index and a size. The heap's own header is as long.


def check_expansion(unpacked: int, stored: int) -> None:
    """Refuses data that claims to compress far more than weights do, before it is allocated."""
    if unpacked > 2**26 + 100 * stored:
        raise ModelError(
            f"it claims to unpack from {stored} to {unpacked} bytes, which no real model does"
        )


class Hdf5:
    """An HDF5 file whose links and datasets are checked, so that nothing outside it is read."""

    def __init__(self, file: Any, data: Array) -> None:
        self._file, self._data = file, data
        self._unpacked = 0
        links: list[tuple[bytes, int]] = []
        file.id.links.visit(lambda path, link: links.append((path, link.type)), info=True)
        self.paths = [path.decode() for path, _ in links]
        for path, kind in links:
            if kind != 0:  # H5L_TYPE_HARD
                raise _reaches_outside(path.decode(), "a link")

    def attribute(self, path: str, name: str) -> Any:
        """Returns the attribute with its bytes decoded, or None if it is absent."""
        return _decoded(self._file[path].attrs.get(name))

    def names(self, path: str, attribute: str) -> list[str]:
        """Returns a list of strings, which Keras splits into numbered attributes if long."""
        attributes = self._file[path].attrs
        keys = [attribute] if attribute in attributes else []
        while f"{attribute}{len(keys)}" in attributes:
            keys.append(f"{attribute}{len(keys)}")
        return [_decoded(name) for key in keys for name in attributes[key]]

    def array(self, path: str) -> Array:
        from h5py import Dataset, h5d

        dataset = h5d.open(self._file.id, path.encode())
        storage = dataset.get_create_plist()
        if storage.get_layout() == h5d.VIRTUAL or storage.get_external_count():
            raise _reaches_outside(path, "stored in another file")
        shape, dtype, offset = dataset.shape, dataset.dtype, dataset.get_offset()
        size = math.prod(shape) * dtype.itemsize
        if offset is not None and dtype.kind in "biufV" and dtype.isnative:
            array: Array = self._data[offset : offset + size].view(dtype).reshape(shape)
        else:
            self._unpacked += size
            check_expansion(self._unpacked, self._data.size)
            array = np.asarray(Dataset(dataset)[()], dtype.newbyteorder("="))
        if dtype == "V2":  # HDF5 has no bfloat16, which is the upper half of a float32.
            array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return array


@contextmanager
def open_hdf5(data: Array) -> Iterator[Hdf5]:
    import h5py

    try:
        with h5py.File(_HeapCheckingFile(data), "r") as file:
            yield Hdf5(file, data)
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
        raise ModelError(
            f"its HDF5 data is damaged or cut short ({error}). Copy or save the model again"
        ) from error


class MemoryFile(io.RawIOBase):
    """A BytesIO that does not copy the bytes."""

    def __init__(self, data: Array) -> None:
        self._data, self._position = data.data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._data))[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._data[self._position : self._position + len(buffer)]
        memoryview(buffer).cast("B")[: len(part)] = part
        self._position += len(part)
        return len(part)


class _HeapCheckingFile(MemoryFile):
    """A file that refuses empty heap entries, on which HDF5 would loop for ever, past Ctrl-C."""

    def readinto(self, buffer: Any) -> int:
        heap = self._data[self._position :]
        if heap[: len(_HEAP)] == _HEAP:
            at, end = _HEAP_ENTRY.size, min(len(heap), int.from_bytes(heap[8:16], "little"))
            while at + _HEAP_ENTRY.size <= end:
                index, size = _HEAP_ENTRY.unpack_from(heap, at)
                length = _HEAP_ENTRY.size + size + -size % 8 if index else size  # 0 is free space.
                if not 0 < length <= end - at:
                    raise ValueError("an entry of its heap has a wrong size")
                at += length
        return super().readinto(buffer)


def _decoded(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _reaches_outside(path: str, how: str) -> ModelError:
    return ModelError(
        f"the HDF5 entry '{path}' is {how}. Keras never writes that, and it could read "
        "other files on this machine, so it is refused"
    )
