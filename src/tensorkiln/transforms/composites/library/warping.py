"""Crops and projective transforms: the places to read are computed, then gathered."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.tf.warping import FillMode
from tensorkiln.ir import F32, I32
from tensorkiln.transforms.composites.library.registry import composite


def _sampled(images: Expr, which: Expr, y: Expr, x: Expr, *, is_nearest: bool) -> Expr:
    """Samples image `which[n]`, as floats, at the positions `y[n]` and `x[n]` inside it."""
    _, height, width, channels = images.sizes
    flat = b.reshape(b.cast(images, F32), [-1, channels])

    def pixels(row: Expr, column: Expr) -> Expr:
        rows = (which * height)[:, None, None] + b.cast(row, I32)
        return b.gather(flat, rows * width + b.cast(column, I32))

    def between(low: Expr, high: Expr, place: Expr) -> Expr:
        return low + (high - low) * (place - b.floor(place))[..., None]

    def along(row: Expr) -> Expr:
        return between(pixels(row, b.floor(x)), pixels(row, b.ceil(x)), x)

    if is_nearest:
        return pixels(b.floor(y + 0.5), b.floor(x + 0.5))
    return between(along(b.floor(y)), along(b.ceil(y)), y)


def _box_places(start: Expr, end: Expr, count: Expr, size: Size) -> tuple[Expr, Expr]:
    """Returns the [boxes, count] positions to sample along an axis, and which are inside."""
    last = b.cast(size - 1, F32)
    # Rounding decides whether the last sample is still inside, so the ops are TensorFlow's.
    # A divisor that is not constant keeps the optimizer from regrouping them.
    span = (end - start) * last
    step = span / b.where(span == 0, 1, b.cast(b.maximum(count - 1, 1), F32))
    spread = start * last + b.cast(b.arange(count), F32) * step
    places = b.where(count > 1, spread, (start + end) * 0.5 * last)
    return b.clip(places, 0, last), (places >= 0) & (places <= last)


@composite("CropAndResize")
def crop_and_resize(
    image: Expr,
    boxes: Expr,
    box_ind: Expr,
    crop_size: Expr,
    *,
    method: str,
    extrapolation_value: float,
) -> Expr:
    _, height, width, _ = image.sizes
    top, left, bottom, right = b.split(boxes, 4, 1)
    y, y_inside = (each[:, :, None] for each in _box_places(top, bottom, crop_size[0], height))
    x, x_inside = (each[:, None, :] for each in _box_places(left, right, crop_size[1], width))
    crops = _sampled(image, box_ind, y, x, is_nearest=method == "nearest")
    return b.where((y_inside & x_inside)[..., None], crops, extrapolation_value)


def _brought_inside(place: Expr, size: Expr, mode: FillMode) -> Expr:
    if mode is FillMode.CONSTANT:
        return b.clip(place, -1, size)  # The border that holds the fill value.
    if mode is FillMode.REFLECT:
        turned = place % (size * 2)
        place = b.where(turned < size, turned, size * 2 - 1 - turned)
    elif mode is FillMode.WRAP:
        periods = b.op(tf.TruncateDiv, place, b.maximum(size - 1, 1))
        place = place - size * b.where(
            place < 0, periods - 1, b.where(place > size - 1, periods, 0)
        )
    return b.clip(place, 0, size - 1)


@composite("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def warp(
    images: Expr,
    transforms: Expr,
    size: Expr,
    fill_value: Expr | None = None,
    *,
    interpolation: str,
    fill_mode: FillMode,
) -> Expr:
    t = b.split(transforms[..., None], 8, 1)
    y, x = b.cast(b.arange(size[0]), F32)[:, None], b.cast(b.arange(size[1]), F32)
    depth = t[6] * x + t[7] * y + 1

    def source(axis: int, p: Expr, q: Expr, r: Expr) -> Expr:
        place = (p * x + q * y + r) / depth
        inside = _brought_inside(place, b.cast(images.size(axis), F32), fill_mode)
        return b.where(depth == 0, -1, inside)

    fill = 0 if fill_value is None else b.cast(fill_value, images.element)
    padded = b.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], fill)
    down, across = source(1, *t[3:6]), source(2, *t[:3])
    if is_nearest := interpolation == "NEAREST":  # Halves round away from zero.
        down, across = (b.sign(place) * b.floor(abs(place) + 0.5) for place in (down, across))
    sampled = _sampled(
        padded, b.arange(images.size(0)), down + 1, across + 1, is_nearest=is_nearest
    )
    return b.cast(sampled, images.element)
