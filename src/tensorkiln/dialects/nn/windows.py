"""What convolutions and pools share: any number of spatial axes, in either layout."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.windows import Padding, Pads, Window
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.ir import Dims, MaybeDim, MaybeDims, Value


class Spatial(NnOp):
    """`x` is [batch, *space, channels], or with `channels_first` [batch, channels, *space]."""

    x: Value
    channels_first: bool = False

    @property
    def space(self) -> Dims:
        return self.x.dims[2:] if self.channels_first else self.x.dims[1:-1]

    @property
    def channels(self) -> MaybeDim:
        return self.x.dims[1 if self.channels_first else -1]

    def shape_with(self, space: Iterable[MaybeDim], channels: MaybeDim) -> MaybeDims:
        batch = self.x.dims[0]
        return (batch, channels, *space) if self.channels_first else (batch, *space, channels)

    def decompose(self, x: Expr, *others: Any) -> Expr:
        if not self.channels_first:
            return self.channels_last(x, *others)
        return b.move_axis(self.channels_last(b.move_axis(x, 1, -1), *others), -1, 1)

    def channels_last(self, *operands: Any, **_: Any) -> Expr:
        """Returns the decomposition, where `x` and the result have their channels last."""
        raise NotImplementedError


class Windowed(Spatial):
    """Empty `strides` and `dilations` are ones. `pads` has a before and an after for each axis."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    same: bool = False  # Instead of `pads`: as much as gives ⌈size / stride⌉ windows, most after.

    def window_of(self, sizes: Sequence[int]) -> Window:
        if len(sizes) != len(self.space):
            raise ValueError(f"it needs an input of rank {len(sizes) + 2}, not {self.x.rank}")
        padding = Padding.SAME if self.same else Padding.EXPLICIT
        pads = list(zip(self.pads[::2], self.pads[1::2])) or [(0, 0)] * len(sizes)
        return Window(sizes, self.strides or [1] * len(sizes), padding, self.dilations, pads)


def pads_like_same(window: Window, pads: Pads, space: Dims) -> bool:
    """Returns whether SAME, which every runtime has, puts the windows just where `pads` does."""
    same = Window(window.sizes, window.strides, Padding.SAME, window.dilations)
    explicit = Window(window.sizes, window.strides, Padding.EXPLICIT, window.dilations, pads)
    if not all(isinstance(n, int) or stride == 1 for n, stride in zip(space, window.strides)):
        return False
    wanted = same.pads([n if isinstance(n, int) else 1 for n in space])
    starts_alike = all(ours[0] == theirs[0] for ours, theirs in zip(pads, wanted))
    return starts_alike and same.output_sizes(space) == explicit.output_sizes(space)


def per_axis_attribute(sizes: Sequence[int]) -> tuple[int, ...]:
    """Returns it as tf ops take it. One spatial axis is the width of an image of height 1."""
    return (1, *[1] * (len(sizes) == 1), *sizes, 1)


def as_image(x: Expr, apply: Callable[[Expr], Expr]) -> Expr:
    """Returns `apply(x)`, for ops that need at least two spatial axes."""
    return b.squeeze(apply(b.expand_dims(x, 1)), 1) if x.rank == 3 else apply(x)
