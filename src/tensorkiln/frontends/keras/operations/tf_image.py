"""The functions of tf.image, as Keras 2 applies them between layers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layers import images
from tensorkiln.frontends.keras.operations import arithmetic, arrays
from tensorkiln.frontends.keras.operations.arithmetic import Function
from tensorkiln.frontends.keras.operations.tf_layers import FUNCTIONS
from tensorkiln.frontends.keras.promotion import as_tensor, cast, floats
from tensorkiln.frontends.keras.serialization import element_named
from tensorkiln.ir import Declined, Op

_V1_RESIZES = {
    "bilinear": tf.ResizeBilinear,
    "nearest_neighbor": tf.ResizeNearestNeighbor,
    "bicubic": tf.ResizeBicubic,
}


def _resize(
    x: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Expr:
    if preserve_aspect_ratio:
        raise Declined("preserve_aspect_ratio=True is not supported")
    return images.resize(as_tensor(x), arrays.sizes(size), method, antialias)


def _v1_resize(kind: type[Op]) -> Function:
    def resize(
        x: Expr, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Expr:
        grid = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return b.op(kind, x, arrays.sizes(size), **grid)

    return resize


def _crop(
    x: Expr, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Expr:
    bottom, right = offset_height + target_height, offset_width + target_width
    return x[..., offset_height:bottom, offset_width:right, :]


def _pad(
    x: Expr, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Expr:
    rows = offset_height, target_height - offset_height - x.size(-3)
    columns = offset_width, target_width - offset_width - x.size(-2)
    return b.pad(x, [*[(0, 0)] * (x.rank - 3), rows, columns, (0, 0)])


def _crop_or_pad(x: Expr, target_height: int, target_width: int) -> Expr:
    height, width = min(x.value.dim(-3), target_height), min(x.value.dim(-2), target_width)
    offsets = (target_height - height) // 2, (target_width - width) // 2
    return _pad(images.crop_center(x, height, width), *offsets, target_height, target_width)


def _convert(x: Expr, dtype: str, saturate: bool = False) -> Expr:
    """Converts an image to floats, in which the greatest integer is 1."""
    if not element_named(dtype).is_float:
        raise Declined(f"dtype={dtype} is not supported")
    return cast(x, dtype) if x.element.is_float else cast(x, dtype) * (1 / np.iinfo(x.dtype).max)


def _standardize(x: Expr) -> Expr:
    x, count = floats(x), math.prod(x.value.dim(axis) for axis in (-3, -2, -1))
    mean, variance = nn.moments(x, (-3, -2, -1))
    return (x - mean) / b.maximum(b.sqrt(variance), count**-0.5)


def _crop_and_resize(
    x: Expr,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0,
) -> Expr:
    operands = x, floats(boxes), box_indices, arrays.sizes(crop_size)
    outside = float(extrapolation_value)
    return b.op(tf.CropAndResize, *operands, method=method, extrapolation_value=outside)


def _suppress(
    boxes: Expr,
    scores: Expr,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Expr]:
    return b.results(
        tf.CombinedNonMaxSuppression,
        *(boxes, scores, max_output_size_per_class, max_total_size),
        *(floats(iou_threshold), floats(score_threshold)),
        pad_per_class=pad_per_class,
        clip_boxes=clip_boxes,
    )


FUNCTIONS |= {f"compat.v1.image.resize_{way}": _v1_resize(op) for way, op in _V1_RESIZES.items()}
FUNCTIONS |= {
    "image.resize": _resize,
    "image.crop_to_bounding_box": _crop,
    "image.pad_to_bounding_box": _pad,
    "image.resize_with_crop_or_pad": _crop_or_pad,
    "image.flip_up_down": lambda x: arrays.flip(x, x.rank - 3),
    "image.flip_left_right": lambda x: arrays.flip(x, x.rank - 2),
    "image.convert_image_dtype": _convert,
    "image.per_image_standardization": _standardize,
    "image.rgb_to_grayscale": arithmetic.grayscale,
    "image.grayscale_to_rgb": lambda x: b.concat([x] * 3, -1),
    "image.rgb_to_hsv": lambda x: b.op(tf.RGBToHSV, x),
    "image.hsv_to_rgb": lambda x: b.op(tf.HSVToRGB, x),
    "image.crop_and_resize": _crop_and_resize,
    "image.extract_patches": arrays.patches,
    "image.combined_non_max_suppression": _suppress,
}
