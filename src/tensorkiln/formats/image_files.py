"""Image files as arrays of the shape that a model's input has."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.formats.mapping import Array

SUFFIXES = {
    *(".jfif", ".jpe", ".jpeg", ".jpg", ".pjpeg", ".jp2", ".png", ".apng", ".webp", ".avif"),
    *(".bmp", ".dib", ".gif", ".pbm", ".pgm", ".pnm", ".ppm", ".tga", ".tif", ".tiff"),
}
_MODES: dict[int | None, str] = {1: "L", 3: "RGB", 4: "RGBA"}  # By the number of channels.


class Layout(NamedTuple):
    """The layout of one image in an input. A dynamic or missing dimension is None."""

    height: int | None
    width: int | None
    channels: int | None
    channel_axis: int | None


def layout_of(shape: tuple[int | None, ...]) -> Layout | None:
    """Returns the image layout of an input, with or without a batch axis; None if it has none."""
    has_batch = len(shape) == 4 or (len(shape) == 3 and shape[0] in (1, None))
    match shape[1:] if has_batch else shape:
        case height, width:
            return Layout(height, width, 1, None)
        case height, width, channels if channels in _MODES:
            return Layout(height, width, channels, -1)
        case channels, height, width if channels in (1, 3):
            return Layout(height, width, channels, 0)
    return None


def read_pixels(path: Path, layout: Layout, *, crops: bool) -> Array:
    """Reads [height, width, channels] from 0 to 255, stretched to fit unless it `crops`."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise DataError("images need Pillow: pip install 'tensorkiln[images]'") from None
    try:
        with Image.open(path) as file:
            image = _in_8_bits(ImageOps.exif_transpose(file)).convert(_MODES[layout.channels])
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path}: not a readable image: {error}") from error
    size = layout.width or image.width, layout.height or image.height
    fit = ImageOps.fit if crops else Image.Image.resize
    return np.atleast_3d(np.asarray(fit(image, size, Image.Resampling.BILINEAR)))


def _in_8_bits(image: Any) -> Any:
    """Scales 16-bit grey to 8 bits. Pillow does so for colour, but would clip grey at 255."""
    from PIL import Image

    if image.mode == "F" or (image.mode == "I" and image.getextrema()[1] >> 16):
        raise ValueError("32-bit pixels have no fixed range; save the samples as an .npy")
    if not image.mode.startswith("I"):
        return image
    return Image.fromarray((np.asarray(image).clip(0) >> 8).astype(np.uint8))
