"""Layers that resize, crop and augment images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.sizes import larger, smaller
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.spatial import channels_last
from tensorkiln.frontends.keras.promotion import saturate
from tensorkiln.ir import F32, Declined

_RESIZE_OPS = {
    "bilinear": tf.ResizeBilinear,
    "nearest": tf.ResizeNearestNeighbor,
    "bicubic": tf.ResizeBicubic,
}
_FILTERS = {"bilinear": "triangle", "bicubic": "keyscubic"} | {
    name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")
}


def resize(
    x: Expr, sizes: Sequence[b.Size] | Expr, method: str = "bilinear", antialias: bool = False
) -> Expr:
    """Resizes as tf.image.resize does."""
    if x.rank == 3:
        return b.squeeze(resize(b.expand_dims(x, 0), sizes, method, antialias), 0)
    size = sizes if isinstance(sizes, Expr) else b.vector(sizes)
    if method == "area":
        return b.op(tf.ResizeArea, x, size)
    if method == "nearest" or (method in _RESIZE_OPS and not antialias):
        return b.op(_RESIZE_OPS[method], x, size, half_pixel_centers=True)
    if method not in _FILTERS:
        raise Declined(f"interpolation={method!r} is not supported")
    scale = b.cast(size, F32) / b.cast(b.vector(x.sizes[1:3]), F32)
    options = {"kernel_type": _FILTERS[method], "antialias": antialias}
    return b.op(tf.ScaleAndTranslate, x, size, scale, np.zeros(2, np.float32), **options)


def crop_center(x: Expr, height: b.Size, width: b.Size) -> Expr:
    top, left = (x.size(-3) - height) // 2, (x.size(-2) - width) // 2
    return x[..., top : top + height, left : left + width, :]


def _clamped(size: b.Size, limit: b.Size) -> b.Size:
    return larger(smaller(size, limit), 1)


def fit_aspect(
    x: Expr, size: Sequence[int], crops: bool = True, pads: bool = False, fill: float = 0
) -> Expr:
    """Crops or pads `x` evenly on both sides, to the aspect ratio of `size`."""
    (height, width), (rows, columns) = size, x.sizes[-3:-1]
    if crops:
        sizes = _clamped(columns * height // width, rows), _clamped(rows * width // height, columns)
        return crop_center(x, *sizes)
    if not pads:
        return x
    rows, columns = x.value.dim(-3), x.value.dim(-2)
    top = max(columns * height // width - rows, 0) // 2
    left = max(rows * width // height - columns, 0) // 2
    return b.pad(x, [*[(0, 0)] * (x.rank - 3), (top, top), (left, left), (0, 0)], fill)


@translates("Resizing", preprocesses=True)
@channels_last
def resizing(layer: Layer, x: Expr) -> Expr:
    size, fill = (layer["height"], layer["width"]), layer.get("fill_value", 0)
    layer.choice("fill_mode", "constant")
    crops, pads = layer.get("crop_to_aspect_ratio"), layer.get("pad_to_aspect_ratio")
    x = fit_aspect(x, size, crops, pads, fill)
    y = resize(x, size, layer["interpolation"], layer.get("antialias", False))
    if not layer.keras3 or x.element.is_float:
        return layer.floats(y)
    return rounded_like(x, y) if layer.since(3, 6) else b.cast(y, x.element)


def rounded_like(image: Expr, resized: Expr) -> Expr:
    """Rounds a resized image of integers back to integers, as Keras 3 does."""
    if resized.element is image.element or image.element.is_float:
        return resized
    return saturate(b.rint(resized), image.element)


@translates("CenterCrop", preprocesses=True)
@channels_last
def center_crop(layer: Layer, x: Expr) -> Expr:
    """Crops the center, or enlarges an image that is too small."""
    x, size = layer.floats(x), (layer["height"], layer["width"])
    found = x.shape[-3:-1] if layer.keras3 else (x.value.dim(-3), x.value.dim(-2))
    if all(n is None or n >= wanted for n, wanted in zip(found, size)):
        return crop_center(x, *size)
    return resize(fit_aspect(x, size), size)


@translates("RandomCrop", preprocesses=True)
@channels_last
def random_crop(layer: Layer, x: Expr) -> Expr:
    """Resizes the image, as Keras does at inference; since Keras 3.8, leaves it alone."""
    x, size = layer.floats(x), (layer["height"], layer["width"])
    return x if layer.since(3, 8) else resize(fit_aspect(x, size), size)


@translates(
    *("AugMix", "CutMix", "Equalization", "MaxNumBoundingBoxes", "MixUp", "Mosaic", "RandAugment"),
    *("RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast"),
    *("RandomElasticTransform", "RandomErasing", "RandomFlip", "RandomGaussianBlur"),
    *("RandomGrayscale", "RandomHeight", "RandomHue", "RandomInvert", "RandomPerspective"),
    *("RandomPosterization", "RandomRotation", "RandomSaturation", "RandomSharpness"),
    *("RandomShear", "RandomTranslation", "RandomWidth", "RandomZoom", "Solarization"),
    preprocesses=True,
)
def augmentation(layer: Layer, x: Expr) -> Expr:
    """Returns the image as floats: these layers change it only in training."""
    if layer.kind == "Equalization" and not layer.since(3, 8):
        raise Declined("before Keras 3.8 it also acted at inference, which is not supported")
    layer.disregard(*layer.options)
    return layer.floats(x)
