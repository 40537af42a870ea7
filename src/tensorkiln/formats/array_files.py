"""The arrays of an .npy or an .npz, and their rows as samples."""

from __future__ import annotations

import mmap
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.formats import tables
from tensorkiln.formats.mapping import Array

MAX_UNMAPPED_BYTES = 1 << 24


class Rows(Sequence[dict[str, Array]]):
    def __init__(self, columns: dict[str, Array], length: int) -> None:
        self.columns, self.length = columns, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        row = range(self.length)[index]
        return {name: _read_row(column, row) for name, column in self.columns.items()}


def label_key(keys: Collection[str]) -> str | None:
    """Returns the name, if any, under which labels are saved beside samples."""
    found = {str(key).casefold(): key for key in keys}
    return next((found[name] for name in tables.LABEL_NAMES if name in found), None)


def gathered(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Lists samples that were saved one by one: as `NAME/0` and on, or by `savez(*samples)`."""
    places = [re.fullmatch(r"(.+/|arr_)(\d+)", str(key)) for key in arrays]
    groups: dict[str, dict[int, Any]] = {}
    for found, array in zip(places, arrays.values()):
        if found:
            groups.setdefault(found[1], {})[int(found[2])] = array
    runs = {x: group for x, group in groups.items() if 1 < len(group) == max(group) + 1}
    rest = {key: arrays[key] for key, x in zip(arrays, places) if not (x and x[1] in runs)}
    return rest | {x.rstrip("/"): [group[n] for n in sorted(group)] for x, group in runs.items()}


def column_of(samples: Any) -> Array:
    """Returns an array with a row for each sample, though they may differ in shape."""
    if isinstance(samples, list | tuple) and len({np.shape(x) for x in samples}) > 1:
        return np.fromiter(samples, object)
    return np.asarray(samples)


def _read_row(column: Array, row: int) -> Any:
    """Reads a row, then releases its mapped pages, so that memory does not grow with each."""
    owner: Any = column
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if column.flags.writeable or not hasattr(owner, "madvise"):
        return column[row]
    copy = column[row].copy()
    owner.madvise(mmap.MADV_DONTNEED)
    return copy


def load_arrays(path: Path) -> Array | dict[str, Array]:
    """Loads an .npy or an .npz, mapping large arrays."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return {name: _member(loaded, name) for name in loaded.files}
    except OSError as error:
        raise DataError(f"{path}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path}: not a whole .npy or .npz file of plain arrays; write one with numpy.save, "
            "or samples of different lengths with numpy.savez(file, *samples)"
        ) from error


def _member(archive: Any, name: str) -> Any:
    """Reads a member. A large one is unpacked into a temporary file that lasts while mapped."""
    entry = archive.zip.NameToInfo.get(f"{name}.npy")
    if entry is None or entry.file_size <= MAX_UNMAPPED_BYTES:
        return archive[name]
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "member.npy"
        with archive.zip.open(entry) as packed, path.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        return np.load(path, mmap_mode="r", allow_pickle=False)
