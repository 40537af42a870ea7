"""Spectrograms and cepstra, for which TensorFlow's converter writes custom ops."""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.tf.audio import LEAST_MEL_ENERGY, fft_length_for
from tensorkiln.ir import F32
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite

_MAX_TABLE = 1 << 22  # Entries. Attributes alone decide the size of a window or a cosine table.


@composite("AudioSpectrogram")
def spectrogram(x: Expr, *, window_size: int, stride: int, magnitude_squared: bool) -> Expr:
    require(1 < window_size <= _MAX_TABLE, f"its window must hold from 2 to {_MAX_TABLE:,} samples")
    count = b.maximum((x.size(0) - window_size) // stride + 1, 0)
    places = (b.arange(count) * stride)[:, None] + b.arange(window_size)
    hann = np.sin(np.pi * np.arange(window_size) / window_size) ** 2
    frames = b.gather(b.transpose(x, [1, 0]), places, 1) * hann
    magnitudes = b.op(tf.ComplexAbs, b.op(tf.RFFT, frames, [fft_length_for(window_size)]))
    return b.square(magnitudes) if magnitude_squared else magnitudes


@composite("Mfcc")
def cepstrum(
    powers: Expr,
    sample_rate: Expr,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Expr:
    """Computes MFCCs, from triangular bands that are evenly spaced in log(1 + f / 700)."""
    bands, count = filterbank_channel_count, powers.size(-1)
    require(0 < bands * dct_coefficient_count <= _MAX_TABLE, "it has too many bands, or none")
    width = b.cast(sample_rate, F32) * 0.5 / b.cast(count - 1, F32)
    bins = b.cast(b.arange(count), F32)[:, None]
    low, high = (math.log1p(f / 700) for f in (lower_frequency_limit, upper_frequency_limit))
    places = (b.op(tf.Log1p, bins * width / 700) - low) * ((bands + 1) / (high - low))
    is_used = bins >= b.floor(lower_frequency_limit / width + 1.5)
    bank = b.where(is_used, b.relu(1 - abs(places - np.arange(1, bands + 1))), 0)
    logs = b.log(b.maximum(b.sqrt(powers) @ bank, LEAST_MEL_ENERGY))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    return logs @ (np.cos(angles) * math.sqrt(2 / bands))
