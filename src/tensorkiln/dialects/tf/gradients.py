"""The ops that `tf.GradientTape` writes for activations, shapes, normalization and resizing."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.common.shapes import total
from tensorkiln.dialects.tf import resampling
from tensorkiln.dialects.tf.special import SELU_ALPHA, SELU_SCALE
from tensorkiln.dialects.tf.windows import Formatted
from tensorkiln.ir import F32, Array, Element, MaybeDims, Op, Tensor, Value, const, described_shape


class Relu6Grad(common.Binary, name="tf.Relu6Grad"):
    def compute(self, dy: Array, x: Array) -> Any:
        return np.where((x > 0) & (x < 6), dy, 0)


class LeakyReluGrad(common.Binary, name="tf.LeakyReluGrad"):
    alpha: float = 0.2

    def compute(self, dy: Array, x: Array) -> Any:
        return np.where(x > 0, dy, dy * self.alpha)


class EluGrad(common.Binary, name="tf.EluGrad"):
    def compute(self, dy: Array, y: Array) -> Any:
        return np.where(y < 0, dy * (y + 1), dy)


class SeluGrad(common.Binary, name="tf.SeluGrad"):
    def compute(self, dy: Array, y: Array) -> Any:
        return dy * np.where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE)


class SoftplusGrad(common.Binary, name="tf.SoftplusGrad"):
    def compute(self, dy: Array, x: Array) -> Any:
        return dy / (1 + np.exp(-x))


class SoftsignGrad(common.Binary, name="tf.SoftsignGrad"):
    def compute(self, dy: Array, x: Array) -> Any:
        return dy / np.square(1 + abs(x))


class ReciprocalGrad(common.Binary, name="tf.ReciprocalGrad"):
    def compute(self, y: Array, dy: Array) -> Any:
        return -dy * np.square(y.conj())


class InvGrad(ReciprocalGrad, name="tf.InvGrad"): ...


class BroadcastGradientArgs(Op, name="tf.BroadcastGradientArgs"):
    """Returns, for each of two shapes, the axes of their broadcast over which it is repeated."""

    s0: Value
    s1: Value

    def infer(self) -> list[Tensor]:
        return [Tensor([None], self.s0.element)] * 2

    def compute(self, s0: Array, s1: Array) -> Any:
        rank, differ = max(len(s0), len(s1)), not np.array_equal(s0, s1)
        padded = (np.pad(s, (rank - len(s), 0), constant_values=1) for s in (s0, s1))
        return [np.flatnonzero((sizes == 1) & differ) for sizes in padded]


class ConcatOffset(Op, name="tf.ConcatOffset"):
    """Returns where the tensor of each shape starts in their concatenation."""

    concat_dim: Value
    shapes: list[Value]
    symbolic = True

    def infer(self) -> list[Tensor]:
        return [shape.tensor for shape in self.shapes]

    def compute(self, axis: Array, shapes: list[Array]) -> Any:
        offsets = np.zeros((len(shapes), len(shapes[0])), object)
        offsets[1:, axis.item()] = np.cumsum([shape[axis.item()] for shape in shapes[:-1]])
        return list(offsets)


class StridedSliceGrad(Op, name="tf.StridedSliceGrad"):
    """Returns zeros of `shape`, with `dy` where the slice was taken."""

    shape: Value
    begin: Value
    end: Value
    strides: Value
    dy: Value
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    def result_shape(self) -> ir.Shape:
        return described_shape(self.shape)

    def result_element(self) -> Element:
        return self.dy.element

    def compute(self, shape: Array, begin: Array, end: Array, strides: Array, dy: Array) -> Any:
        dx = np.zeros(shape.tolist(), dy.dtype)
        forward = common.StridedSlice.build(self.operands[:4], self.attributes, [])
        dx[*forward.subscripts(begin.tolist(), end.tolist(), strides.tolist(), dx.ndim)] = dy
        return dx


class MirrorPadGrad(common.MirrorPad, name="tf.MirrorPadGrad"):
    """Adds each padded element to the one that it mirrors."""

    def result_shape(self) -> MaybeDims:
        pads = described_shape(self.paddings)
        sizes = zip(self.input.shape, map(total, zip(pads[::2], pads[1::2])))
        return tuple(None if size is None or cut is None else size - cut for size, cut in sizes)

    def compute(self, input: Array, paddings: Array) -> Any:
        for axis, pads in enumerate(paddings):
            rows = np.moveaxis(input, axis, 0)
            folded = np.zeros_like(rows[pads.sum() :])
            np.add.at(folded, super().compute(np.arange(len(folded)), pads), rows)
            input = np.moveaxis(folded, 0, axis)
        return input


class FusedBatchNormGrad(Formatted, name="tf.FusedBatchNormGrad"):
    """Returns the gradients of x, the scale and the offset, and two empty tensors.

    In training, `mean` and `variance` are a device's scratch space, so x's own moments are used.
    """

    out_backprop: Value
    x: Value
    scale: Value
    mean: Value
    variance: Value
    epsilon: float = 1e-4
    data_format: str | None = None
    is_training: bool = True

    def infer(self) -> list[Tensor]:
        moment = self.scale.tensor
        return [self.x.tensor, moment, moment, *[moment.with_shape([0])] * 2]

    def compute(self, dy: Array, x: Array, scale: Array, *moments: Array) -> Any:
        dy, x = (self.to_channels_last(each).astype(np.float64) for each in (dy, x))
        axes, count = tuple(range(x.ndim - 1)), math.prod(x.shape[:-1])
        mean, variance = (x.mean(axes), x.var(axes)) if self.is_training else moments[:2]
        deviation = np.sqrt(variance + self.epsilon)
        normal = (x - mean) / deviation
        dscale, doffset = (dy * normal).sum(axes), dy.sum(axes)
        if self.is_training:
            dy = dy - (doffset + normal * dscale) / count
        return self.to_own_order(dy * scale / deviation), dscale, doffset, [], []


class FusedBatchNormGradV2(FusedBatchNormGrad, name="tf.FusedBatchNormGradV2"): ...


class _WithScratch(Op):
    out_backprop: Value
    x: Value
    scale: Value
    mean: Value
    variance: Value
    scratch: Value


class FusedBatchNormGradV3(FusedBatchNormGrad, _WithScratch, name="tf.FusedBatchNormGradV3"): ...


class LRNGrad(Op, name="tf.LRNGrad"):
    dy: Value
    x: Value
    y: Value
    depth_radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def compute(self, dy: Array, x: Array, y: Array) -> Any:
        channels = np.arange(x.shape[-1])
        near = abs(channels[:, None] - channels) <= self.depth_radius
        norm = self.bias + self.alpha * (np.square(x) @ near)
        return dy * norm**-self.beta - 2 * self.alpha * self.beta * x * (dy * y / norm @ near)


class ResizeGrad(Op):
    """A resize multiplies each axis by a matrix, and its gradient by that matrix's transpose."""

    grads: Value
    original: Value
    align_corners: bool = False
    half_pixel_centers: bool = False
    forward: ClassVar[type[Op]]

    def result_shape(self) -> MaybeDims:
        return self.original.shape

    def result_element(self) -> Element:
        return self.original.element

    def original_sizes(self, original: Array) -> list[int]:
        return list(original.shape[1:3])

    def compute(self, grads: Array, original: Array) -> Any:
        options = {name: getattr(self, name) for name in self.fields.attributes}
        for axis, old in enumerate(self.original_sizes(original), 1):
            image, size = np.eye(old, dtype=np.float32)[None, :, None], [grads.shape[axis], 1]
            resize = self.forward(const(image, F32), const(size), **options)
            matrix = resize.compute(image, np.array(size))[0, :, 0]
            grads = np.moveaxis(np.moveaxis(grads, axis, -1) @ matrix, -1, axis)
        return grads


class ResizeBilinearGrad(ResizeGrad, name="tf.ResizeBilinearGrad"):
    forward = resampling.ResizeBilinear


class ResizeBicubicGrad(ResizeGrad, name="tf.ResizeBicubicGrad"):
    forward = resampling.ResizeBicubic


class ResizeNearestNeighborGrad(ResizeGrad, name="tf.ResizeNearestNeighborGrad"):
    """Its `original` is the original height and width."""

    forward = resampling.ResizeNearestNeighbor

    def result_shape(self) -> MaybeDims:
        return common.resized_shape(self.grads, self.original)

    def result_element(self) -> Element:
        return self.grads.element

    def original_sizes(self, original: Array) -> list[int]:
        return list(original.tolist())


class ScaleAndTranslateGrad(resampling.ScaleAndTranslate, name="tf.ScaleAndTranslateGrad"):
    """Its second operand is the original image."""

    def result_shape(self) -> ir.Shape:
        return self.inputs[1].shape

    def compute(self, grads: Array, original: Array, *parameters: Array) -> Any:
        for axis, own in enumerate(zip(*parameters), 1):
            matrix = self.matrix(original.shape[axis], grads.shape[axis], *own)
            grads = np.moveaxis(np.moveaxis(grads, axis, -1) @ matrix, -1, axis)
        return grads
