"""Colour spaces and adjustments. The last axis holds the channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import Array, Op, Value


def _to_hsv(rgb: Array) -> Any:
    value, spread, brightest = rgb.max(-1), np.ptp(rgb, -1), rgb.argmax(-1)
    leans = np.roll(rgb, -1, -1) - np.roll(rgb, 1, -1)  # Toward the next primary, for each.
    lean = np.take_along_axis(leans, brightest[..., None], -1)[..., 0]
    hue = np.where(spread > 0, brightest / 3 + lean / (6 * spread), 0)
    return np.stack([hue + (hue < 0), np.where(value > 0, spread / value, 0), value], -1)


def _to_rgb(hue: Array, chroma: Array, value: Array) -> Any:
    """Converts to RGB. Each channel rises and falls once around the circle of hues."""
    ramps = [1, 1, 0, 0, 0, 1, 1], [0, 1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1, 0]
    shares = [np.interp(hue * 6, range(7), ramp) for ramp in ramps]
    return np.stack([value - chroma * (1 - share) for share in shares], -1)


class RGBToHSV(Op, name="tf.RGBToHSV"):
    images: Value

    def compute(self, images: Array) -> Any:
        return _to_hsv(images)


class HSVToRGB(Op, name="tf.HSVToRGB"):
    images: Value

    def compute(self, images: Array) -> Any:
        hue, saturation, value = np.moveaxis(images, -1, 0)
        return _to_rgb(hue, saturation * value, value)


class AdjustHue(Op, name="tf.AdjustHue"):
    images: Value
    delta: Value

    def compute(self, images: Array, delta: Array) -> Any:
        return _to_rgb((_to_hsv(images)[..., 0] + delta) % 1, np.ptp(images, -1), images.max(-1))


class AdjustSaturation(Op, name="tf.AdjustSaturation"):
    images: Value
    scale: Value

    def compute(self, images: Array, scale: Array) -> Any:
        hue, saturation, value = np.moveaxis(_to_hsv(images), -1, 0)
        return _to_rgb(hue, np.clip(saturation * scale, 0, 1) * value, value)


class AdjustContrastv2(Op, name="tf.AdjustContrastv2"):
    images: Value
    contrast_factor: Value

    def compute(self, images: Array, contrast_factor: Array) -> Any:
        mean = images.mean((-3, -2), np.float64, keepdims=True)
        return (images - mean) * contrast_factor + mean
