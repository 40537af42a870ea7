"""The base of ops whose result types are given explicitly."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import Op, Type


class Stated(Op):
    """An op that is neither inferred nor folded, and so is made with `build`."""

    foldable = False

    def infer(self) -> Sequence[Type]:
        return [result.type for result in self.results]
