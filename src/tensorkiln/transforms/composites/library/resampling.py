"""Resizes, one axis at a time: each new pixel is a weighted sum of a few old ones.

The positions and weights are written as ops, so that they fold where the sizes are static, and are
computed by the model where they are dynamic.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.tf.resampling import CUBIC_STEPS, ResamplingKernel, cubic_pieces
from tensorkiln.ir import F32, I32
from tensorkiln.transforms.composites.library.registry import composite


def _sizes(x: Expr, size: Expr) -> Iterator[tuple[int, Expr, Expr]]:
    """Yields each spatial axis, with its old and its new size as floats."""
    for axis in (1, 2):
        yield axis, b.cast(x.size(axis), F32), b.cast(size[axis - 1], F32)


def _counting(limit: Expr) -> Expr:
    return b.cast(b.arange(b.cast(limit, I32)), F32)


def _step(old: Expr, new: Expr, align_corners: bool) -> Expr:
    return b.where(new > 1, (old - 1) / b.maximum(new - 1, 1), old) if align_corners else old / new


def _blend(x: Expr, axis: int, pixels: Expr, weights: Expr) -> Expr:
    """Sums `pixels` by `weights`, both [new size, taps]. Pixels beyond the edge repeat it."""
    indices = b.clip(b.cast(pixels, I32), 0, x.size(axis) - 1)
    taps = b.gather(b.cast(x, F32), indices, axis)
    return b.reduce_sum(taps * weights[..., *[None] * (3 - axis)], axis + 1)


def _normalized(weights: Expr, pixels: Expr, old: Expr) -> Expr:
    """Normalizes the weights over the pixels that are inside the image."""
    weights = b.where((pixels >= 0) & (pixels < old), weights, 0)
    return b.op(tf.DivNoNan, weights, b.reduce_sum(weights, 1, keep_dims=True))


@composite("ResizeArea")
def resize_area(x: Expr, size: Expr, *, align_corners: bool) -> Expr:
    if not align_corners and (block := _whole_block(x, size)):
        window = [1, *block, 1]
        return b.op(tf.AvgPool, b.cast(x, F32), ksize=window, strides=window, padding="VALID")
    for axis, old, new in _sizes(x, size):
        step, places = _step(old, new, align_corners), _counting(new)[:, None]
        start, end = places * step, (places + 1) * step
        pixels = b.floor(start) + _counting(b.ceil(step) + 1)
        covered = b.relu(b.minimum(end, pixels + 1) - b.maximum(start, pixels))
        x = _blend(x, axis, pixels, covered / step)
    return x


def _whole_block(x: Expr, size: Expr) -> list[int]:
    """Returns the old pixels in a new one, if they are known and whole."""
    if size.value.constant is None:
        return []
    pairs = zip(x.shape[1:3], size.value.ints)
    block = [old // new for old, new in pairs if old and new and old % new == 0]
    return block if len(block) == 2 else []


def _cubic(x: Expr, blur: float, ringing: float) -> Expr:
    return b.where(x < 1, *cubic_pieces(b.minimum(x, 2), blur, ringing))


@composite("ResizeBicubic")
def resize_bicubic(x: Expr, size: Expr, *, align_corners: bool, half_pixel_centers: bool) -> Expr:
    half = half_pixel_centers / 2
    for axis, old, new in _sizes(x, size):
        exact = (_counting(new)[:, None] + half) * _step(old, new, align_corners) - half
        centers = b.rint(exact * CUBIC_STEPS) / CUBIC_STEPS
        pixels = b.floor(centers) + np.arange(-1, 3)
        weights = _cubic(abs(pixels - centers), 0, 0.5 if half_pixel_centers else 0.75)
        x = _blend(x, axis, pixels, _normalized(weights, pixels, old) if half else weights)
    return x


def _kernel_weights(kernel: ResamplingKernel, x: Expr) -> Expr:
    match kernel:
        case ResamplingKernel.GAUSSIAN:
            return b.where(x < kernel.radius, b.exp(b.square(x) * -2), 0)
        case ResamplingKernel.BOX:
            return (b.sign(0.5 - x) + 1) * 0.5
        case ResamplingKernel.TRIANGLE:
            return b.relu(1 - x)
        case ResamplingKernel.KEYS_CUBIC:
            return _cubic(x, 0, 0.5)
        case ResamplingKernel.MITCHELL_CUBIC:
            return _cubic(x, 1 / 3, 1 / 3)
    angle = b.maximum(x, 1e-4) * math.pi
    lanczos = b.sin(angle) * b.sin(angle / kernel.radius) * kernel.radius / b.square(angle)
    return b.where(x < kernel.radius, lanczos, 0)


@composite("ScaleAndTranslate")
def scale_and_translate(
    x: Expr,
    size: Expr,
    scale: Expr,
    translation: Expr,
    *,
    kernel_type: ResamplingKernel,
    antialias: bool,
) -> Expr:
    for axis, old, new in _sizes(x, size):
        step = 1 / scale[axis - 1]
        width = b.maximum(step, 1) if antialias else b.tensor(1.0)
        reach = width * kernel_type.radius
        centers = (_counting(new)[:, None] + 0.5) * step - step * translation[axis - 1]
        taps = b.minimum(b.floor(reach * 2) + 1, old)
        pixels = b.relu(b.ceil(centers - reach - 0.5)) + _counting(taps)
        weights = _kernel_weights(kernel_type, abs(pixels + 0.5 - centers) * (1 / width))
        weights = b.where((centers >= 0) & (centers <= old), weights, 0)
        x = _blend(x, axis, pixels, _normalized(weights, pixels, old))
    return x
