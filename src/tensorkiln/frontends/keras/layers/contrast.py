"""Layers that spread an image's levels over their range."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.spatial import channels_last, per_axis
from tensorkiln.ir import F32, I32


@translates("AutoContrast", preprocesses=True)
@channels_last
def auto_contrast(layer: Layer, x: Expr) -> Expr:
    """Stretches each channel over the value range, unless it is all one value."""
    x, (least, greatest) = layer.floats(x), layer["value_range"]
    low, high = b.reduce_min(x, (1, 2), True), b.reduce_max(x, (1, 2), True)
    return b.where(high > low, (x - low) / (high - low) * (greatest - least) + least, x)


@translates("ContrastLimitedAdaptiveHistogramEqualization", preprocesses=True)
@channels_last
def equalize_tiles(layer: Layer, x: Expr) -> Expr:
    """Equalizes each tile by its histogram, and blends each pixel from its four nearest tiles."""
    (least, greatest), grid = layer["value_range"], per_axis(layer["tile_grid_size"], 2)
    _, height, width, channels = x.sizes
    tile = [-(-x.value.dim(axis) // count) for axis, count in zip((1, 2), grid)]
    margins = [[0, 0], [0, tile[0] * grid[0] - height], [0, tile[1] * grid[1] - width], [0, 0]]
    levels = x
    if (least, greatest) != (0, 255):
        levels = (b.cast(x, F32) - least) / (greatest - least) * 255
    levels = b.op(tf.MirrorPad, b.cast(b.clip(levels, 0, 255), I32), margins, mode="SYMMETRIC")
    rows, columns = b.arange(levels.size(1))[:, None, None], b.arange(levels.size(2))[:, None]

    def entries(row: Expr, column: Expr) -> Expr:
        """Returns each pixel's index into a flattened [batch, *grid, channels, 256]."""
        tiles = (b.arange(x.size(0))[:, None, None, None] * grid[0] + row) * grid[1] + column
        return (tiles * channels + b.arange(channels)) * 256 + levels

    own = b.reshape(entries(rows // tile[0], columns // tile[1]), [-1])
    total = b.product([x.size(0), *grid, channels, 256])
    counts = b.op(tf.UnsortedSegmentSum, b.fill(own.sizes, 1.0), own, total)
    tables = b.reshape(_level_tables(counts, tile[0] * tile[1], layer["clip_limit"]), [-1])
    y = sum(
        b.gather(tables, entries(row, column)) * (row_weight * column_weight)
        for row, row_weight in _nearest_tiles(rows, tile[0], grid[0])
        for column, column_weight in _nearest_tiles(columns, tile[1], grid[1])
    )
    return b.cast(b.tensor(y)[:, :height, :width] * ((greatest - least) / 255) + least, x.element)


def _level_tables(counts: Expr, pixels: int, clip_limit: float) -> Expr:
    counts = b.reshape(counts, [-1, 256])
    if clip_limit > 0:  # What is over the limit is spread over all levels.
        clipped = b.minimum(counts, clip_limit * pixels / 256)
        counts = clipped + b.reduce_sum(counts - clipped, 1, True) / 256
    below, darkest = b.op(tf.Cumsum, counts, 1), counts[:, :1]
    return b.clip((below - darkest) * 255 / b.where(darkest == pixels, 1, pixels - darkest), 0, 255)


def _nearest_tiles(places: Expr, size: int, count: int) -> list[tuple[Expr, Expr]]:
    """Returns the tiles whose centers lie before and after each place, and their weights."""
    position = b.cast(places, F32) / size - 0.5
    before, weight = b.cast(b.floor(position), I32), position - b.floor(position)
    return [(b.maximum(before, 0), 1 - weight), (b.minimum(before + 1, count - 1), weight)]
