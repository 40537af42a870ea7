"""Sound files as the waveform that a model's input takes."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import DataError, warn
from tensorkiln.formats.mapping import Array

SUFFIXES = {".wav", ".wave", ".flac", ".ogg"}
MAX_CHANNELS = 8  # A longer axis is time.


def reader_for(shape: tuple[int | None, ...] | None, dtype: np.dtype[Any]) -> Waveforms | None:
    """Returns None unless the input has one long axis, and at most one of channels."""
    sizes: list[int | None] = [None] if shape is None else list(shape)
    long = [axis for axis, size in enumerate(sizes) if size is None or size > MAX_CHANNELS]
    if len(long) > 1 and sizes[0] is None:
        sizes[long.pop(0)] = 1
    narrow = [axis for axis, size in enumerate(sizes) if axis not in long and size != 1]
    is_waveform = len(long) == 1 and len(narrow) <= 1 and (dtype.kind == "f" or dtype == np.int16)
    return Waveforms(sizes, long[0], dtype.kind == "f") if is_waveform else None


class Waveforms:
    """Reads files of one sample rate. No model states its rate, so nothing is resampled."""

    def __init__(self, sizes: list[int | None], time_axis: int, is_float: bool) -> None:
        self._sizes, self._length, self._is_float = sizes, sizes[time_axis], is_float
        self._channels = math.prod(x or 1 for axis, x in enumerate(sizes) if axis != time_axis)
        self._is_channels_first = time_axis == len(sizes) - 1
        self._first: tuple[Path, int] | None = None
        self._has_warned = False

    def read(self, path: Path) -> Array:
        """Returns floats from −1 to 1, or int16, cut or padded with silence to a fixed length."""
        wave, rate = _decode(path)
        first, first_rate = self._first = self._first or (path, rate)
        if rate != first_rate:
            raise DataError(
                f"{path} is at {rate:,} Hz, but {first.name} at {first_rate:,}; resample them all "
                "to the rate that the model was trained on"
            )
        if self._channels == 1:
            wave = wave.mean(1, keepdims=True)
        elif wave.shape[1] != self._channels:
            raise DataError(f"{path} has {wave.shape[1]} channel(s), not {self._channels}")
        length = self._length or len(wave)
        if len(wave) > length and not self._has_warned:
            self._has_warned = True
            warn(
                f"{path}: the model takes only its first {length / rate:.2f} s of "
                f"{len(wave) / rate:.2f}. Check that it was trained at {rate:,} Hz"
            )
        wave = np.pad(wave[:length], ((0, max(length - len(wave), 0)), (0, 0)))
        if not self._is_float:
            wave = np.rint(wave * 2**15).clip(-(2**15), 2**15 - 1)
        wave = wave.T if self._is_channels_first else wave
        return wave.reshape([size or length for size in self._sizes])


def _decode(path: Path) -> tuple[Array, int]:
    """Returns [time, channels], and the sample rate."""
    try:
        import soundfile
    except ImportError:
        raise DataError("sound files need soundfile: pip install 'tensorkiln[audio]'") from None
    try:
        with path.open("rb") as file:
            wave, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.error_string
        raise DataError(f"{path}: not a readable sound file: {cause}") from error
    if not len(wave):
        raise DataError(f"{path} holds no sound")
    return wave, rate
