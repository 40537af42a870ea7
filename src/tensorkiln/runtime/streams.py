"""Streams at run time: threads, and the values that they hand each other.

All that can be awaited has `result()`, which gives a sequence of no value or one.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import Executor


@cache
def _threads(process: int) -> Executor:
    """Returns this process's pool. It is unbounded, since a stream may wait for any other."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(sys.maxsize, "tensorkiln-stream")


class Promise:
    """The writing end of a future."""

    def __init__(self) -> None:
        from concurrent.futures import Future  # With `logging`, it is slow to import.

        self.future: Future[Sequence[Any]] = Future()

    def keep(self, values: Sequence[Any]) -> list[Any]:
        self.future.set_result(values)
        return []


class Handle:
    """A function that runs on another thread."""

    def __init__(self, function: Callable[..., list[Any]], *arguments: Any) -> None:
        quiet = np.errstate(all="ignore")(function)
        self.result = _threads(os.getpid()).submit(quiet, *arguments).result


class Part(NamedTuple):
    """The future of one of a function's results."""

    handle: Handle
    place: int

    def result(self) -> list[Any]:
        return [self.handle.result()[self.place]]


def abandon(registers: Sequence[Any], error: BaseException) -> None:
    """Fails the futures of a failed function, and waits: no stream outlives its call."""
    for held in registers:
        if isinstance(held, Promise) and not held.future.done():
            held.future.set_exception(error)
    for held in registers:
        if isinstance(held, Handle):
            with suppress(Exception):
                held.result()
