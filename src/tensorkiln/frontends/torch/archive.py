"""The `.pt2` file: a zip of a graph in JSON and raw weights. Its pickles are never opened."""

from __future__ import annotations

import json
import struct
import zipfile
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.formats.mapping import map_file
from tensorkiln.frontends.torch.graph import Meta
from tensorkiln.ir import BF16, MAX_CLAIMED, Array

SCHEMA_MAJOR = 8
MAX_JSON = 1 << 28  # Bytes. Parsed, JSON takes several times its size.
MAX_INFLATION = 100  # Of all compressed members together, over the size of the file.
_SAVE_AGAIN = "load it with torch.export.load, and save it again with PyTorch 2.9 or later"


class Archive:
    """Gives the exported program, and its parameters, buffers and constants by name."""

    def __init__(self, path: Path) -> None:
        self._path, self._data = path, np.frombuffer(map_file(path), np.uint8)
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_INFLATION * self._data.size:
            raise ModelError(f"its members claim over {MAX_INFLATION} times the size of the file")
        self._members = {member.filename.partition("/")[2]: member for member in members}
        self._contents: dict[str, Array] = {}
        if "archive_format" not in self._members:  # zipfile has found the end of an inner zip.
            raise zipfile.BadZipFile("its directory is missing")
        if "byteorder" in self._members and self._bytes("byteorder").tobytes() != b"little":
            raise ModelError("its weights are big-endian; export it on a little-endian machine")
        name = self._model_name()
        self.program = self._json(f"models/{name}.json")
        if (major := self.program["schema_version"]["major"]) != SCHEMA_MAJOR:
            raise ModelError(f"its schema has version {major}, and we read {SCHEMA_MAJOR}")
        self._stored: dict[str, tuple[str, Any]] = {}
        for kind in ("weights", "constants"):
            if (config := f"data/{kind}/{name}_{kind}_config.json") not in self._members:
                raise ModelError(f"its {kind} are pickled, and so are never loaded; {_SAVE_AGAIN}")
            for key, entry in self._json(config)["config"].items():
                self._stored[key] = f"data/{kind}/{entry['path_name']}", entry

    def _model_name(self) -> str:
        graphs = [x for x in self._members if x.startswith("models/") and x.endswith(".json")]
        if len(graphs) != 1:
            raise ModelError(f"it holds {len(graphs)} programs; save one with torch.export.save")
        return graphs[0].removeprefix("models/").removesuffix(".json")

    def _json(self, name: str) -> Any:
        if self._members[name].file_size > MAX_JSON:
            raise ModelError(f"its {name} has over {MAX_JSON:,} bytes")
        return json.loads(self._bytes(name).tobytes())

    def _bytes(self, name: str) -> Array:
        """Returns a member as a view of the mapped file, unless someone has compressed it."""
        if name in self._contents:
            return self._contents[name]
        member = self._members[name]
        if member.compress_type == zipfile.ZIP_STORED:
            lengths = struct.unpack_from("<HH", self._data.data, member.header_offset + 26)
            contents = self._data[member.header_offset + 30 + sum(lengths) :][: member.file_size]
        else:
            with zipfile.ZipFile(self._path) as archive:
                contents = np.frombuffer(archive.read(member), np.uint8)
        if member.CRC and zlib.crc32(contents.data) != member.CRC:  # PyTorch can leave it out.
            raise ModelError(f"its {name} is damaged: the checksum does not match")
        return self._contents.setdefault(name, contents)

    def storage_of(self, name: str) -> str:
        """Returns the member that holds a tensor. Tied tensors have the same."""
        return self._stored[name][0]

    def layout_of(self, name: str) -> Hashable:
        """Returns what tells tensors of one storage apart."""
        meta = Meta(self._stored[name][1]["tensor_meta"])
        return meta.element, meta.shape, tuple(meta.strides), meta.offset

    def tensor(self, name: str) -> Array:
        """Returns a view with the saved strides. NumPy lacks bfloat16, so that becomes float32."""
        member, entry = self._stored[name]
        if entry["use_pickle"]:
            raise ModelError(
                f"'{name}' is a tensor subclass or an object, saved as a pickle, which is never "
                "loaded; export the model with plain tensors"
            )
        meta = Meta(entry["tensor_meta"])
        dtype = np.dtype(np.uint16) if meta.element is BF16 else meta.element.dtype
        shape, data = meta.example_shape, self._bytes(member)
        if 0 in shape:
            return np.zeros(shape, np.float32 if meta.element is BF16 else dtype)
        strides = [stride * dtype.itemsize for stride in meta.strides]
        try:  # NumPy checks that the view lies within the data.
            array: Array = np.ndarray(
                shape, dtype, data.data, meta.offset * dtype.itemsize, strides
            )
        except (TypeError, ValueError):
            raise ModelError(f"the file lacks the data of '{name}'") from None
        if array.size > max(data.size, MAX_CLAIMED):
            raise ModelError(f"'{name}' repeats its data over {array.size:,} elements")
        if meta.element is BF16:
            return np.left_shift(array, 16, dtype=np.uint32)[...].view(np.float32)
        return array
