"""Layers that prepare images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr
from tensorkiln.importers.keras.layer import Layer, translates
from tensorkiln.importers.keras.layers.spatial import channels_last, per_axis
from tensorkiln.ir import F32, I32, Declined

_RESIZE_OPS = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
}
_FILTERS = {"bilinear": "triangle", "bicubic": "keyscubic"} | {
    name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")
}


def resize(
    x: Expr, sizes: Sequence[b.Size] | Expr, method: str = "bilinear", antialias: bool = False
) -> Expr:
    """As tf.image.resize does it."""
    if x.rank == 3:
        return b.squeeze(resize(b.expand_dims(x, 0), sizes, method, antialias), 0)
    size = sizes if isinstance(sizes, Expr) else b.vector(sizes)
    if method == "area":
        return b.op("ResizeArea", x, size)
    if method == "nearest" or (method in _RESIZE_OPS and not antialias):
        return b.op(_RESIZE_OPS[method], x, size, half_pixel_centers=True)
    if method not in _FILTERS:
        raise Declined(f"interpolation={method!r} is not supported")
    scale = b.cast(size, F32) / b.cast(b.vector(x.sizes[1:3]), F32)
    options = {"kernel_type": _FILTERS[method], "antialias": antialias}
    return b.op("ScaleAndTranslate", x, size, scale, np.zeros(2, np.float32), **options)


def _crop_center(x: Expr, height: b.Size, width: b.Size) -> Expr:
    top, left = (x.size(-3) - height) // 2, (x.size(-2) - width) // 2
    return x[..., top : top + height, left : left + width, :]


def _clamped(size: b.Size, limit: b.Size) -> b.Size:
    if isinstance(size, int) and isinstance(limit, int):
        return max(1, min(size, limit))
    return b.maximum(b.minimum(size, limit), 1)


def fit_aspect(
    x: Expr, size: Sequence[int], crops: bool = True, pads: bool = False, fill: float = 0
) -> Expr:
    """Cut or padded evenly on both sides, to the proportions of `size`."""
    (height, width), (rows, columns) = size, x.sizes[-3:-1]
    if crops:
        sizes = _clamped(columns * height // width, rows), _clamped(rows * width // height, columns)
        return _crop_center(x, *sizes)
    if not pads:
        return x
    rows, columns = x.value.dim(-3), x.value.dim(-2)
    top = max(columns * height // width - rows, 0) // 2
    left = max(rows * width // height - columns, 0) // 2
    return b.pad(x, [*[(0, 0)] * (x.rank - 3), (top, top), (left, left), (0, 0)], fill)


@translates("Resizing")
@channels_last
def resizing(layer: Layer, x: Expr) -> Expr:
    size, fill = (layer["height"], layer["width"]), layer.get("fill_value", 0)
    layer.choice("fill_mode", "constant")
    crops, pads = layer.get("crop_to_aspect_ratio"), layer.get("pad_to_aspect_ratio")
    x = fit_aspect(x, size, crops, pads, fill)
    y = resize(x, size, layer["interpolation"], layer.get("antialias", False))
    if not layer.keras3 or x.element.is_float:
        return layer.floats(y)
    if y.element is not x.element and layer.since(3, 6):
        y = b.clip(b.rint(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return b.cast(y, x.element)  # Keras 3 gives integer images back as integers.


@translates("CenterCrop")
@channels_last
def center_crop(layer: Layer, x: Expr) -> Expr:
    """An image that is too small is enlarged instead."""
    x, size = layer.floats(x), (layer["height"], layer["width"])
    found = x.shape[-3:-1] if layer.keras3 else (x.value.dim(-3), x.value.dim(-2))
    if all(n is None or n >= wanted for n, wanted in zip(found, size)):
        return _crop_center(x, *size)
    return resize(fit_aspect(x, size), size)


@translates("RandomCrop")
@channels_last
def random_crop(layer: Layer, x: Expr) -> Expr:
    """At inference it resizes; since Keras 3.8, it leaves the image alone."""
    x, size = layer.floats(x), (layer["height"], layer["width"])
    return x if layer.since(3, 8) else resize(fit_aspect(x, size), size)


@translates("AutoContrast")
@channels_last
def auto_contrast(layer: Layer, x: Expr) -> Expr:
    """Stretches each channel over the value range, unless it is all one value."""
    x, (least, greatest) = layer.floats(x), layer["value_range"]
    low, high = b.reduce_min(x, (1, 2), True), b.reduce_max(x, (1, 2), True)
    return b.where(high > low, (x - low) / (high - low) * (greatest - least) + least, x)


@translates("ContrastLimitedAdaptiveHistogramEqualization")
@channels_last
def equalize_tiles(layer: Layer, x: Expr) -> Expr:
    """Each tile's histogram gives a table of levels. A pixel blends its four nearest tiles'."""
    (least, greatest), grid = layer["value_range"], per_axis(layer["tile_grid_size"], 2)
    _, height, width, channels = x.sizes
    tile = [-(-x.value.dim(axis) // count) for axis, count in zip((1, 2), grid)]
    margins = [[0, 0], [0, tile[0] * grid[0] - height], [0, tile[1] * grid[1] - width], [0, 0]]
    levels = (
        (b.cast(x, F32) - least) / (greatest - least) * 255 if (least, greatest) != (0, 255) else x
    )
    levels = b.op("MirrorPad", b.cast(b.clip(levels, 0, 255), I32), margins, mode="SYMMETRIC")
    rows, columns = b.arange(levels.size(1))[:, None, None], b.arange(levels.size(2))[:, None]

    def entries(row: Expr, column: Expr) -> Expr:
        """Where each pixel's level is in a flat [batch, *grid, channels, 256]."""
        tiles = (b.arange(x.size(0))[:, None, None, None] * grid[0] + row) * grid[1] + column
        return (tiles * channels + b.arange(channels)) * 256 + levels

    own = b.reshape(entries(rows // tile[0], columns // tile[1]), [-1])
    total = b.product([x.size(0), *grid, channels, 256])
    counts = b.op("UnsortedSegmentSum", b.fill(own.sizes, 1.0), own, total)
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
    below, darkest = b.op("Cumsum", counts, 1), counts[:, :1]
    return b.clip((below - darkest) * 255 / b.where(darkest == pixels, 1, pixels - darkest), 0, 255)


def _nearest_tiles(places: Expr, size: int, count: int) -> list[tuple[Expr, Expr]]:
    """The tiles whose centers lie before and after each place, and their weights."""
    position = b.cast(places, F32) / size - 0.5
    before, weight = b.cast(b.floor(position), I32), position - b.floor(position)
    return [(b.maximum(before, 0), 1 - weight), (b.minimum(before + 1, count - 1), weight)]


@translates(
    *("AugMix", "CutMix", "Equalization", "MaxNumBoundingBoxes", "MixUp", "Mosaic", "RandAugment"),
    *("RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast"),
    *("RandomElasticTransform", "RandomErasing", "RandomFlip", "RandomGaussianBlur"),
    *("RandomGrayscale", "RandomHeight", "RandomHue", "RandomInvert", "RandomPerspective"),
    *("RandomPosterization", "RandomRotation", "RandomSaturation", "RandomSharpness"),
    *("RandomShear", "RandomTranslation", "RandomWidth", "RandomZoom", "Solarization"),
)
def augmentation(layer: Layer, x: Expr) -> Expr:
    """These change images only in training."""
    if layer.kind == "Equalization" and not layer.since(3, 8):
        raise Declined("before Keras 3.8 it also acted at inference, which is not supported")
    layer.disregard(*layer.options)
    return layer.floats(x)
