"""Ops that resample an NHWC image, or trade its space for batch or depth."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects.common.shapes import divided, product, total
from tensorkiln.ir import Array, MaybeDims, Op, Value, described_dims, described_shape


def resized_shape(images: Value, size: Value) -> MaybeDims:
    batch, _, _, channels = images.dims_or_unknown(4)
    return (batch, *described_dims(size), channels)


def pixel_stride(old: int, new: int, align_corners: bool) -> np.float32:
    """Returns the distance between new pixels, in old ones, in float32 as the runtimes do."""
    aligned = align_corners and new > 1
    return np.float32(old - aligned) / np.float32(new - aligned)


class Resize(Op):
    input: Value
    size: Value
    align_corners: bool = False
    half_pixel_centers: bool = False

    def result_shape(self) -> MaybeDims:
        return resized_shape(self.input, self.size)

    def centers(self, old: int, new: int) -> Any:
        """Returns where each new pixel lies among the old."""
        places = np.arange(new, dtype=np.float32) + np.float32(self.half_pixel_centers / 2)
        return places * pixel_stride(old, new, self.align_corners)


class ResizeBilinear(Resize):
    def compute(self, input: Array, size: Array) -> Any:
        for axis, new in zip((2, 1), size.tolist()[::-1]):
            last = input.shape[axis] - 1
            source = self.centers(last + 1, new) - np.float32(self.half_pixel_centers / 2)
            low, high = (
                np.take(input, np.clip(rounded(source), 0, last).astype(int), axis).astype("f4")
                for rounded in (np.floor, np.ceil)
            )
            input = low + (high - low) * (source - np.floor(source)).reshape(-1, *[1] * (3 - axis))
        return input


class ResizeNearestNeighbor(Resize):
    def compute(self, input: Array, size: Array) -> Any:
        for axis, new in zip((1, 2), size.tolist()):
            source = np.floor(self.centers(input.shape[axis], new) + self.align_corners / 2)
            input = np.take(input, source.astype(int), axis, mode="clip")
        return input


def _phases(block: list[int]) -> list[list[slice]]:
    """Returns, for each position in a block, the slices that pick it from every block."""
    places = np.ndindex(*block)
    return [[slice(at, None, step) for at, step in zip(place, block)] for place in places]


class SpaceToBatch(Op):
    input: Value
    block_shape: Value
    paddings: Value

    def result_shape(self) -> MaybeDims:
        (batch, *rest), block = self.input.shape, self.block_shape.ints
        pads = described_shape(self.paddings)
        padded = map(total, zip(rest, pads[::2], pads[1::2]))
        return (product((batch, *block)), *map(divided, padded, block), *rest[len(block) :])

    def compute(self, input: Array, block_shape: Array, paddings: Array) -> Any:
        others = [(0, 0)] * (input.ndim - 1 - len(block_shape))
        padded = np.pad(input, [(0, 0), *paddings.tolist(), *others])
        return np.concatenate([padded[:, *phase] for phase in _phases(block_shape.tolist())])


class BatchToSpace(Op):
    input: Value
    block_shape: Value
    crops: Value

    def result_shape(self) -> MaybeDims:
        (batch, *rest), block = self.input.shape, self.block_shape.ints
        crops = described_shape(self.crops)
        whole, cropped = map(product, zip(rest, block)), map(total, zip(crops[::2], crops[1::2]))
        sizes = (None if n is None or cut is None else n - cut for n, cut in zip(whole, cropped))
        return (divided(batch, math.prod(block)), *sizes, *rest[len(block) :])

    def compute(self, input: Array, block_shape: Array, crops: Array) -> Any:
        block, (batch, *rest) = block_shape.tolist(), input.shape
        sizes = [size * step for size, step in zip(rest, block)]
        whole = np.empty((batch // math.prod(block), *sizes, *rest[len(block) :]), input.dtype)
        for phase, part in zip(_phases(block), np.split(input, math.prod(block))):
            whole[:, *phase] = part
        return whole[:, *(slice(a, size - b) for size, (a, b) in zip(sizes, crops.tolist()))]


class SpaceToDepth(Op):
    input: Value
    block_size: int

    def result_shape(self) -> MaybeDims:
        return self.moved_shape(self.input.dims)

    def moved_shape(self, shape: MaybeDims) -> MaybeDims:
        (n, h, w, c), b = shape, self.block_size
        return n, divided(h, b), divided(w, b), product((b, b, c))

    def compute(self, input: Array) -> Any:
        (n, h, w, c), b = input.shape, self.block_size
        blocks = input.reshape(n, h // b, b, w // b, b, c).swapaxes(2, 3)
        return blocks.reshape(n, h // b, w // b, b * b * c)


class DepthToSpace(Op):
    input: Value
    block_size: int

    def result_shape(self) -> MaybeDims:
        return self.moved_shape(self.input.dims)

    def moved_shape(self, shape: MaybeDims) -> MaybeDims:
        (n, h, w, c), b = shape, self.block_size
        return n, product((h, b)), product((w, b)), divided(c, b * b)

    def compute(self, input: Array) -> Any:
        (n, h, w, c), b = input.shape, self.block_size
        blocks = input.reshape(n, h, w, b, b, c // b**2).swapaxes(2, 3)
        return blocks.reshape(n, h * b, w * b, c // b**2)
