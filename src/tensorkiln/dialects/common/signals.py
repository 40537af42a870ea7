"""Spectra, normalization across channels, and reinterpreting bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import C64, C128, F64, Array, Element, Op, Shape, Value, described_shape


class RealTransform(Op):
    """A real FFT of the last axes, cut or padded to `fft_length`, without the mirrored half."""

    input: Value
    fft_length: Value

    def result_shape(self) -> Shape:
        *outer, last = lengths = described_shape(self.fft_length)
        return (*self.input.shape[: -len(lengths)], *outer, last and last // 2 + 1)

    def result_element(self) -> Element:
        return C128 if self.input.element is F64 else C64

    def compute(self, input: Array, fft_length: Array) -> Any:
        axes = range(-len(fft_length), 0)
        return np.fft.rfftn(input.astype(np.float64), fft_length.tolist(), axes)


class RFFT2D(RealTransform):
    """The one real transform that has a builtin."""


class Bitcast(Op):
    """A narrower result gains a last axis, and a wider one consumes it."""

    input: Value

    def result_shape(self) -> Shape:
        old, new = self.input.dtype.itemsize, self.result_element().dtype.itemsize
        shape = self.input.shape
        return shape if old == new else (*shape, old // new) if old > new else shape[:-1]

    def compute(self, input: Array) -> Any:
        old, new = self.input.dtype, self.result.dtype
        flat = np.ascontiguousarray(input, old).reshape(-1).view(new)
        if old.itemsize > new.itemsize:
            return flat.reshape(*input.shape, old.itemsize // new.itemsize)
        return flat.reshape(input.shape if old.itemsize == new.itemsize else input.shape[:-1])


def normalize_response(x: Array, radius: int, bias: float, alpha: float, beta: float) -> Any:
    """Computes x / (bias + alpha · Σ x²) ^ beta, summing the channels within `radius`."""
    channels = np.arange(x.shape[-1])
    near = np.abs(channels[:, None] - channels) <= radius
    return x / (bias + alpha * (np.square(x) @ near.astype(x.dtype))) ** beta
