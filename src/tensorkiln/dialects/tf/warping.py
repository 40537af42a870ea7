"""Projective transforms of images."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import numpy as np

from tensorkiln.ir import Array, Op, Value, described_shape


class FillMode(StrEnum):
    CONSTANT = "CONSTANT"
    NEAREST = "NEAREST"
    REFLECT = "REFLECT"
    WRAP = "WRAP"


def _brought_inside(place: Array, size: int, mode: FillMode) -> Any:
    if mode is FillMode.REFLECT:
        place = place % (2 * size)
        place = np.where(place < size, place, 2 * size - 1 - place)
    # TensorFlow counts periods of size − 1, but subtracts periods of size.
    elif mode is FillMode.WRAP:
        periods = np.trunc(place / max(size - 1, 1))
        place = place - size * np.select([place < 0, place > size - 1], [periods - 1, periods])
    return place if mode is FillMode.CONSTANT else np.clip(place, 0, size - 1)


class ImageProjectiveTransformV2(Op, name="tf.ImageProjectiveTransformV2"):
    """Each transform is a 3 × 3 matrix, less its last 1, from new pixels (x, y, 1) to old."""

    images: Value
    transforms: Value
    output_shape: Value
    fill_value: Value | None = None
    interpolation: str = "NEAREST"
    fill_mode: FillMode = FillMode.CONSTANT

    def result_shape(self) -> list[int | None]:
        batch, _, _, channels = self.images.shape
        return [batch, *described_shape(self.output_shape), channels]

    def compute(self, images: Array, transforms: Array, size: Array, fill: Array | None) -> Any:
        t, (y, x) = transforms.T[..., None, None], np.indices(size.tolist(), np.float32)
        depth, fill_value = t[6] * x + t[7] * y + 1, 0 if fill is None else fill.item()
        padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill_value)
        sides = []  # For each axis, its taps: an index into `padded`, and a weight.
        for (p, q, r), extent in zip((t[3:6], t[:3]), images.shape[1:3]):
            place = _brought_inside((p * x + q * y + r) / depth, extent, self.fill_mode)
            place = np.where(depth == 0, -1, place.clip(-1, extent))
            if self.interpolation == "NEAREST":
                place = np.trunc(place + np.copysign(0.5, place))
            low, share = np.floor(place).astype(int) + 1, place % 1
            sides.append([(low, 1 - share), (np.minimum(low + 1, extent + 1), share)])
        batch = np.arange(len(images))[:, None, None]
        return sum(
            padded[batch, row, column] * (down * across)[..., None]
            for row, down in sides[0]
            for column, across in sides[1]
        )


class ImageProjectiveTransformV3(ImageProjectiveTransformV2, name="tf.ImageProjectiveTransformV3"):
    pass
