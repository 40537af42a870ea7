"""Context managers that last for one call."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorkiln.rewrite import Rule


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would double the time of graph work for few cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def user_rules(plugins: Sequence[str | os.PathLike[str]]) -> Iterator[list[Rule]]:
    """Loads plugin files for the length of a block."""
    if not plugins:
        yield []
        return
    from tensorkiln.frontends.huggingface.families import FAMILIES
    from tensorkiln.transforms.composites.plugins import plugins_loaded

    before = dict(FAMILIES)
    try:
        with plugins_loaded(plugins) as rules:
            yield rules
    finally:
        FAMILIES.clear()
        FAMILIES.update(before)
