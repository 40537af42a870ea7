"""The rows of a CSV file as a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.formats.mapping import Array
from tensorkiln.formats.tables import INDEX_NAMES, LABEL_NAMES, Row, Table, is_number

Sizes = tuple[int | None, ...]
TEXT_NAMES = "text", "sentence"


class TableSamples:
    """A row is one sample: the elements of the only input, or a named column for each input.

    Where the model `takes_text`, it is the row's `text` column.
    """

    def __init__(self, path: Path, shapes: Mapping[str, Sizes | None], takes_text: bool) -> None:
        self._table = table = Table(path, [*shapes, *TEXT_NAMES * takes_text])
        self._shapes = {name: _of_one_sample(shape) for name, shape in shapes.items()}
        self._text = table.columns(TEXT_NAMES) if takes_text else []
        self._named = {name: table.columns([name]) for name in shapes if len(shapes) > 1}
        if not self._text and (missing := [x for x, found in self._named.items() if not found]):
            raise DataError(f"{path} has no column named '{missing[0]}', which the model takes")
        self._label, self._ignored = self._other_columns()

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Any]:
        for row in self._table:
            if self._text:
                yield self._table.cell(row, self._text[0])
                continue
            width = len(row.cells) if self._size is None else len(self._table.header)
            places = range(max(width, len(row.cells)))
            rest = [place for place in places if place not in (*self._label, *self._ignored)]
            yield {
                name: self._read(row, name, self._named.get(name, rest)) for name in self._shapes
            }

    def labels(self) -> Array | None:
        return self._table.column(self._table, self._label[0]) if self._label else None

    @property
    def _size(self) -> int | None:
        """Returns how many numbers the only input takes, if that is fixed."""
        shape = next(iter(self._shapes.values()), ())
        return None if -1 in shape or self._named or self._text else math.prod(shape)

    def _other_columns(self) -> tuple[list[int], list[int]]:
        """Returns the column of labels, and those to ignore, if the input can spare them."""
        table, taken = self._table, {x for found in self._named.values() for x in found}
        first = next(iter(table), Row(0, [])).cells
        spare = math.inf if self._size is None else max(len(table.header), len(first)) - self._size
        label = [x for x in table.columns(LABEL_NAMES) if x not in taken]
        index = table.columns(INDEX_NAMES)
        words = [x for x, cell in enumerate(first) if cell and not is_number(cell) and self._size]
        words = [x for x in words if x not in (*label, *index)]
        # Among features, "y" may well be a coordinate. "label" never is.
        has_label = spare > 0 or bool(table.columns(LABEL_NAMES[:2]))
        label = (label or words * (len(words) == 1))[:has_label]
        others = [x for x in (*index, *words) if x not in label]
        return label, others if spare > len(label) else [x for x in index if not table.header[x]]

    def _read(self, row: Row, name: str, columns: list[int]) -> Array:
        numbers = np.array([self._table.number(row, column) for column in columns])
        try:
            return numbers.reshape(shape := self._shapes[name])
        except ValueError:
            wanted = abs(math.prod(shape))
            raise DataError(
                f"{self._table.path}: line {row.line} has {numbers.size} values for '{name}', "
                f"which takes {'a multiple of ' * (-1 in shape)}{wanted}. A header must name any "
                "other column 'label' or 'id'"
            ) from None


def _of_one_sample(shape: Sizes | None) -> tuple[int, ...]:
    """Returns the shape for `reshape`: the last dynamic dimension is −1, and any other is 1."""
    sizes = [None] if shape is None else list(shape)
    dynamic = [axis for axis, size in enumerate(sizes) if size is None and (axis or not sizes[1:])]
    return tuple(-1 if [axis] == dynamic[-1:] else size or 1 for axis, size in enumerate(sizes))
