"""CSV files of samples or of labels, as spreadsheets, pandas and NumPy write them."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.formats.mapping import Array

SUFFIXES = {".csv", ".tsv"}
LABEL_NAMES = ("label", "labels", "y", "target", "targets", "class", "category")  # Likeliest first.
INDEX_NAMES = ("", "unnamed:0", "id", "index")
_ROWS_STUDIED = 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]


def text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from file
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise DataError(f"{path}: it is not UTF-8 text; save it in that encoding") from None


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


class Table:
    """Yields the rows below the header, reading the file again each time.

    A header is a row that names a label or one of the `known` columns, or has only words above
    rows with numbers. Titles above it, blank rows and comments are passed over.
    """

    def __init__(self, path: Path, known: Collection[str] = ()) -> None:
        self.path, self.delimiter, self._start = path, _delimiter(path), 0
        first = list(islice(self, _ROWS_STUDIED))
        header = _header(first, {*LABEL_NAMES, *map(column_key, known)})
        self.header = header.cells if header else []
        self._start = header.line if header else 0
        self._length = sum(1 for _ in self)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        reader = csv.reader(text_lines(self.path), delimiter=self.delimiter, skipinitialspace=True)
        try:
            for cells in ([cell.strip() for cell in row] for row in reader):
                while cells and not cells[-1]:
                    cells.pop()
                if cells and reader.line_num > self._start and not re.match("#( |$)", cells[0]):
                    yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise DataError(f"{self.path}: line {reader.line_num}: {error}") from None

    def columns(self, names: Collection[str]) -> list[int]:
        """Returns the columns that the header gives one of `names`, in the order of those."""
        keys = [*map(column_key, self.header)]
        return [place for name in names for place, x in enumerate(keys) if x == column_key(name)]

    def cell(self, row: Row, column: int) -> str:
        if not (cell := "".join(row.cells[column : column + 1])):
            raise DataError(f"{self.path}: line {row.line} has nothing in column {column + 1}")
        return cell

    def column(self, rows: Iterable[Row], column: int) -> Array:
        """Reads names, unless most cells are numbers: then all must be."""
        cells = [self.cell(row, column) for row in rows]
        is_names = 2 * sum(map(is_number, cells)) < len(cells)
        return np.array(cells if is_names else [self.number(row, column) for row in rows])

    def number(self, row: Row, column: int) -> float:
        """Reads a cell. Where semicolons part the cells, a comma is the decimal point."""
        cell = self.cell(row, column)
        try:
            return float(cell.replace(",", ".") if self.delimiter == ";" else cell)
        except ValueError:
            raise DataError(
                f"{self.path}: line {row.line}, column {column + 1}: '{cell}' is not a plain "
                "number, such as 1234.5"
            ) from None


def _delimiter(path: Path) -> str:
    """Returns the one that most of the first lines have. Spaces part only numbers."""
    lines = [re.sub('"[^"]*"', "_", x) for x in islice(text_lines(path), _ROWS_STUDIED)]
    lines = [line.strip(" \n") for line in lines if line.strip() and not line.startswith("# ")]
    if all(is_number(word) and "," not in word for line in lines[1:] for word in line.split(" ")):
        return " " if any(" " in line for line in lines[1:]) else ","
    return max("\t;|,", key=lambda mark: sum(mark in line for line in lines) or -(mark != ","))


def _header(rows: list[Row], known: set[str]) -> Row | None:
    has_numbers = [any(map(is_number, row.cells)) for row in rows]
    words = has_numbers.index(True) if any(has_numbers) else len(rows)
    if 0 < words < len(rows) and all(has_numbers[words:]):
        width = len(rows[words].cells)  # A row of units may lie between the header and the data.
        named = (row for row in rows[:words] if not known.isdisjoint(map(column_key, row.cells)))
        wide = (row for row in rows[:words] if len(row.cells) >= width)
        header = next(chain(named, wide), rows[words - 1])
        return header._replace(line=rows[words - 1].line)
    for place, row in enumerate(rows[: words + 1]):
        is_first = all(len(above.cells) < len(row.cells) for above in rows[:place])
        if is_first and not known.isdisjoint(map(column_key, row.cells)):
            return row
        # pandas numbers the columns that have no names.
        cells = row.cells[not row.cells[0] :]
        is_numbered = cells == [*map(str, range(len(cells)))]
        if is_first and is_numbered and (len(cells) > 2 or not row.cells[0]):
            return row
    return None
