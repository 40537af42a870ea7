"""The gradients of activations, shape ops, normalization and resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.sizes import edges_in, may_pad, sizes_in
from tensorkiln.ir import F32, I32, Op
from tensorkiln.transforms.composites.library.linear_algebra import eye
from tensorkiln.transforms.composites.library.registry import composite
from tensorkiln.transforms.legalize_tf.slices import equals, is_whole, subscripts


@composite("Relu6Grad")
def relu6_gradient(dy: Expr, x: Expr) -> Expr:
    return b.where((x > 0) & (x < 6), dy, 0)


@composite("LeakyReluGrad")
def leaky_relu_gradient(dy: Expr, x: Expr, *, alpha: float) -> Expr:
    return b.where(x > 0, dy, dy * alpha)


@composite("EluGrad")
def elu_gradient(dy: Expr, y: Expr) -> Expr:
    return dy * (b.minimum(y, 0) + 1)


@composite("SeluGrad")
def selu_gradient(dy: Expr, y: Expr) -> Expr:
    return dy * b.where(y < 0, y + tf.SELU_SCALE * tf.SELU_ALPHA, tf.SELU_SCALE)


@composite("SoftplusGrad")
def softplus_gradient(dy: Expr, x: Expr) -> Expr:
    return dy * b.sigmoid(x)


@composite("SoftsignGrad")
def softsign_gradient(dy: Expr, x: Expr) -> Expr:
    return dy / b.square(abs(x) + 1)


@composite("ReciprocalGrad", "InvGrad")
def reciprocal_gradient(y: Expr, dy: Expr) -> Expr:
    return -dy * b.square(y if y.element.is_float else b.op(tf.Conj, y))


@composite("BroadcastGradientArgs")
def broadcast_axes(s0: Expr, s1: Expr) -> list[Expr]:
    """Returns the axes of size 1, or none for equal shapes. Fixed shapes give constants."""
    first, second = sizes_in(s0.value), sizes_in(s1.value)
    rank = max(len(first), len(second))

    def axes(sizes: list[Size]) -> Expr:
        is_repeated = b.vector([1] * (rank - len(sizes)) + sizes) == 1
        if len(first) == len(second):
            is_repeated = is_repeated & b.reduce_any(s0 != s1, 0)
        return b.cast(b.squeeze(b.op(tf.Where, is_repeated), 1), s0.element)

    return [axes(first), axes(second)]


@composite("ConcatOffset")
def concat_offsets(axis: Expr, *shapes: Expr) -> list[Expr]:
    rank = shapes[0].value.dim(0)
    along = axis.value.item % rank
    start: Size = 0
    offsets = []
    for shape in shapes:
        offset = b.vector(start if each == along else 0 for each in range(rank))
        offsets.append(b.cast(offset, shape.element))
        start = start + sizes_in(shape.value)[along]
    return offsets


def scatter_add(x: Expr, indices: Expr, size: Size, axis: int) -> Expr:
    """Returns the adjoint of a gather along `axis`. A negative index is dropped."""
    sums = b.op(tf.UnsortedSegmentSum, b.move_axis(x, axis, 0), indices, size)
    return b.move_axis(sums, 0, axis)


@composite("StridedSliceGrad")
def strided_slice_gradient(shape: Expr, *operands: Expr, **masks: Any) -> Expr:
    """Pads `dy` where a slice is fixed and contiguous, and else scatters it."""
    *bounds, dy = operands
    sizes = sizes_in(shape.value)
    masks = {name: mask for name, mask in masks.items() if name.endswith("_mask")}
    forward = tf.StridedSlice.build([x.value for x in (b.fill(sizes, 0), *bounds)], masks)
    items, kept = [], iter(dy.sizes)
    for item in subscripts(forward):
        if item is None:
            next(kept)
        elif isinstance(item, slice):
            items.append((item, next(kept)))
        else:
            start = item % sizes[len(items)]
            items.append((slice(start, start + 1, 1), 1))
    dx, pads = b.reshape(dy, [count for _, count in items]), [(0, 0)] * len(sizes)
    for axis, (size, (item, _)) in enumerate(zip(sizes, items)):
        is_fixed = not any(isinstance(n, Expr) for n in (item.start, item.stop))
        if isinstance(size, int) and is_fixed and equals(item.step, 1):
            start, stop, _ = item.indices(size)
            pads[axis] = start, size - max(start, stop)
        elif not is_whole(item):
            dx = scatter_add(dx, b.arange(size)[item], size, axis)
    return b.pad(dx, pads) if may_pad(pads) else dx


@composite("MirrorPadGrad")
def mirror_pad_gradient(dy: Expr, paddings: Expr, *, mode: str) -> Expr:
    for axis, (before, after) in enumerate(edges_in(paddings.value)):
        if may_pad([(before, after)]):
            size = dy.size(axis) - before - after
            sources = b.op(
                tf.MirrorPad, b.arange(size), b.tensor([[before, after]], I32), mode=mode
            )
            dy = scatter_add(dy, sources, size, axis)
    return dy


@composite("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(
    dy: Expr,
    x: Expr,
    scale: Expr,
    mean: Expr,
    variance: Expr,
    *_: Expr,
    epsilon: float,
    data_format: str | None,
    is_training: bool,
) -> list[Expr]:
    channels, axes = 1 if (data_format or "").startswith("NC") else -1, range(x.rank - 1)
    dy, x = b.move_axis(dy, channels, -1), b.move_axis(x, channels, -1)
    if is_training:
        mean = b.reduce_mean(x, axes)
        variance = b.reduce_mean(b.square(x - mean), axes)
    inverse_deviation = b.rsqrt(variance + epsilon)
    normal = (x - mean) * inverse_deviation
    dscale, doffset = b.reduce_sum(dy * normal, axes), b.reduce_sum(dy, axes)
    if is_training:
        dy = dy - (doffset + normal * dscale) / b.cast(b.product(x.sizes[:-1]), x.element)
    dx = b.move_axis(dy * (scale * inverse_deviation), -1, channels)
    return [dx, dscale, doffset, b.fill([0], 0, scale.element), b.fill([0], 0, scale.element)]


@composite("LRNGrad")
def response_normalization_gradient(
    dy: Expr, x: Expr, y: Expr, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Expr:
    channels = b.arange(x.size(-1))
    near = b.cast(abs(channels[:, None] - channels) <= depth_radius, x.element)
    norm = (b.square(x) @ near) * alpha + bias
    return dy * norm**-beta - x * ((dy * y / norm) @ near) * (2 * alpha * beta)


def _resized_back(dy: Expr, sizes: Sequence[Size], resize: Callable[..., Expr]) -> Expr:
    """Multiplies each axis by its resize's matrix, which is the resized identity.

    `resize(image, size, axis)` changes the height of `image` as that axis was changed.
    """
    dy = b.cast(dy, F32)
    for axis, old in enumerate(sizes, 1):
        image, new = b.reshape(eye(old, old, F32), [1, old, 1, old]), dy.size(axis)
        matrix = b.reshape(resize(image, b.vector([new, 1]), axis), [new, old])
        dy = b.move_axis(b.move_axis(dy, axis, -1) @ matrix, -1, axis)
    return dy


def _resize_gradient(forward: type[Op]) -> Callable[..., Expr]:
    def gradient(
        dy: Expr, original: Expr, *, align_corners: bool, half_pixel_centers: bool
    ) -> Expr:
        options = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        is_size = original.rank == 1
        sizes = sizes_in(original.value) if is_size else original.sizes[1:3]
        dx = _resized_back(dy, sizes, lambda image, size, _: b.op(forward, image, size, **options))
        return b.cast(dx, (dy if is_size else original).element)

    return gradient


for _kind in (tf.ResizeBilinear, tf.ResizeBicubic, tf.ResizeNearestNeighbor):
    composite(f"{_kind.__name__}Grad")(_resize_gradient(_kind))


@composite("ScaleAndTranslateGrad")
def scale_and_translate_gradient(
    dy: Expr, original: Expr, scale: Expr, translation: Expr, *, kernel_type: str, antialias: bool
) -> Expr:
    def resize(image: Expr, size: Expr, axis: int) -> Expr:
        placement = [scale[axis - 1], 1], [translation[axis - 1], 0]
        options = {"kernel_type": kernel_type, "antialias": antialias}
        return b.op(tf.ScaleAndTranslate, image, size, *placement, **options)

    return _resized_back(dy, original.sizes[1:3], resize)
