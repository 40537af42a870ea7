"""Resizes of images. All but the nearest neighbour give float32, whatever their input."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common import check_range, pixel_stride, resized_shape
from tensorkiln.ir import F32, Array, Element, MaybeDims, Op, Value, described_shape

CUBIC_STEPS = 1024  # TensorFlow rounds a position between two pixels to one of this many.


class ResamplingKernel(StrEnum):
    LANCZOS1 = "lanczos1"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    GAUSSIAN = "gaussian"
    BOX = "box"
    TRIANGLE = "triangle"
    KEYS_CUBIC = "keyscubic"
    MITCHELL_CUBIC = "mitchellcubic"

    @property
    def radius(self) -> float:
        radii = {"lanczos3": 3, "lanczos5": 5, "gaussian": 1.5, "keyscubic": 2, "mitchellcubic": 2}
        return radii.get(self, 1)


def cubic_pieces(x: Any, blur: float, ringing: float) -> tuple[Any, Any]:
    """Evaluates Mitchell and Netravali's kernel, with their B and C, on [0, 1] and on [1, 2]."""
    inner = (x * (2 - 1.5 * blur - ringing) + (2 * blur + ringing - 3)) * x * x + (1 - blur / 3)
    return inner, (2 - x) * (2 - x) * (x * (-blur / 6 - ringing) + (blur / 3 + ringing))


def _cubic(x: Array, blur: float, ringing: float) -> Any:
    return np.select([x < 1, x < 2], cubic_pieces(x, blur, ringing))


def _kernel_weights(kernel: ResamplingKernel, x: Array) -> Any:
    match kernel:
        case ResamplingKernel.GAUSSIAN:
            return np.exp(-2 * x * x) * (x < kernel.radius)
        case ResamplingKernel.BOX:
            return np.heaviside(0.5 - x, 0.5)
        case ResamplingKernel.TRIANGLE:
            return np.maximum(1 - x, 0)
        case ResamplingKernel.KEYS_CUBIC:
            return _cubic(x, 0, 0.5)
        case ResamplingKernel.MITCHELL_CUBIC:
            return _cubic(x, 1 / 3, 1 / 3)
    return np.sinc(x) * np.sinc(x / kernel.radius) * (x < kernel.radius)


def _normalized(weights: Array) -> Any:
    totals = weights.sum(1, keepdims=True)
    return weights / np.where(totals == 0, 1, totals)


def _with_edges_repeated(weights: Array, margin: int, old: int) -> Any:
    """Folds the columns outside the image, from `margin` pixels before it, into its edges."""
    inside = weights[:, margin : margin + old].copy()
    inside[:, 0] += weights[:, :margin].sum(1)
    inside[:, -1] += weights[:, margin + old :].sum(1)
    return inside


class ResizeBilinear(common.ResizeBilinear, name="tf.ResizeBilinear"):
    def result_element(self) -> Element:
        return F32


class ResizeNearestNeighbor(common.ResizeNearestNeighbor, name="tf.ResizeNearestNeighbor"): ...


class Resampling(Op):
    """A resize that no builtin has: a matmul along each of the two axes."""

    images: Value
    size: Value

    def result_shape(self) -> MaybeDims:
        return resized_shape(self.images, self.size)

    def result_element(self) -> Element:
        return F32

    def matrix(self, old: int, new: int, *parameters: Any) -> Any:
        """Returns the weight of each old pixel, a column, in each new one, a row."""
        raise NotImplementedError

    def compute(self, input: Array, size: Array, *parameters: Array) -> Any:
        for axis, *given in zip((1, 2), size.tolist(), *parameters):
            matrix = self.matrix(input.shape[axis], *given)
            input = np.moveaxis(np.tensordot(matrix, input.astype(np.float64), (1, axis)), 0, axis)
        return input


class ResizeArea(Resampling, name="tf.ResizeArea"):
    align_corners: bool = False

    def matrix(self, old: int, new: int, *parameters: Any) -> Any:
        scale = pixel_stride(old, new, self.align_corners)
        edges = np.arange(new + 1, dtype=np.float32)[:, None] * scale
        covered = np.clip(edges - np.arange(2 * old), 0, 1)
        return _with_edges_repeated(np.diff(covered, axis=0) / scale, 0, old)


class ResizeBicubic(Resampling, name="tf.ResizeBicubic"):
    align_corners: bool = False
    half_pixel_centers: bool = False

    def matrix(self, old: int, new: int, *parameters: Any) -> Any:
        half, step = self.half_pixel_centers / 2, pixel_stride(old, new, self.align_corners)
        exact = (np.arange(new, dtype=np.float32) + half) * step - half
        centers = np.rint(exact * CUBIC_STEPS)[:, None] / CUBIC_STEPS
        if self.half_pixel_centers:
            return _normalized(_cubic(np.abs(centers - np.arange(old)), 0, 0.5))
        weights = _cubic(np.abs(centers - np.arange(-2, old + 2)), 0, 0.75)
        return _with_edges_repeated(weights, 2, old)


class ScaleAndTranslate(Resampling, name="tf.ScaleAndTranslate"):
    """With `antialias`, the kernel widens when the image shrinks."""

    scale: Value
    translation: Value
    kernel_type: ResamplingKernel = ResamplingKernel.LANCZOS3
    antialias: bool = True

    def matrix(self, old: int, new: int, *parameters: Any) -> Any:
        step, shift = 1 / parameters[0], parameters[1]
        centers = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step - step * shift
        distances = np.abs(np.arange(old, dtype=np.float32) + 0.5 - centers)
        widened = distances * (1 / max(step, 1)) if self.antialias else distances
        is_inside = (centers >= 0) & (centers <= old)
        return _normalized(_kernel_weights(self.kernel_type, widened) * is_inside)


class CropAndResize(Op, name="tf.CropAndResize"):
    """Each box, [y1, x1, y2, x2] in shares of the image, is sampled from corner to corner."""

    image: Value
    boxes: Value
    box_ind: Value
    crop_size: Value
    method: str = "bilinear"
    extrapolation_value: float = 0.0

    def result_shape(self) -> list[int | None]:
        return [self.boxes.shape[0], *described_shape(self.crop_size), self.image.shape[3]]

    def result_element(self) -> Element:
        return F32

    def compute(self, image: Array, boxes: Array, box_ind: Array, crop_size: Array) -> Any:
        check_range(box_ind, len(image))
        crops = np.empty((len(boxes), *crop_size.tolist(), image.shape[3]), np.float32)
        for crop, box, index in zip(crops, boxes, box_ind):
            pixels, inside = image[index].astype(np.float32), []
            for axis, new in enumerate(crop_size.tolist()):
                (start, end), last = box[axis::2], pixels.shape[axis] - 1
                steps = np.arange(new, dtype=np.float32) * ((end - start) * last / max(new - 1, 1))
                places = start * last + steps if new > 1 else (start + end)[None] / 2 * last
                inside.append((places >= 0) & (places <= last))
                places = np.floor(places + 0.5) if self.method == "nearest" else places
                weights = np.maximum(1 - np.abs(places[:, None] - np.arange(last + 1)), 0)
                pixels = np.moveaxis(np.tensordot(weights, pixels, (1, axis)), 0, axis)
            crop[:] = np.where(np.outer(*inside)[..., None], pixels, self.extrapolation_value)
        return crops
