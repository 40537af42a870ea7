"""Runs the user's Python files, which register their definitions as they load."""

from __future__ import annotations

import os
import runpy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorkiln.dialects.tf.composites import USERS, Function, describe, line_of
from tensorkiln.errors import DataError


def composite(name: str) -> Callable[[Function], Function]:
    """Define the TensorFlow op, custom Keras layer or Lambda of this name in terms of other ops.

    The function's positional parameters are tensors, and its keyword-only ones attributes.
    """
    if not isinstance(name, str):
        raise TypeError('write @composite("OpName"), with the name of the op or layer')
    return USERS.define(name.removeprefix("tf."))


def load_plugin(path: str | os.PathLike[str]) -> None:
    file = os.fspath(path)
    if not Path(file).is_file():
        raise DataError(f"{file}: there is no such plugin file")
    try:
        runpy.run_path(file, run_name=Path(file).stem)
    except (Exception, SystemExit) as error:
        line = line_of(error, file)
        place = f"{file}:{line}" if line else file
        raise DataError(f"{place}: the plugin failed to load: {describe(error)}") from error


@contextmanager
def plugins_loaded(paths: Iterable[str | os.PathLike[str]]) -> Iterator[None]:
    """Their definitions last for this block, so that one conversion's do not reach the next."""
    before = dict(USERS)
    try:
        for path in paths:
            load_plugin(path)
        yield
    finally:
        USERS.clear()
        USERS.update(before)
