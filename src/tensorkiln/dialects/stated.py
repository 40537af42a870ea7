"""The base of ops whose results have the types that their maker states."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.ir import Op, Type


class Stated(Op):
    """Nothing is inferred, so it is made with `build`. Nor is it folded."""

    foldable = False

    def infer(self) -> Sequence[Type]:
        return [result.type for result in self.results]
