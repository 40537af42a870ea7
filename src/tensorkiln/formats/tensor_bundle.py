"""TensorFlow's checkpoints: an index, and shards in which the tensors lie end to end."""

from __future__ import annotations

import math
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.formats.mapping import Array, map_file
from tensorkiln.formats.sstable import masked_crc32c, read_table, read_varint
from tensorkiln.formats.tf_protos import Message, parse_message
from tensorkiln.formats.tf_tensors import array_from_bytes, dtype_of, static_shape_of

_WAY_OUT = "Copy the whole model folder again, or export it again."


class TensorBundle:
    """Tensors by key, as read-only views of the mapped shards. Each is checked as it is read."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._shards: dict[int, Array] = {}
        path = prefix.with_name(f"{prefix.name}.index")
        try:
            self._entries = read_table(_map(path).tobytes())
            header = parse_message("BundleHeaderProto", self._entries.pop(b"", b""))
        except ValueError as error:
            raise ModelError(f"{path.name} is truncated or damaged: {error}. {_WAY_OUT}") from None
        if header.endianness:
            raise ModelError(f"{path.name} is big-endian. Export it on a little-endian machine.")
        self._shard_count: int = header.num_shards

    @property
    def keys(self) -> list[str]:
        return [key.decode(errors="replace") for key in self._entries if not key.startswith(b"\0")]

    def read(self, key: str) -> Array:
        try:
            entry = self._entry(key.encode())
            return self._assemble(key, entry) if entry.slices else self._stored(entry)
        except ValueError as error:
            raise ModelError(
                f"the checkpoint's tensor '{key}' cannot be read: {error}. {_WAY_OUT}"
            ) from None

    def _entry(self, key: bytes) -> Message:
        if key not in self._entries:
            raise ValueError("the index does not list it")
        return parse_message("BundleEntryProto", self._entries[key])

    def _stored(self, entry: Message) -> Array:
        name = f"{self._prefix.name}.data-{entry.shard_id:05}-of-{self._shard_count:05}"
        if entry.shard_id not in self._shards:
            self._shards[entry.shard_id] = _map(self._prefix.with_name(name))
        shard = self._shards[entry.shard_id]
        if not 0 <= entry.offset <= entry.offset + entry.size <= len(shard):
            raise ValueError(f"it lies past the end of {name}, which is truncated")
        data = shard[entry.offset : entry.offset + entry.size]
        dtype, shape = dtype_of(entry.dtype), static_shape_of(entry.shape)
        if dtype.hasobject:
            array, checksum = _strings(data.tobytes(), shape)
        else:
            array, checksum = array_from_bytes(data, dtype, shape), masked_crc32c(data)
        if checksum != entry.crc32c:
            raise ValueError(f"it fails its checksum, so {name} is damaged")
        return array

    def _assemble(self, key: str, entry: Message) -> Array:
        """Returns a partitioned tensor, from its slices."""
        shape, parts = static_shape_of(entry.shape), {}
        for stored in entry.slices:
            extents = [(x.start, x.length if x.HasField("length") else -1) for x in stored.extent]
            parts[tuple(extents)] = self._stored(self._entry(_slice_key(key, extents)))
        if sum(part.size for part in parts.values()) != math.prod(shape):
            raise ValueError("its slices do not add up to it")
        if math.prod(shape) > sum(map(len, self._shards.values())):
            raise ValueError("its slices are larger than the shards that hold them")
        whole = np.zeros(shape, dtype_of(entry.dtype))
        for place, part in parts.items():
            window = tuple(slice(at, None if size < 0 else at + size) for at, size in place)
            if len(window) != whole.ndim or whole[window].shape != part.shape:
                raise ValueError("a slice does not fit in it")
            whole[window] = part
        return whole


def _map(path: Path) -> Array:
    try:
        return map_file(path)
    except OSError as error:
        name = f"{path.parent.name}/{path.name}"
        raise ModelError(f"cannot read {name}: {error.strerror}. {_WAY_OUT}") from None


def _strings(data: bytes, shape: tuple[int, ...]) -> tuple[Array, int]:
    """Returns the strings and their checksum, given lengths, the lengths' checksum, and bytes."""
    lengths, at = [], 0
    for _ in range(math.prod(shape)):
        length, at = read_varint(data, at)
        lengths.append(length)
    bounds = list(accumulate(lengths, initial=at + 4))
    if bounds[-1] != len(data):
        raise ValueError("the lengths of its strings do not add up")
    strings = np.array([data[start:end] for start, end in pairwise(bounds)], object)
    return strings.reshape(shape), masked_crc32c(np.array(lengths, "<u4").tobytes(), data[at:])


def _slice_key(name: str, extents: list[tuple[int, int]]) -> bytes:
    """Encodes 0, the name, the rank, then each start and length, in TensorFlow's OrderedCode."""
    written = name.encode().replace(b"\0", b"\0\xff")
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + written + b"\0\x01" + bytes([1, len(extents)]) + numbers


def _ordered(number: int) -> bytes:
    """Encodes a leading one for each byte, a zero, then the number. -1 is a whole axis."""
    if number < 0:
        return b"\x7f"
    size = number.bit_length() // 7 + 1
    return (((1 << size) - 1) << 7 * size | number).to_bytes(size, "big")
