"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.ir import C128, F32, F64, Array, Element, Op, Value, described_shape


class ComplexTransform(Op):
    input: Value
    dimensions: ClassVar[int]
    is_inverse: ClassVar[bool] = False

    def compute(self, input: Array) -> Any:
        transform = np.fft.ifftn if self.is_inverse else np.fft.fftn
        return transform(input.astype(np.complex128), axes=range(-self.dimensions, 0))


class FFT(ComplexTransform, name="tf.FFT"):
    dimensions = 1


class IFFT(FFT, name="tf.IFFT"):
    is_inverse = True


class FFT2D(ComplexTransform, name="tf.FFT2D"):
    dimensions = 2


class IFFT2D(FFT2D, name="tf.IFFT2D"):
    is_inverse = True


class FFT3D(ComplexTransform, name="tf.FFT3D"):
    dimensions = 3


class IFFT3D(FFT3D, name="tf.IFFT3D"):
    is_inverse = True


class RFFT(common.RealTransform, name="tf.RFFT"): ...


class RFFT2D(common.RFFT2D, name="tf.RFFT2D"): ...


class RFFT3D(RFFT, name="tf.RFFT3D"): ...


class IRFFT(Op, name="tf.IRFFT"):
    input: Value
    fft_length: Value

    def result_shape(self) -> list[int | None]:
        lengths = described_shape(self.fft_length)
        return [*self.input.shape[: -len(lengths)], *lengths]

    def result_element(self) -> Element:
        return F64 if self.input.element is C128 else F32

    def compute(self, input: Array, fft_length: Array) -> Any:
        axes = range(-len(fft_length), 0)
        return np.fft.irfftn(input.astype(np.complex128), fft_length.tolist(), axes)


class IRFFT2D(IRFFT, name="tf.IRFFT2D"): ...


class IRFFT3D(IRFFT, name="tf.IRFFT3D"): ...
