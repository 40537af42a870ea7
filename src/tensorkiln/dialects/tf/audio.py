"""The front end of TensorFlow's speech models."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import Array, Op, Value

LEAST_MEL_ENERGY = 1e-12


def fft_length_for(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


class AudioSpectrogram(Op, name="tf.AudioSpectrogram"):
    """Maps [samples, channels] to [channels, frames, frequencies], under a Hann window."""

    input: Value
    window_size: int
    stride: int
    magnitude_squared: bool = False

    def result_shape(self) -> list[int | None]:
        samples, channels = self.input.shape
        frames = samples and max(0, (samples - self.window_size) // self.stride + 1)
        return [channels, frames, fft_length_for(self.window_size) // 2 + 1]

    def compute(self, input: Array) -> Any:
        starts = np.arange(0, len(input) - self.window_size + 1, self.stride)
        frames = input.T[:, starts[:, None] + np.arange(self.window_size)]
        windowed = frames * np.hanning(self.window_size + 1)[:-1]
        magnitudes = np.abs(np.fft.rfft(windowed, fft_length_for(self.window_size)))
        return magnitudes**2 if self.magnitude_squared else magnitudes


class Mfcc(Op, name="tf.Mfcc"):
    """Cosine coefficients of the log energies in mel bands, from squared magnitudes."""

    spectrogram: Value
    sample_rate: Value
    upper_frequency_limit: float = 4000.0
    lower_frequency_limit: float = 20.0
    filterbank_channel_count: int = 40
    dct_coefficient_count: int = 13

    def result_shape(self) -> list[int | None]:
        return [*self.spectrogram.shape[:-1], self.dct_coefficient_count]

    def compute(self, spectrogram: Array, sample_rate: Array) -> Any:
        bins, bands = np.arange(spectrogram.shape[-1]), self.filterbank_channel_count
        width = sample_rate / 2 / bins[-1]
        low, high = self.lower_frequency_limit, self.upper_frequency_limit
        is_used = (bins >= np.floor(1.5 + low / width)) & (bins <= high / width)
        edges = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2)
        mels = np.log1p(bins * width / 700)
        bank = [np.interp(mels, edges[n : n + 3], [0, 1, 0]) * is_used for n in range(bands)]
        logs = np.log(np.maximum(np.sqrt(spectrogram) @ np.transpose(bank), LEAST_MEL_ENERGY))
        orders = np.arange(self.dct_coefficient_count)
        shifted = np.fft.rfft(logs, 2 * bands)[..., orders] * np.exp(-0.5j * np.pi * orders / bands)
        return shifted.real * np.sqrt(2 / bands)
