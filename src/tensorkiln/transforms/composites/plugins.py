"""Runs the user's Python files, which register their definitions as they load."""

from __future__ import annotations

import os
import runpy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorkiln.dialects.composites import USERS, Function, describe, line_of
from tensorkiln.errors import DataError
from tensorkiln.ir import Op
from tensorkiln.rewrite import Rule


class _UserRule(Rule):
    def failure(self, op: Op, cause: Exception) -> Exception:
        file = self.function.__code__.co_filename
        place = f"{file}:{line_of(cause, file)}"
        return op.error(f"the plugin's rule {self.name} ({place}) failed: {describe(cause)}")


def composite(name: str) -> Callable[[Function], Function]:
    """Defines the TensorFlow op, custom Keras layer or Lambda of this name in terms of other ops.

    The function's positional parameters are tensors, and its keyword-only ones attributes.
    """
    if not isinstance(name, str):
        raise TypeError('write @composite("OpName"), with the name of the op or layer')
    return USERS.define(name)


def load_plugin(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the names that it defines."""
    file = os.fspath(path)
    if not Path(file).is_file():
        raise DataError(f"{file}: there is no such plugin file")
    try:
        return runpy.run_path(file, run_name=Path(file).stem)
    except (Exception, SystemExit) as error:
        line = line_of(error, file)
        place = f"{file}:{line}" if line else file
        raise DataError(f"{place}: the plugin failed to load: {describe(error)}") from error


@contextmanager
def plugins_loaded(paths: Iterable[str | os.PathLike[str]]) -> Iterator[list[Rule]]:
    """Gives their rules. Their composites last for this block, and reach no later conversion."""
    before = dict(USERS)
    try:
        defined = [x for path in paths for x in load_plugin(path).values()]
        yield [_UserRule(x.function) for x in defined if isinstance(x, Rule)]
    finally:
        USERS.clear()
        USERS.update(before)
