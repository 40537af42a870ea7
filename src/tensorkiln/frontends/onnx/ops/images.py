"""Resizing, sampling and the selection of boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.nn.resize import Grid, Interpolation, Rounding
from tensorkiln.dialects.nn.sampling import GridSample, Outside, RoiAlign
from tensorkiln.frontends.onnx.node import (
    MICROSOFT,
    Ints,
    Maybe,
    Node,
    axes_of,
    choose,
    present,
    scalar,
    sizes_of,
    translates,
)
from tensorkiln.ir import (
    F32,
    I32,
    I64,
    Declined,
    entries,
)

MAX_SUPPRESSIONS = 1024  # Images times classes. Each is an op of its own.

_METHODS = {f"{prefix}{x}": x for x in Interpolation for prefix in ("", "bi", "tri")}


@translates("Upsample")
def upsample(x: Expr, scales: Expr, *, mode: str = "nearest") -> Expr:
    """Upsamples, also for Resize at opset 10. ONNX Runtime rounds up on a shrinking axis."""
    factors, method = scales.value.array, choose("mode", mode, _METHODS)
    for rounding, chosen in (Rounding.CEIL, factors < 1), (Rounding.FLOOR, factors > 1):
        axes = np.flatnonzero(chosen).tolist()
        x = _scaled(
            x, axes, factors[axes].tolist(), method=method, grid=Grid.ASYMMETRIC, rounding=rounding
        )
    return x


@translates("Resize")
def resize(
    x: Expr,
    roi: Maybe = None,
    scales: Maybe = None,
    sizes: Maybe = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    antialias: int = 0,
    axes: Ints = (),
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
    node: Node,
) -> Expr:
    """Resizes. `roi` and `extrapolation_value` serve only the refused tf_crop_and_resize."""
    if node.opset < 11 and roi is not None:
        return upsample(x, roi, mode=mode)
    grid = coordinate_transformation_mode
    if (grid, mode, nearest_mode) == ("tf_half_pixel_for_nn", "nearest", "floor"):
        grid, nearest_mode = Grid.HALF_PIXEL, Rounding.HALF_UP
    options = {
        "method": choose("mode", mode, _METHODS),
        "grid": choose("coordinate_transformation_mode", grid, {x: x for x in Grid}),
        "rounding": choose("nearest_mode", nearest_mode, {x: x for x in Rounding}),
        "cubic_slope": cubic_coeff_a,
        "antialias": bool(antialias),
        "exclude_outside": bool(exclude_outside),
    }
    chosen = axes_of(axes or range(x.rank), x.rank)
    if (sizes := present(sizes)) is None:
        if scales is None:
            raise ValueError("it has neither scales nor sizes")
        return _scaled(x, chosen, scales.value.array.tolist(), **options)
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if pick := choose("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
        old = list(map(x.value.dim, chosen))
        scale = pick(new / n for new, n in zip(sizes.value.ints, old, strict=True))
        new = b.vector(int(n * scale + 0.5) for n in old)
        return b.op(nn.Resize, x, new, axes=chosen, scales=(scale,) * len(old), **options)
    wanted = zip(chosen, entries(sizes.value), sizes_of(sizes), strict=True)
    changed = {axis: size for axis, entry, size in wanted if entry != x.value.dims[axis]}
    return _resized(x, changed, {}, options)


def _scaled(x: Expr, axes: Sequence[int], scales: Sequence[float], **options: Any) -> Expr:
    factors = {axis: scale for axis, scale in zip(axes, scales, strict=True) if scale != 1}
    sizes: dict[int, Size] = {}
    for axis, scale in factors.items():
        old = x.size(axis)
        if not 0 < scale < 2**31:
            raise ValueError(f"{scale} is no scale")
        if scale.is_integer():
            sizes[axis] = old * int(scale)
        elif isinstance(old, Expr):
            sizes[axis] = b.cast(b.cast(old, F32) * scale, I32)
        else:
            sizes[axis] = int(exact := np.float32(old) * np.float32(scale))
            if options["grid"] is Grid.ALIGN_CORNERS and exact % 1:
                raise Declined(
                    "ONNX and ONNX Runtime disagree on align_corners with a scale that gives no "
                    "whole size; export it with sizes"
                )
    return _resized(x, sizes, factors, options)


def _resized(
    x: Expr, sizes: dict[int, Size], scales: dict[int, float], options: dict[str, Any]
) -> Expr:
    if not sizes:
        return x
    if x.rank == 4 and len(sizes) == 1 and (axis := min(sizes)) >= 2:  # Kernels resize both axes.
        sizes, scales = {5 - axis: x.size(5 - axis), **sizes}, scales and {5 - axis: 1.0, **scales}
    axes = sorted(sizes)
    if options["method"] is Interpolation.NEAREST and options["grid"] is Grid.HALF_PIXEL:
        is_whole = scales and all(scale.is_integer() for scale in scales.values())
        if is_whole and options["rounding"] is Rounding.HALF_DOWN:  # No pixel lies halfway.
            options = options | {"rounding": Rounding.HALF_UP}
    factors = [scales[axis] for axis in axes] if scales else []
    is_computed = x.element.is_integer and options["method"] is not Interpolation.NEAREST
    if is_computed:
        raise Declined(f"interpolating {x.element} is not supported")
    return b.op(
        nn.Resize, x, b.vector(sizes[axis] for axis in axes), axes=axes, scales=factors, **options
    )


@translates("GridSample", MICROSOFT + "GridSample")
def grid_sample(
    x: Expr,
    grid: Expr,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Expr:
    method, outside = (
        choose("mode", mode, _METHODS),
        choose("padding_mode", padding_mode, {x: x for x in Outside}),
    )
    return b.op(
        GridSample, x, grid, method=method, outside=outside, align_corners=bool(align_corners)
    )


@translates("AffineGrid")
def affine_grid(theta: Expr, size: Expr, *, align_corners: int = 0) -> Expr:
    space, coordinates = sizes_of(size)[2:], list[Expr]()
    for axis, count in enumerate(space):
        steps, n = b.cast(b.arange(count), theta.element), b.cast(count, theta.element)
        line = steps * 2 / b.maximum(n - 1, 1) - 1 if align_corners else (steps * 2 + 1) / n - 1
        spread = b.broadcast_to(line[..., *[None] * (len(space) - 1 - axis)], space)
        coordinates.insert(0, b.reshape(spread, [-1]))
    points = b.stack([*coordinates, b.fill([b.product(space)], 1, theta.element)], 1)
    moved = b.op(tf.BatchMatMulV2, points[None], theta, adj_y=True)
    return b.reshape(moved, [theta.size(0), *space, len(space)])


@translates("RoiAlign")
def roi_align(
    x: Expr,
    boxes: Expr,
    images: Expr,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
    node: Node,
) -> Expr:
    grids = {"half_pixel": node.opset >= 16, "output_half_pixel": False}
    if max(output_height * output_width, sampling_ratio**2) > 1 << 16:
        raise Declined("it has over 65,536 bins, or samples in a bin")
    return b.op(
        RoiAlign,
        *(x, boxes, images),
        bins=(output_height, output_width),
        scale=spatial_scale,
        samples=sampling_ratio,
        aligned=choose("coordinate_transformation_mode", coordinate_transformation_mode, grids),
        is_max=choose("mode", mode, {"avg": False, "max": True}),
    )


@translates("NonMaxSuppression")
def non_max_suppression(
    boxes: Expr,
    scores: Expr,
    limit: Maybe = None,
    iou_threshold: Maybe = None,
    score_threshold: Maybe = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    """Returns a row (image, class, box) for each box that is kept."""
    images, classes = scores.value.dim(0), scores.value.dim(1)
    if images * classes > MAX_SUPPRESSIONS:
        raise Declined(f"it has over {MAX_SUPPRESSIONS} classes in all its images")
    if center_point_box:
        centers, sizes = b.split(boxes, 2, 2)
        boxes = b.concat([centers - sizes / 2, centers + sizes / 2], 2)
    most = 0 if limit is None else b.cast(b.clip(scalar(limit), 0, b.cast(boxes.size(1), I64)), I32)
    overlap = 0.0 if iou_threshold is None else scalar(iou_threshold)
    least = -math.inf if score_threshold is None else scalar(score_threshold)
    rows = []
    for image, label in np.ndindex(images, classes):
        kept = b.op(
            tf.NonMaxSuppressionV3, boxes[image], scores[image, label], most, overlap, least
        )
        rows.append(kept[:, None] * [0, 0, 1] + np.array([image, label, 0]))
    return b.cast(b.concat(rows, 0), I64)
