"""The user's samples, for each signature."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from tensorkiln.dialects.func import Signature, signatures
from tensorkiln.errors import DataError, UsageError, callers_code
from tensorkiln.formats.samples import Data, Preprocessing, Samples
from tensorkiln.ir import Module
from tensorkiln.runtime.values import Arrays, slots


class Feed:
    """`data` serves every signature, unless it is a dict with the data of each under its key."""

    def __init__(
        self, data: Data, module: Module, preprocessing: Preprocessing | None = None
    ) -> None:
        keys = {signature.key for signature in signatures(module)}
        if isinstance(data, Iterator) and len(keys) > 1:
            with callers_code():
                data = list(data)
        is_keyed = isinstance(data, Mapping) and set(data) == keys
        values = data.values() if isinstance(data, Mapping) else ()
        if not is_keyed and any(isinstance(x, str | os.PathLike) for x in values):
            raise UsageError(
                f"--calibration has data for {', '.join(map(str, data))}, but the signatures are "  # type: ignore[arg-type]
                f"{', '.join(sorted(keys))}; give data for each"
            )
        self._is_keyed = is_keyed
        self._data: Any = data if is_keyed else dict.fromkeys(keys, data)
        self._preprocessing = preprocessing
        self._streams: dict[str, Iterable[Arrays]] = {}
        self.ranges: dict[str, dict[str, list[float]]] = {}  # Of each input, as far as it was read.
        self.counts: dict[str, int | None] = {}  # Of the open streams, where it is known.

    def stream(self, signature: Signature) -> Iterable[Arrays]:
        """Returns a signature's samples, which may be readable only once."""
        key = signature.key
        if key not in self._streams:
            samples = Samples(self._data[key], slots(signature), self._preprocessing)
            self._streams[key], self.counts[key] = self._noting(samples, key), samples.count
        return self._streams[key]

    def _noting(self, samples: Iterable[Arrays], key: str) -> Iterator[Arrays]:
        ranges = self.ranges[key] = {}
        for sample in samples:
            for name, x in sample.items():
                if x.size and x.dtype.kind in "fiu":
                    ends = [x.min().item(), x.max().item(), *ranges.get(name, ())]
                    ranges[name] = [min(ends), max(ends)]
            yield sample

    def peek_where_it_fits(self, signature: Signature, count: int) -> list[Arrays]:
        """Returns no samples if the data serves all signatures, and does not suit this one."""
        try:
            return self.peek(signature, count)
        except DataError:
            if self._is_keyed:
                raise
            self._streams.pop(signature.key, None)  # Calibration will meet the error again.
            return []

    def peek(self, signature: Signature, count: int) -> list[Arrays]:
        """Returns the first samples, which stay in the stream."""
        rest = iter(self.stream(signature))
        first = [{name: x.copy() for name, x in sample.items()} for sample in islice(rest, count)]
        self._streams[signature.key] = chain(first, rest)
        return first
