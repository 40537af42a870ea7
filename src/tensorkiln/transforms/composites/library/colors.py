"""Colour spaces and adjustments."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.transforms.composites.library.registry import composite


def _hue_chroma_value(images: Expr) -> tuple[Expr, Expr, Expr]:
    red, green, blue = b.split(images, 3, -1)
    value = b.reduce_max(images, -1, keep_dims=True)
    chroma = value - b.reduce_min(images, -1, keep_dims=True)
    green_or_blue = b.where(green == value, blue - red + chroma * 2, red - green + chroma * 4)
    hue = b.op(tf.DivNoNan, b.where(red == value, green - blue, green_or_blue), chroma * 6)
    return b.where(hue < 0, hue + 1, hue), chroma, value


def _saturation(chroma: Expr, value: Expr) -> Expr:
    return b.op(tf.DivNoNan, chroma, b.relu(value))


def _rgb(hue: Expr, chroma: Expr, value: Expr) -> Expr:
    """Converts to RGB. A channel's shortfall is a trapezoid in the hue; red's is inverted."""
    shortfall = abs(hue * 6 - [3, 2, 4]) * [-1, 1, 1] + [2, -1, -1]
    return value - chroma * b.clip(shortfall, 0, 1)


@composite("RGBToHSV")
def rgb_to_hsv(images: Expr) -> Expr:
    hue, chroma, value = _hue_chroma_value(images)
    return b.concat([hue, _saturation(chroma, value), value], -1)


@composite("HSVToRGB")
def hsv_to_rgb(images: Expr) -> Expr:
    hue, saturation, value = b.split(images, 3, -1)
    return _rgb(hue, saturation * value, value)


@composite("AdjustHue")
def adjust_hue(images: Expr, delta: Expr) -> Expr:
    hue, chroma, value = _hue_chroma_value(images)
    turned = hue + delta
    return _rgb(turned - b.floor(turned), chroma, value)


@composite("AdjustSaturation")
def adjust_saturation(images: Expr, scale: Expr) -> Expr:
    hue, chroma, value = _hue_chroma_value(images)
    return _rgb(hue, b.clip(_saturation(chroma, value) * scale, 0, 1) * value, value)


@composite("AdjustContrastv2")
def adjust_contrast(images: Expr, factor: Expr) -> Expr:
    mean = b.reduce_mean(images, [-3, -2], keep_dims=True)
    return (images - mean) * factor + mean
