"""A whole file: the flatbuffer, then buffers that do not fit in it, then a zip of other files."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

from tensorkiln.formats import flatbuffer
from tensorkiln.formats.flatbuffer import ALIGNMENT, Blob, Malformed, Reader, Record, Writer
from tensorkiln.formats.tflite import schema

MAX_INLINE_BYTES = flatbuffer.MAX_SIZE - (1 << 28)  # Of buffers; the rest is left for the graph.
MAX_UNZIPPED_GROWTH = 1 << 28
SPARE = bytes(16)  # XNNPACK reads up to this far past the last weight.


def read_model(data: memoryview) -> tuple[Record, dict[str, bytes]]:
    """Returns the model, with each buffer's bytes as its `data`, and the files zipped onto it."""
    if data[4:8] != schema.IDENTIFIER:
        raise Malformed(f"it lacks the identifier {schema.IDENTIFIER.decode()}")
    reader = Reader(data, schema.member)
    model = reader.root(schema.MODEL)
    if model["version"] != schema.VERSION:
        raise Malformed(f"its schema version is {model['version']}, not {schema.VERSION}")
    for buffer in model["buffers"]:
        if buffer["data"] is None and buffer["offset"] > 1:
            buffer["data"] = reader.array("B", buffer["size"], buffer["offset"])
    for subgraph in model["subgraphs"]:
        for operator in subgraph["operators"]:
            if (offset := operator["large_custom_options_offset"]) > 1:
                size = operator["large_custom_options_size"]
                operator["custom_options"] = reader.array("B", size, offset)
    return model, _unzip(data, reader.end)


def fits_inline(blobs: Sequence[Blob]) -> bool:
    return sum(blob.size + 2 * ALIGNMENT for blob in blobs) <= MAX_INLINE_BYTES


def write_model(
    model: Record, blobs: Sequence[Blob], files: Mapping[str, bytes]
) -> list[bytes | Blob]:
    """Returns the parts of the file, in order. `blobs` become the buffers from 1 on."""
    parts = _inline(model, blobs) if fits_inline(blobs) else _with_offsets(model, blobs)
    return [*parts, _zip(files, size_of(parts))] if files else parts


def size_of(parts: Sequence[bytes | Blob]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.size for part in parts)


def _inline(model: Record, blobs: Sequence[Blob]) -> list[bytes | Blob]:
    writer = Writer(schema.member)
    writer.add_bytes(SPARE)
    writer.add_blobs(blobs)
    return _finish(writer, model, [{"data": blob} for blob in blobs])


def _with_offsets(model: Record, blobs: Sequence[Blob]) -> list[bytes | Blob]:
    # Runtimes take a buffer at an offset for absent if it is empty.
    empty = [blob for blob in blobs if not blob.size]

    def head(offset: int) -> list[bytes | Blob]:
        writer = Writer(schema.member)
        writer.add_blobs(empty)
        buffers: list[Record] = []
        for blob in blobs:
            buffers.append({"offset": offset, "size": blob.size} if blob.size else {"data": blob})
            offset += blob.size + -blob.size % ALIGNMENT
        return _finish(writer, model, buffers)

    parts = head(size_of(head(ALIGNMENT)))  # Its size does not depend on the offsets in it.
    for blob in blobs:
        parts += blob, bytes(-blob.size % ALIGNMENT)
    return [*parts, SPARE]


def _finish(writer: Writer, model: Record, buffers: list[Record]) -> list[bytes | Blob]:
    whole = {**model, "version": schema.VERSION, "buffers": [{}, *buffers]}
    parts = writer.finish(whole, schema.MODEL, schema.IDENTIFIER)
    if writer.size > flatbuffer.MAX_SIZE:
        raise Malformed("its graph and options exceed the 2 GB that a flatbuffer holds")
    return parts


class _Tail(io.BytesIO):
    """The end of a file. Offsets in a zip count from the start of the file that it ends."""

    def __init__(self, start: int, content: bytes = b"") -> None:
        super().__init__(content)
        self.start = start

    def tell(self) -> int:
        return super().tell() + self.start

    def seek(self, offset: Any, whence: int = io.SEEK_SET, /) -> int:
        return super().seek(offset - self.start * (whence == io.SEEK_SET), whence) + self.start


def _zip(files: Mapping[str, bytes], start: int) -> bytes:
    import zipfile

    tail = _Tail(start)
    with zipfile.ZipFile(tail, "w") as archive:  # Uncompressed: runtimes use the files in place.
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return tail.getvalue()


def _unzip(data: memoryview, start: int) -> dict[str, bytes]:
    tail = bytes(data[start:])
    if b"PK\x03\x04" not in tail:
        return {}
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(_Tail(start, tail)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > len(tail) + MAX_UNZIPPED_GROWTH:
                raise ValueError(f"they unpack to over {MAX_UNZIPPED_GROWTH >> 20} MB")
            if {member.compress_type for member in members} - {0, zipfile.ZIP_DEFLATED}:
                raise ValueError("they are neither stored nor deflated")
            # Only a read of a given size stops at that size.
            return {x.filename: archive.open(x).read(x.file_size + 1) for x in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise Malformed(f"the files zipped onto its end cannot be read: {error}") from None
