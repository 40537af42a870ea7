"""Ops that read an image at computed positions. It is [batch, channels, *space]."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.dialects.nn.resize import Interpolation
from tensorkiln.dialects.tf.resampling import cubic_pieces
from tensorkiln.ir import I32, MaybeDims, Value

Taps = tuple[Expr, Expr]  # The pixels that a point reads and their weights, on the last axis.


class Outside(StrEnum):
    """What lies beyond an image's edges."""

    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


def _weighted_pixels(x: Expr, images: Expr, taps: Sequence[Taps]) -> Expr:
    """Returns [n, points, taps, channels], from each spatial axis's taps as [n, points, taps]."""
    places, weights = images[:, None, None], None
    for size, (along, shares) in zip(x.sizes[2:], taps):
        sizes = [*along.sizes[:2], places.size(2) * along.size(2)]
        places = b.reshape(places[..., None] * size + b.cast(along, I32)[:, :, None], sizes)
        if weights is not None:
            shares = b.reshape(weights[..., None] * shares[:, :, None], sizes)
        weights = shares
    assert weights is not None
    pixels = b.reshape(b.move_axis(x, 1, -1), [-1, x.size(1)])
    return b.gather(pixels, places) * b.cast(weights, x.element)[..., None]


class GridSample(NnOp, name="nn.grid_sample"):
    """Reads `x` at the points of `grid`, [batch, *space, coordinates].

    The coordinates name the last axis first. -1 and 1 are the image's edges, or with
    `align_corners` the centres of its outer pixels.
    """

    x: Value
    grid: Value
    method: Interpolation = Interpolation.LINEAR
    outside: Outside = Outside.ZEROS
    align_corners: bool = False

    def result_shape(self) -> MaybeDims:
        return (*self.x.dims[:2], *self.grid.dims[1:-1])

    def decompose(self, x: Expr, grid: Expr) -> Expr:
        batch, *space, _ = grid.sizes
        points = b.reshape(grid, [batch, b.product(space), x.rank - 2])
        axes = zip(b.split(points, x.rank - 2, 2)[::-1], x.sizes[2:])
        taps = [self._taps(along, b.cast(size, grid.element)) for along, size in axes]
        sampled = b.reduce_sum(_weighted_pixels(x, b.arange(batch), taps), 2)
        return b.move_axis(b.reshape(sampled, [batch, *space, x.size(1)]), -1, 1)

    def _taps(self, points: Expr, size: Expr) -> Taps:
        span = size - 1 if self.align_corners else size
        centers = (points + 1) * (span / 2)
        centers = centers if self.align_corners else centers - 0.5
        if self.method is Interpolation.NEAREST:
            places, weights = b.rint(centers), b.fill(centers.sizes, 1, centers.element)
        elif self.method is Interpolation.LINEAR:
            places = b.floor(centers) + np.arange(2)
            weights = 1 - abs(places - centers)
        else:
            places = b.floor(centers) + np.arange(-1, 3)
            distances = abs(places - centers)
            weights = b.where(distances < 1, *cubic_pieces(distances, 0, 0.75))
        if self.outside is Outside.REFLECTION:
            period = b.maximum(span * 2, 1)
            places = places % period
            places = b.minimum(places, (period if self.align_corners else period - 1) - places)
        inside = b.clip(places, 0, size - 1)
        if self.outside is Outside.ZEROS:
            weights = weights * b.relu(1 - abs(places - inside))
        return inside, weights


class RoiAlign(NnOp, name="nn.roi_align"):
    """Cuts each box (x1, y1, x2, y2) of `x[images]` into bins, and pools bilinear samples in each.

    A bin has `samples` along each axis, or with 0, one for each pixel that it spans. With
    `aligned`, pixel centres lie at halves. `is_max` takes the largest weighted pixel, as ONNX does.
    """

    x: Value
    boxes: Value
    images: Value
    bins: tuple[int, ...]
    scale: float = 1.0
    samples: int = 0
    aligned: bool = True
    is_max: bool = False

    def result_shape(self) -> MaybeDims:
        return (self.boxes.dims[0], self.x.dims[1], *self.bins)

    def decompose(self, x: Expr, boxes: Expr, images: Expr) -> Expr:
        corners = boxes * self.scale - (0.5 if self.aligned else 0)
        left, top, right, bottom = b.split(corners[:, :, None], 4, 1)
        height, width = self.bins
        rows = self._taps(top, bottom, [n // width for n in range(height * width)], x.size(2))
        columns = self._taps(left, right, list(range(width)) * height, x.size(3))
        pixels = _weighted_pixels(x, b.cast(images, I32), [rows, columns])
        pooled = (b.reduce_max if self.is_max else b.reduce_sum)(pixels, 2)
        return b.move_axis(b.reshape(pooled, [boxes.size(0), height, width, x.size(1)]), -1, 1)

    def _taps(self, start: Expr, end: Expr, bins: list[int], pixels: b.Size) -> Taps:
        """Returns as many samples for each box as the largest takes, repeating the last."""
        element, size = start.element, b.cast(pixels, start.element)
        step = (end - start if self.aligned else b.maximum(end - start, 1)) / (bins[-1] + 1)
        count = b.tensor(self.samples, element) if self.samples > 0 else b.ceil(step)
        most: b.Size = self.samples
        if self.samples <= 0:
            most = b.cast(b.maximum(b.reduce_max(count, range(3)), 1), I32)
        numbers = b.cast(b.arange(most), element)
        offsets = (b.minimum(numbers, count - 1) + 0.5) / b.maximum(count, 1)
        centers = start + (b.tensor(bins, element)[:, None] + offsets) * step
        counts = b.cast((centers >= -1) & (centers <= size) & (count > 0), element)
        if not self.is_max:
            counts = counts * b.cast(numbers < count, element) / b.maximum(count, 1)
        centers = b.clip(centers, 0, size - 1)
        low = b.floor(centers)
        weights = b.concat([(1 - (centers - low)) * counts, (centers - low) * counts], 2)
        return b.concat([low, b.minimum(low + 1, size - 1)], 2), weights
