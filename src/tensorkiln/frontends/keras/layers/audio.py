"""Spectrograms, and the framing of signals."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.convolution import convolve
from tensorkiln.frontends.keras.layers.core import matmul
from tensorkiln.frontends.keras.layers.normalization import EPSILON
from tensorkiln.frontends.keras.layers.spatial import is_channels_first
from tensorkiln.ir import Array, Declined

MAX_FILTER_BANK = 2**26  # Entries. The configuration alone decides its size.
MAX_FRAME = 2**20  # Samples, likewise.


def _build_stft(layer: Layer) -> None:
    mode = layer.choice("mode", "log", "magnitude", "psd", "real", "imag", "angle", "stft")
    layer.declare(real=mode != "imag", imag=mode != "real")
    layer.disregard("window", "periodic", "scaling", "fft_length")  # The kernels hold these.


@translates("STFTSpectrogram", build=_build_stft)
def stft_spectrogram(layer: Layer, x: Expr) -> Expr:
    """Convolves each channel with the windowed sines and cosines."""
    first, length = is_channels_first(layer), layer["frame_length"]
    x = layer.floats(x if first else b.move_axis(x, -1, 1))
    channels, signals = x.value.dim(1), b.reshape(x, [-1, x.size(2), 1])
    window = layer.get("frame_step", length // 2), layer["padding"]
    parts = [convolve(signals, layer.weight(n, (length, 1, None)), *window) for n in layer.slots]
    y = _combine(layer["mode"], parts)
    frames, bins = y.size(1), y.value.dim(2)
    y = b.reshape(y, [-1, channels, frames, bins])
    if layer["expand_dims"]:
        return y if first else b.move_axis(y, 1, -1)
    y = b.reshape(b.move_axis(y, 1, 2), [-1, frames, channels * bins])
    return b.move_axis(y, -1, 1) if first else y


def _combine(mode: str, parts: list[Expr]) -> Expr:
    if mode in ("real", "imag", "stft"):
        return b.concat(parts, -1)
    real, imaginary = parts
    if mode == "angle":
        return b.atan2(imaginary, real)
    power = b.square(real) + b.square(imaginary)
    if mode == "psd":  # Each bin but the first and last also stands for a negative frequency.
        return power * np.array([1, *[2] * (power.value.dim(-1) - 2), 1])
    magnitude = b.sqrt(b.maximum(power, EPSILON))
    return magnitude if mode == "magnitude" else b.log(magnitude)


@translates("MelSpectrogram")
def mel_spectrogram(layer: Layer, x: Expr) -> Expr:
    length = layer["fft_length"]
    if length * max(layer["num_mel_bins"], 1) > MAX_FILTER_BANK:
        raise ValueError("its filter bank is too large")
    framing = layer["sequence_length"], layer["sequence_stride"], length
    spectrum = stft(layer.floats(x), *framing, layer.get("window"))
    y = matmul(b.op(tf.ComplexAbs, spectrum) ** layer["mag_exp"], _mel_filters(layer, length))
    least, reference, span = layer["min_power"], abs(layer["ref_power"]), layer["top_db"]
    if layer["power_to_db"]:
        decibels = b.log(b.maximum(y, least)) * (10 / math.log(10))
        y = decibels - 10 * math.log10(max(reference, least))
        y = b.maximum(y, b.reduce_max(y, range(y.rank)) - span)
    return b.move_axis(y, -1, -2)


def stft(
    x: Expr,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: str | None = "hann",
    center: bool = True,
) -> Expr:
    """Computes Keras's complex STFT, with the window centered in a frame of `fft_length`."""
    if not 0 < sequence_length <= fft_length <= MAX_FRAME:
        raise ValueError("its sequence_length must be from 1 to fft_length")
    if center:
        margins = [*[(0, 0)] * (x.rank - 1), (fft_length // 2, fft_length // 2)]
        x = b.op(tf.MirrorPad, x, b.tensor(margins), mode="REFLECT")
    x = frames(x, fft_length, sequence_stride)
    if window is not None:
        spare = fft_length - sequence_length
        x = x * np.pad(window_named(window, sequence_length), (spare // 2, (spare + 1) // 2))
    return b.op(tf.RFFT, x, b.vector([fft_length]))


def frames(x: Expr, length: int, step: int) -> Expr:
    """[..., samples] -> [..., frames, length]"""
    starts = b.arange((x.size(-1) - length) // step + 1) * step
    return b.gather(x, b.expand_dims(starts, 1) + b.arange(length), x.rank - 1)


def window_named(name: str, size: int) -> Array:
    """Returns the named window. As in TensorFlow, only one of even size is periodic."""
    if name not in ("hann", "hamming"):
        raise Declined(f"window={name!r:.40} is not supported")
    if not 1 < size <= MAX_FRAME:
        raise Declined(f"a window of {size} samples is not supported")
    mean = 0.5 if name == "hann" else 0.54
    return mean - (1 - mean) * np.cos(2 * np.pi * np.arange(size) / (size - size % 2))


def _mel_filters(layer: Layer, length: int) -> Array:
    """Returns [bins, bands] triangular filters, evenly spaced in mels, without the first bin."""
    nyquist = layer["sampling_rate"] / 2
    mels = np.log1p(np.linspace(0, nyquist, length // 2 + 1)[1:, None] / 700)
    low = math.log1p(layer["min_freq"] / 700)
    high = math.log1p(layer.get("max_freq", nyquist) / 700)
    edges = np.linspace(low, high, layer["num_mel_bins"] + 2)
    triangles = np.maximum(0, 1 - np.abs(mels - edges[1:-1]) / (edges[1] - edges[0]))
    return np.pad(triangles, ((1, 0), (0, 0))).astype(layer.element.dtype)
