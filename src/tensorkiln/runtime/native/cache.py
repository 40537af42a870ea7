"""Compiled functions on disk. An entry is a header, then the layout, the code and the constants."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from tensorkiln.dialects.func import Func
from tensorkiln.errors import TensorkilnError
from tensorkiln.formats.atomic import replacing
from tensorkiln.formats.mapping import map_file, release
from tensorkiln.ir import Array, Quantized, Tensor, Value, unsplat
from tensorkiln.ir.weights import PackedArray
from tensorkiln.runtime.native import llvm
from tensorkiln.runtime.native.image import Entry, Extents, Group, Image, Layout, Port, pages

MAX_BYTES = 2 << 30  # Beyond this, the entries that were used longest ago go.
_PART = 8 << 20  # Bytes that one thread hashes.
_HEADER = struct.Struct("<32sQQQI")  # The key, the sizes of the three parts, and their checksum.


def key_of(function: Func, processor: llvm.Processor, extents: Extents | None = None) -> bytes:
    """Returns a digest of all that the code depends on, which names are no part of."""
    facts: list[object] = [_generator(), processor]
    arrays: list[Array] = []
    numbers: dict[Value | None, int] = {None: -1}

    def add_array(array: Array) -> None:
        distinct = array.packed if isinstance(array, PackedArray) else unsplat(array)
        facts.append((array.shape, distinct.shape, array.dtype.str, distinct.dtype.str))
        arrays.append(distinct)

    def define(value: Value) -> None:
        numbers[value] = len(numbers)
        facts.append(extents and extents.get(value))
        match value.type:
            case Tensor(shape, Quantized() as element):  # Printing its scales would be slow.
                add_array(element.scales)
                add_array(element.zero_points)
                layout = element.storage, element.limits, element.axis, element.block_size
                facts.append((shape, layout))
            case other:
                facts.append(other)

    for argument in function.arguments:
        define(argument)
    for op in function.body.walk():
        if op.constant is not None:
            add_array(op.constant)
        else:
            attributes = [getattr(op, name) for name in op.fields.attributes]
            facts.append((op.name, [numbers[x] for x in op.operands], attributes))
        for value in (*op.results, *(x for region in op.regions for x in region.arguments)):
            define(value)
    return _digest(facts, arrays)


def key_of_file(file: Array, processor: llvm.Processor) -> bytes:
    return _digest([_generator(), processor, "a file"], [file])


def _digest(facts: list[object], arrays: list[Array]) -> bytes:
    """Hashes large arrays in parts, on several threads: it is most of a cached load."""
    digest, parts = hashlib.sha256(repr(facts).encode()), []
    for array in arrays:
        data = array.ravel().view(np.uint8).data
        if len(data) < _PART // 16:
            digest.update(data)
        else:
            parts += [data[start : start + _PART] for start in range(0, len(data), _PART)]
    with ThreadPoolExecutor() as threads:
        for part in threads.map(hashlib.sha256, parts):
            digest.update(part.digest())
    return digest.digest()


@cache
def _generator() -> tuple[str, str]:
    """Returns LLVM's version and a hash of the runtime, so that an edit also starts afresh."""
    runtime = Path(__file__).parents[1]
    sources = [runtime.parent / "__init__.py", *sorted(runtime.rglob("*.py"))]
    return llvm.VERSION, hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def read(key: bytes) -> Image | None:
    """Returns the entry; None if it is absent, damaged, or writable by another user."""
    damage = OSError, RuntimeError, struct.error, TypeError, ValueError
    with suppress(*damage), _path(key).open("rb") as file:
        if not (_is_private(os.fstat(file.fileno())) and _is_private(_path(key).parent.stat())):
            return None
        stated_key, *sizes, checksum = _HEADER.unpack(file.read(_HEADER.size))
        if stated_key != key or _HEADER.size + sum(sizes) != os.fstat(file.fileno()).st_size:
            return None
        text, code = file.read(sizes[0]), file.read(sizes[1])
        arena_size, entries, start = json.loads(text)
        constants = pages(min(start, sizes[2]))
        file.readinto(constants.data)
        tables = map_file(Path(file.name))[file.tell() :]
        if _checksum(text, code, constants, tables) != checksum:
            return None
        release(tables)
        with suppress(OSError):
            os.utime(file.name)
        layout = Layout(arena_size, [_entry(*each) for each in entries], start)
        return Image(code, constants, layout, tables if len(tables) else None)
    return None


def _entry(inputs: Any, outputs: Any, first: int, groups: Any, faults: Any) -> Entry[Port]:
    ports = ([Port(*port) for port in side] for side in (inputs, outputs, faults))
    return Entry(next(ports), next(ports), first, [Group(*group) for group in groups], next(ports))


def write(key: bytes, image: Image) -> None:
    """Writes an entry. A failure is ignored, since it only costs time."""
    text, code, constants = json.dumps(image.layout).encode(), image.code, image.constants
    checksum = _checksum(text, code, constants)
    with suppress(OSError, RuntimeError, TensorkilnError):
        path = _path(key)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # It holds code that we will run.
        if not _is_private(path.parent.stat()):
            return
        path.unlink(missing_ok=True)  # Or the new entry would inherit its mode.
        with replacing(path) as file:
            Path(file.name).chmod(0o600)
            file.write(_HEADER.pack(key, len(text), len(code), len(constants), checksum))
            file.writelines([text, code, constants.data])
        _trim(path.parent)


def _is_private(status: os.stat_result) -> bool:
    """Tests that only this user may write there: the checksum shows damage, but can be forged."""
    if os.name != "posix":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(text: bytes, code: bytes, *constants: Array) -> int:
    head = google_crc32c.value(b"%d %d" % (len(text), len(code)) + text + code)
    return int(reduce(google_crc32c.extend, constants, head))


def _path(key: bytes) -> Path:
    """Raises RuntimeError for a user who has no home."""
    folder = os.environ.get("TENSORKILN_CACHE") or (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorkiln"
    )
    return Path(folder, "native", f"{key.hex()}.kernels")


def _trim(folder: Path) -> None:
    entries = {path: path.stat() for path in folder.glob("*.kernels")}
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        total += entries[path].st_size
        if total > MAX_BYTES:
            path.unlink()
