"""Reads a safetensors file as views of its mapping. The library copies, and lacks bfloat16."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorkiln.formats.mapping import Array, map_file

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.
FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Entry(NamedTuple):
    dtype: str  # In the format's spelling.
    array: Array | None  # Of floats only. bfloat16 comes as its bits, in uint16.


def read_safetensors(path: Path) -> dict[str, Entry]:
    """Returns each tensor by name. Raises ValueError with a clause, or OSError."""
    data = map_file(path)
    size = int.from_bytes(data[:8].tobytes(), "little")
    if not 2 <= size <= min(len(data) - 8, MAX_HEADER_BYTES):
        raise ValueError("it does not start with a header")
    body, entries = data[8 + size :], {}
    try:
        header = json.loads(data[8 : 8 + size].tobytes())
        header.pop("__metadata__", None)
        for name, fields in header.items():
            kind, shape, (start, stop) = fields["dtype"], fields["shape"], fields["data_offsets"]
            if not 0 <= start <= stop <= len(body):
                raise ValueError(f"the tensor '{name}' lies past its end")
            array = None
            if kind in FLOATS:
                dtype = np.dtype(FLOATS[kind])
                if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != stop - start:
                    raise ValueError(f"the tensor '{name}' does not fill its bytes")
                array = body[start:stop].view(dtype).reshape(shape)
            entries[name] = Entry(kind, array)
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise ValueError("its header is no table of tensors") from None
    return entries
