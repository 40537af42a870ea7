"""LevelDB's sorted table, which is the index of a checkpoint. Faults raise ValueError.

A table is data blocks, an index block that locates them, and a footer that locates the index.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import google_crc32c

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
FOOTER_SIZE = 48
TRAILER_SIZE = 5  # After each block: its compression, and a checksum.
MAX_KEY_GROWTH = 64  # Bytes of keys for each of a block's. Writers store every 16th key whole.


def masked_crc32c(*parts: Any) -> int:
    """Returns the checksum as it is stored: rotated and offset. Arrays of bytes are not copied."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Returns the number at `at`, and where it ends."""
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise ValueError("a number is cut short")


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < FOOTER_SIZE or not data.endswith(MAGIC):
        raise ValueError("it does not end as a checkpoint's index does")
    footer = data[-FOOTER_SIZE:]
    _, _, after_meta_index = _read_handle(footer, 0)
    index = _read_block(data, *_read_handle(footer, after_meta_index)[:2])
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _entries(index):
        offset, size, _ = _read_handle(handle, 0)
        if offset < end:
            raise ValueError("its blocks overlap")
        table.update(_entries(_read_block(data, offset, size)))
        end = offset + size
    return table


def _read_handle(data: bytes, at: int) -> tuple[int, int, int]:
    """Returns a block's offset and size, and where they end."""
    offset, at = read_varint(data, at)
    size, at = read_varint(data, at)
    return offset, size, at


def _read_block(data: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + TRAILER_SIZE > len(data):
        raise ValueError("a block lies past its end")
    stored = int.from_bytes(data[end + 1 : end + TRAILER_SIZE], "little")
    if masked_crc32c(data[offset : end + 1]) != stored:
        raise ValueError("a block fails its checksum")
    if data[end]:
        raise ValueError("a block is compressed, which TensorFlow's checkpoints never are")
    return data[offset:end]


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields a block's entries. Each key is stored as a suffix to a prefix of the previous key."""
    restart_count = int.from_bytes(block[-4:], "little")
    at, end, key = 0, len(block) - 4 * (restart_count + 1), b""
    room = MAX_KEY_GROWTH * len(block)
    while at < end:
        shared, at = read_varint(block, at)
        added, at = read_varint(block, at)
        size, at = read_varint(block, at)
        if shared > len(key) or at + added + size > end:
            raise ValueError("an entry lies outside its block")
        if (room := room - shared) < 0:
            raise ValueError("its keys unfold to more than a checkpoint's do")
        key = key[:shared] + block[at : at + added]
        at += added + size
        yield key, block[at - size : at]
