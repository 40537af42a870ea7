"""What happens to a kernel's results while they are in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.runtime.native.builder import Cursor
from tensorkiln.runtime.native.vectors import Register, joined
from tensorkiln.runtime.native.views import Size, View


class Stage(NamedTuple):
    """`function(value, *operands)`, where the operands broadcast to the result."""

    function: Callable[..., Register]
    operands: Sequence[View] = ()


class Epilogue(NamedTuple):
    """Stages, then the store. `views` are their operands and last the result, all of one shape."""

    stages: Sequence[Stage]
    views: list[View]

    @staticmethod
    def into(result: View, *stages: Stage) -> Epilogue:
        return Epilogue((), [result]).after(*stages)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.views[-1].shape

    @property
    def sizes(self) -> list[Size]:
        return self.views[-1].sizes

    def after(self, *stages: Stage) -> Epilogue:
        operands = [view.broadcast_to(self.shape) for stage in stages for view in stage.operands]
        return Epilogue((*stages, *self.stages), operands + self.views)

    def rearranged(self, rearrange: Callable[[View], View]) -> Epilogue:
        return Epilogue(self.stages, [*map(rearrange, self.views)])

    def parted(self, source: View, start: int, stop: int) -> tuple[View, Epilogue]:
        """Splits these axes of the result, and of a source that shares them, at their padding."""
        if not self.views[-1].lengths:
            return source, self
        sizes = self.views[-1].parted(start, stop)

        def split(view: View) -> View:
            return view.reshape(*view.shape[:start], *sizes, *view.shape[stop:])

        return split(source), self.rearranged(split)

    def finish(self, value: Register, cursors: Sequence[Cursor], count: int) -> None:
        """Runs the stages and stores the `count` elements at `cursors`, one for each view."""
        remaining = iter(cursors)
        for function, operands in self.stages:
            value = function(value, *(next(remaining).load(value.lanes, count) for _ in operands))
        next(remaining).store(value, count)

    def finish_row(self, vectors: list[Register], cursors: Sequence[Cursor], count: int) -> None:
        """Finishes adjacent registers as a few long vectors, so that their chains interleave."""
        start = 0
        while vectors:
            taken = 1 << min(len(vectors), 4).bit_length() - 1
            value, vectors = joined(vectors[:taken]), vectors[taken:]
            self.finish(value, [x.along(start) for x in cursors], min(value.lanes, count - start))
            start += value.lanes
