"""What convolutions and pools share: the attributes that place their windows."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.dialects.sizes import window_edges
from tensorkiln.frontends.onnx.node import (
    Ints,
    also_takes,
    only,
)
from tensorkiln.ir import (
    Declined,
)


class Geometry(NamedTuple):
    """`pads` has all the starts, and then all the ends."""

    kernel_shape: Ints = ()
    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()
    auto_pad: str = "NOTSET"

    def of_kernel(self, kernel: Expr) -> Geometry:
        sizes = tuple(kernel.value.dim(axis) for axis in range(2, kernel.rank))
        if self.kernel_shape not in ((), sizes):
            raise ValueError(
                f"its kernel is {list(sizes)}, but kernel_shape={list(self.kernel_shape)}"
            )
        return self._replace(kernel_shape=sizes)

    @property
    def window(self) -> Window:
        rank = len(self.kernel_shape)
        only("auto_pad", self.auto_pad, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = self.pads if self.pads and self.auto_pad != "VALID" else (0,) * (2 * rank)
        if min(pads, default=0) < 0 or {len(self.strides), len(self.dilations)} - {0, rank}:
            raise ValueError("its pads, strides or dilations do not suit its kernel")
        padding = Padding.SAME if self.auto_pad.startswith("SAME") else Padding.EXPLICIT
        edges = list(zip(pads[:rank], pads[rank:], strict=True))
        return Window(self.kernel_shape, self.strides or [1] * rank, padding, self.dilations, edges)

    def edges(self, x: Expr) -> list[tuple[int, int]]:
        """Returns the padding before and after each spatial axis."""
        edges: Any = window_edges(self.window, x.sizes[2:])
        if not all(isinstance(n, int) for ends in edges for n in ends):
            raise Declined(f"with auto_pad={self.auto_pad} and strides, it needs a static shape")
        return [(z, a) if self.auto_pad == "SAME_LOWER" else (a, z) for a, z in edges]

    def attributes(self, x: Expr) -> dict[str, Any]:
        """Returns it as nn ops take it."""
        window, same = self.window, self.auto_pad == "SAME_UPPER"
        pads = () if same else tuple(n for ends in self.edges(x) for n in ends)
        steps = {"strides": window.strides, "dilations": window.dilations}
        return {"channels_first": True, "pads": pads, "same": same, **steps}


windowed = also_takes(Geometry._fields)
