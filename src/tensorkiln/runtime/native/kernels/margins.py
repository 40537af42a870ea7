"""Writes the padding that windows read, so that they need no border code."""

from __future__ import annotations

from tensorkiln.runtime.native.kernels.map_reduce import lanes_for
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.views import Margin, Size, View, capacity_of


def fill_margin(plan: Plan, padded: View, margin: Margin) -> None:
    """Writes the border of a dense image. The arena is reused, so every call does this anew.

    It is costed as the whole image, so that each thread fills the rows that it will read.
    """
    batch, height, width, channels = padded.shape
    (top, bottom), (left, right) = margin.pads
    rows = padded.reshape(batch * height, width * channels)
    lanes = plan.target.lanes * 4 // padded.array.itemsize
    with plan.kernel([batch * height], padded.array.size) as b:
        filling = b.splat(margin.fill + padded.zero, padded.kind, lanes)
        sides, whole = [(0, left), (width - right, right)], [(0, width)]
        for (row,) in b.tasks():
            below_top = (row + (height - top)) % height  # The top rows count as the last.
            for runs in b.cases(below_top, height - top - bottom, height, sides, whole):
                for pixel, pixels in runs:
                    for start, count in b.chunks(pixels * channels, lanes):
                        b.at(rows, row, start + pixel * channels).scatter(filling, count)


def fill_band(plan: Plan, view: View, axis: int, length: Size, depth: int, fill: float) -> None:
    """Writes `fill` to the `depth` positions after `length` on an axis, as far as it has them."""
    lines = view.moveaxis(axis, 0)
    lines = lines if len(lines.shape) > 1 else lines[:, None]
    columns = lines.shape[-1]
    lanes = lanes_for(columns, plan.target.lanes * 4 // view.array.itemsize)
    with plan.kernel([depth, *lines.shape[1:-1]], 0) as b:
        filling, first = b.splat(fill + view.zero, view.kind, lanes), b.index(b.size(length))
        for step, *index in b.tasks():
            for _ in b.when(first + step < capacity_of(length)):
                for start, count in b.chunks(columns, lanes):
                    b.at(lines, first + step, *index, start).scatter(filling, count)
