"""Resizing along any axes, with the conventions of PyTorch, ONNX and TensorFlow."""

from __future__ import annotations

from enum import StrEnum

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.shapes import with_size
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.dialects.sizes import differs, sizes_in
from tensorkiln.dialects.tf.resampling import cubic_pieces
from tensorkiln.ir import F32, I32, MaybeDims, Value, described_dims


class Interpolation(StrEnum):
    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"


class Grid(StrEnum):
    """Where new pixel i lies among the old ones. The names are ONNX's."""

    HALF_PIXEL = "half_pixel"  # (i + ½) / scale − ½
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"  # The same, but a lone pixel lies at 0.
    HALF_PIXEL_SYMMETRIC = "half_pixel_symmetric"  # The same, with the image's centre kept.
    ALIGN_CORNERS = "align_corners"  # i · (old − 1) / (new − 1)
    ASYMMETRIC = "asymmetric"  # i / scale


class Rounding(StrEnum):
    FLOOR = "floor"
    CEIL = "ceil"
    HALF_DOWN = "round_prefer_floor"
    HALF_UP = "round_prefer_ceil"


_BUILT_IN = {Grid.ASYMMETRIC: {}, Grid.ALIGN_CORNERS: {"align_corners": True}}
_BUILT_IN[Grid.HALF_PIXEL] = _BUILT_IN[Grid.PYTORCH_HALF_PIXEL] = {"half_pixel_centers": True}


class Resize(NnOp, name="nn.resize"):
    """Gives `axes` the `sizes`, an int32 vector. Without `scales`, each is new / old."""

    x: Value
    sizes: Value
    axes: tuple[int, ...]
    method: Interpolation = Interpolation.LINEAR
    grid: Grid = Grid.HALF_PIXEL
    scales: tuple[float, ...] = ()
    rounding: Rounding = Rounding.HALF_UP  # To the nearest pixel.
    cubic_slope: float = -0.75
    antialias: bool = False  # The kernel widens as the image shrinks.
    exclude_outside: bool = False  # Taps past an edge have no weight, and do not repeat the edge.

    def result_shape(self) -> MaybeDims:
        shape: MaybeDims = self.x.dims
        for axis, size in zip(self.axes, described_dims(self.sizes), strict=True):
            shape = with_size(shape, axis, size)
        return shape

    def decompose(self, x: Expr, sizes: Expr) -> Expr:
        axes, wanted = [axis % x.rank for axis in self.axes], sizes_in(sizes.value)
        if self._has_kernel(axes, wanted):
            return self._by_kernel(x, axes, wanted)
        for place, (axis, new) in enumerate(zip(axes, wanted)):
            x = self._along(x, axis, new, self.scales[place] if self.scales else None)
        return x

    def _has_kernel(self, axes: list[int], wanted: list[Size]) -> bool:
        if self.x.element is not F32 or (len(axes), self.x.rank) not in ((1, 3), (2, 4)):
            return False
        for scale, axis, new in zip(self.scales, axes, wanted):
            old = self.x.shape[axis]
            if scale % 1 if old is None else differs(new, round(old * scale)) or old * scale % 1:
                return False
        is_lone = any(isinstance(new, Expr) or new == 1 for new in wanted)
        if self.grid not in _BUILT_IN or (is_lone and self.grid is Grid.PYTORCH_HALF_PIXEL):
            return False
        if self.method is Interpolation.NEAREST:
            theirs = Rounding.FLOOR if self.grid is Grid.ASYMMETRIC else Rounding.HALF_UP
            return self.rounding is theirs
        return self.method is Interpolation.LINEAR and not self.antialias

    def _by_kernel(self, x: Expr, axes: list[int], wanted: list[Size]) -> Expr:
        first, last = (axis for axis in range(x.rank) if axis not in axes)
        order = [first, *axes, last]
        is_nearest = self.method is Interpolation.NEAREST
        kind = tf.ResizeNearestNeighbor if is_nearest else tf.ResizeBilinear
        image = b.transpose(x, order)
        image = b.expand_dims(image, 1) if x.rank == 3 else image
        y = b.op(kind, image, b.vector([1, *wanted][-2:]), **_BUILT_IN[self.grid])
        y = b.squeeze(y, 1) if x.rank == 3 else y
        return b.transpose(y, sorted(range(x.rank), key=order.__getitem__))

    def _along(self, x: Expr, axis: int, count: Size, given: float | None) -> Expr:
        """Resizes one axis. Positions and weights are ops too, which fold for static sizes."""
        old, new = b.cast(x.size(axis), F32), b.cast(count, F32)
        scale = new / old if given is None else b.tensor(float(given))
        centers = self._centers(b.cast(b.arange(count), F32), old, new, scale)

        def pixels_at(places: Expr) -> Expr:
            return b.gather(x, b.clip(b.cast(places, I32), 0, x.size(axis) - 1), axis)

        if self.method is Interpolation.NEAREST:
            shift = {Rounding.HALF_UP: 0.5, Rounding.HALF_DOWN: -0.5}.get(self.rounding, 0)
            is_floor = self.rounding in (Rounding.FLOOR, Rounding.HALF_UP)
            return pixels_at((b.floor if is_floor else b.ceil)(centers + shift))
        width = b.maximum(1 / scale, 1) if self.antialias else b.tensor(1.0)
        reach = b.ceil(width * (2 if self.method is Interpolation.CUBIC else 1))
        taps = b.cast(b.arange(b.cast(reach, I32) * 2), F32) - (reach - 1)
        places = b.floor(centers)[:, None] + taps
        weights = self._kernel(abs(places - centers[:, None]) / width)
        if self.exclude_outside:
            weights = b.where((places >= 0) & (places < old), weights, 0)
        weights = b.cast(weights / b.reduce_sum(weights, 1, keep_dims=True), x.element)
        spread = weights[..., *[None] * (x.rank - 1 - axis)]
        return b.reduce_sum(pixels_at(places) * spread, axis + 1)

    def _centers(self, places: Expr, old: Expr, new: Expr, scale: Expr) -> Expr:
        if self.grid is Grid.ASYMMETRIC:
            return places / scale
        if self.grid is Grid.ALIGN_CORNERS:
            return places * (old - 1) / b.maximum(new - 1, 1)
        centers = (places + 0.5) / scale - 0.5
        if self.grid is Grid.HALF_PIXEL_SYMMETRIC:
            return centers + (old - new / scale) / 2
        return b.where(new > 1, centers, 0) if self.grid is Grid.PYTORCH_HALF_PIXEL else centers

    def _kernel(self, distances: Expr) -> Expr:
        if self.method is Interpolation.LINEAR:
            return b.relu(1 - distances)
        return b.where(distances < 1, *cubic_pieces(b.minimum(distances, 2), 0, -self.cubic_slope))
