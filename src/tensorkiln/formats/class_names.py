"""The names of a classifier's classes, one on each line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Set
from pathlib import Path

from tensorkiln.errors import DataError

ClassNames = str | os.PathLike[str] | Iterable[str]  # A file, or the names themselves.


def read_class_names(given: ClassNames) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        try:
            lines = Path(given).read_text("utf-8-sig").rstrip().split("\n")
        except OSError as error:
            raise DataError(f"{given}: {error.strerror}") from error
        except UnicodeDecodeError:
            raise DataError(f"{given}: it is not UTF-8 text; save it in that encoding") from None
        place = f"{given}: line"
    else:
        if isinstance(given, Mapping | Set):
            raise DataError("class_names takes a file, or a list of names in the classes' order")
        lines, place = [*map(str, given)] or [""], "class_names: name"
    names = tuple(line.strip() for line in lines)
    for number, name in enumerate(names, 1):
        if not name:
            raise DataError(f"{place} {number} is blank, but each class needs a name")
        if re.search(r"[\x00-\x08\n-\x1f]", name):
            raise DataError(f"{place} {number} holds a control character; use plain UTF-8 text")
    return names
