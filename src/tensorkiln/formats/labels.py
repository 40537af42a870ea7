"""The right answers to samples: class numbers, class names, one-hot rows or any array."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.formats.array_files import label_key, load_arrays
from tensorkiln.formats.mapping import Array
from tensorkiln.formats.tables import INDEX_NAMES, LABEL_NAMES, Table, is_number


def read_labels(labels: Any, files: Sequence[Path] = ()) -> Array:
    """Reads an array, an .npy, an .npz, or text with a label on each line.

    If a column names the samples' `files`, the rows are put in the order of those.
    """
    if not isinstance(labels, str | os.PathLike):
        return np.atleast_1d(labels)
    path = Path(labels)
    if path.suffix.lower() not in (".npy", ".npz"):
        return _whole_if_possible(_from_table(Table(path), files))
    if not isinstance(loaded := load_arrays(path), dict):
        return np.atleast_1d(loaded)
    if (key := next(iter(loaded)) if len(loaded) == 1 else label_key(loaded)) is None:
        raise DataError(f"{path} holds {len(loaded)} arrays; name that of the labels 'y'")
    return np.atleast_1d(loaded[key])


def class_numbers(labels: Array, names: Sequence[str], classes: int | None) -> Array:
    """Numbers labels that are names: by their place in `names`, or else in sorted order.

    `classes` is how many the model tells apart, where its output shows that.
    """
    if labels.dtype.kind not in "OSU":
        return labels
    texts = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels.flat]
    # macOS spells a folder's accents apart from their letters.
    texts, names = ([unicodedata.normalize("NFC", x) for x in each] for each in (texts, names))
    if not names:
        names = sorted(set(texts))
        if classes not in (None, len(names)):
            raise DataError(
                f"the labels name {len(names)} classes ({', '.join(names[:4])}"
                f"{', ...' * (len(names) > 4)}), but the model has {classes}; give class numbers, "
                "or all the names in order as --class-names"
            )
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := [text for text in texts if text not in numbers]:
        raise DataError(f"the label '{unknown[0]}' is not among the class names")
    return np.reshape([numbers[text] for text in texts], labels.shape)


def _from_table(table: Table, files: Sequence[Path]) -> Array:
    if not (rows := list(table)):
        raise DataError(f"{table.path} holds no labels")
    if len(rows) == 1 and not table.header:  # All on one line.
        rows = [rows[0]._replace(cells=[cell]) for cell in rows[0].cells]
    width = max(len(row.cells) for row in rows)
    columns = list(range(width))
    for column in range(width) if files and width > 1 else ():
        if order := _order_of(files, ["".join(x.cells[column : column + 1]) for x in rows]):
            rows = [rows[place] for place in order]
            columns.remove(column)
            break
    index = table.columns(INDEX_NAMES)
    columns = table.columns(LABEL_NAMES)[:1] or [x for x in columns if x not in index] or columns
    if len(columns) == 1:
        return table.column(rows, columns[0])
    if not all(is_number(table.cell(rows[0], column)) for column in columns):
        raise DataError(f"{table.path} has several columns; a header must name one 'label'")
    return np.array([[table.number(row, column) for column in columns] for row in rows])


def _order_of(files: Sequence[Path], cells: list[str]) -> list[int]:
    """Returns the cell that names each file, or nothing if the cells are not file names."""
    paths = [PurePosixPath(cell.replace("\\", "/")).parts for cell in cells]
    for depth in (2, 1):  # Files of one name may differ in their folder.
        places = {parts[-depth:]: place for place, parts in enumerate(paths)}
        keys = [x.parts[-depth:] for x in files]
        keys = [key if key in places else (*key[:-1], x.stem) for key, x in zip(keys, files)]
        if len(places) == len(cells) and len(places.keys() & keys) == len(files):
            return [places[key] for key in keys]
    if any(cell.lower().endswith(files[0].suffix.lower()) for cell in cells):
        missing = next((x for x, key in zip(files, keys) if key not in places), None)
        raise DataError(
            f"the labels have no row for {missing}" if missing else "the labels name a file twice"
        )
    return []


def _whole_if_possible(numbers: Array) -> Array:
    is_whole = numbers.dtype.kind == "f" and np.all((np.abs(numbers) < 2**53) & (numbers % 1 == 0))
    return numbers.astype(np.int64) if is_whole else numbers
