"""Ops that read an image at computed points, and the detection ops of torchvision."""

from __future__ import annotations

import math

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn import sampling
from tensorkiln.dialects.nn.indexing import positions
from tensorkiln.dialects.sizes import larger
from tensorkiln.frontends.torch.ops.promotion import (
    Sizes,
)
from tensorkiln.frontends.torch.ops.registry import aten, op
from tensorkiln.ir import F32, I32

_METHODS = nn.Interpolation.LINEAR, nn.Interpolation.NEAREST, nn.Interpolation.CUBIC
_OUTSIDES = sampling.Outside.ZEROS, sampling.Outside.BORDER, sampling.Outside.REFLECTION


@aten("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    x: Expr, grid: Expr, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Expr:
    modes = {"method": _METHODS[interpolation_mode], "outside": _OUTSIDES[padding_mode]}
    return b.op(sampling.GridSample, x, grid, align_corners=align_corners, **modes)


@aten("affine_grid_generator")
def affine_grid(theta: Expr, size: Sizes, align_corners: bool) -> Expr:
    space = size[2:]
    coordinates = [b.fill(space, 1.0)]
    for axis, n in enumerate(space):
        steps = b.cast(positions(n, axis, len(space)) * 2 - (n - 1), F32)
        extent = b.cast(larger(n - 1, 1) if align_corners else n, F32)
        coordinates.insert(0, b.broadcast_to(steps / extent, space))
    points = b.reshape(b.stack(coordinates, -1), [1, -1, len(coordinates)])
    moved = b.op(tf.BatchMatMulV2, b.cast(points, theta.element), theta, adj_y=True)
    return b.reshape(moved, [size[0], *space, len(space)])


@op("torchvision.roi_align")
def roi_align(
    x: Expr,
    rois: Expr,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Expr:
    options = {"scale": float(spatial_scale), "samples": max(sampling_ratio, 0), "aligned": aligned}
    return b.op(
        sampling.RoiAlign,
        x,
        rois[:, 1:],
        b.cast(rois[:, 0], I32),
        bins=(pooled_height, pooled_width),
        **options,
    )


@op("torchvision.nms")
def nms(dets: Expr, scores: Expr, iou_threshold: float) -> Expr:
    return b.op(tf.NonMaxSuppressionV3, dets, scores, dets.size(0), float(iou_threshold), -math.inf)
