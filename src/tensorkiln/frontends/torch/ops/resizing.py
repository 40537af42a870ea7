"""The forms of `interpolate`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.frontends.torch.ops.promotion import (
    Sizes,
)
from tensorkiln.frontends.torch.ops.registry import aten, require
from tensorkiln.ir import F32, F64, I32


def _resized(
    x: Expr, output_size: Sizes | None, scales: Sequence[float | None] | None, **attributes: Any
) -> Expr:
    axes = tuple(range(2, x.rank))
    given = tuple(float(scale) for scale in scales or () if scale)
    if output_size is None:
        output_size = [
            _scaled(x.size(axis), scale) for axis, scale in zip(axes, given, strict=True)
        ]
    if len(given) != len(axes) or attributes["grid"] is nn.Grid.ALIGN_CORNERS:
        given = ()
    if attributes["method"] is nn.Interpolation.LINEAR and "antialias" not in attributes:
        # An axis that keeps its size is copied, whatever its scale.
        kept = [isinstance(n, int) and n == old for n, old in zip(output_size, x.shape[2:])]
        given = tuple(1.0 if is_kept else scale for is_kept, scale in zip(kept, given))
    y = b.op(
        nn.Resize,
        x if x.element.is_float else b.cast(x, F32),
        b.vector(output_size),
        axes=axes,
        scales=given,
        **attributes,
    )
    return y if x.element.is_float else b.clip(b.rint(y), *map(float, x.element.limits))  # type: ignore[attr-defined]


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return math.floor(size * scale)
    return size * int(scale) if scale.is_integer() else b.cast(b.cast(size, F64) * scale, I32)


def _define_nearest(names: str, grid: nn.Grid, rounding: nn.Rounding) -> None:
    @aten(names)
    def nearest(
        x: Expr,
        output_size: Sizes | None,
        scale_factors: Sequence[float] | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Expr:
        factors = scale_factors or (scales, scales_d, scales_h, scales_w)
        return _resized(
            x, output_size, factors, method=nn.Interpolation.NEAREST, grid=grid, rounding=rounding
        )


def _define_smooth(names: str, method: nn.Interpolation, **attributes: Any) -> None:
    @aten(names)
    def smooth(
        x: Expr,
        output_size: Sizes | None,
        align_corners: bool,
        scale_factors: Sequence[float] | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Expr:
        require(not (align_corners and attributes), "with both antialias and align_corners")
        grid = nn.Grid.ALIGN_CORNERS if align_corners else nn.Grid.HALF_PIXEL
        factors = scale_factors or (scales, scales_d, scales_h, scales_w)
        return _resized(x, output_size, factors, method=method, grid=grid, **attributes)


for _count in (1, 2, 3):
    _define_nearest(f"upsample_nearest{_count}d", nn.Grid.ASYMMETRIC, nn.Rounding.FLOOR)
    _define_nearest(f"_upsample_nearest_exact{_count}d", nn.Grid.HALF_PIXEL, nn.Rounding.HALF_UP)
_define_smooth(
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d", nn.Interpolation.LINEAR
)
_define_smooth("upsample_bicubic2d", nn.Interpolation.CUBIC)
_define_smooth(
    "_upsample_bilinear2d_aa", nn.Interpolation.LINEAR, antialias=True, exclude_outside=True
)
_define_smooth(
    "_upsample_bicubic2d_aa",
    nn.Interpolation.CUBIC,
    antialias=True,
    exclude_outside=True,
    cubic_slope=-0.5,
)
