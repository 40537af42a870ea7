"""DATA: the samples in a file, a folder, or Python's arrays and iterables."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.errors import DataError, callers_code
from tensorkiln.formats import audio_files, image_files, sample_folders, tables, text_files
from tensorkiln.formats.array_files import Rows, column_of, gathered, label_key, load_arrays
from tensorkiln.formats.mapping import Array
from tensorkiln.formats.table_samples import TableSamples

Data = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any]

ARRAY_SUFFIXES, TEXT_SUFFIXES = {".npy", ".npz"}, {".txt"}
MAX_CLIPPED = 0.1  # Of an image's values. Resampling overshoots the range of pixels at edges.


class Slot(NamedTuple):
    """The type of one input of a model. A dynamic dimension, or an unknown rank, is None."""

    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]
    was_channels_first: bool = False  # In the source, whose samples serve as well.
    mean: tuple[float, ...] = ()  # Where it takes pixels: what the model itself applies to them.
    std: tuple[float, ...] = ()

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape)
        return len(shape) == len(self.shape) and all(want in (None, got) for want, got in pairs)


class Preprocessing(NamedTuple):
    """How files become samples. An image is fitted to the input, then `(pixel − mean) / std`."""

    resize: str = "stretch"  # Or "crop": scale to cover the input, and keep the middle.
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    tokenizer: Path | None = None  # By default, the tokenizer.json beside the text.


class Samples:
    """Yields a checked dict of arrays for each sample, reading as it goes."""

    def __init__(
        self, data: Data, slots: Mapping[str, Slot], preprocessing: Preprocessing | None = None
    ) -> None:
        self.slots, self.preprocessing = dict(slots), preprocessing or Preprocessing()
        self._path = Path(data) if isinstance(data, str | os.PathLike) else None
        self.origin = os.fspath(data) if isinstance(data, str | os.PathLike) else "the data"
        self.files: list[Path] = []  # Where each file is a sample.
        self.class_names: list[str] = []  # Where subfolders name them.
        self._labels: Any = None
        self._rows = self._open_path(self._path) if self._path else self._open(data)
        is_counted = isinstance(self._rows, Sequence | TableSamples)
        self.count = len(self._rows) if is_counted else None  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[dict[str, Array]]:
        number = -1
        for number, row in enumerate(_drawn(self._rows)):
            where = str(row) if isinstance(row, Path) else f"{self.origin}: sample {number}"
            row = self._read_file(row) if isinstance(row, Path) else row
            named = self._by_name(self._encode(row) if isinstance(row, str) else row, where)
            yield {name: _fit(named[name], name, slot, where) for name, slot in self.slots.items()}
        if number < 0:
            raise DataError(f"{self.origin} holds no samples; {self._expectation()}")

    def labels(self) -> Array | None:
        """Returns the labels that come with the samples: subfolders, a `y`, or a CSV's column."""
        labels = self._rows.labels() if isinstance(self._rows, TableSamples) else self._labels
        return None if labels is None else np.asarray(labels)

    def _open_path(self, path: Path) -> Iterable[Any]:
        media = [image_files.SUFFIXES, audio_files.SUFFIXES]
        if path.is_dir():
            kinds = [*(media[::-1] if self._waveforms else media), ARRAY_SUFFIXES]
            self.files = sample_folders.files_in(path, kinds + [TEXT_SUFFIXES] * self._takes_text)
            if classes := sample_folders.classes_of(path, self.files):
                self._labels, self.class_names = classes, sample_folders.subfolders(path)
            return self.files
        suffix = path.suffix.lower()
        if any(suffix in kind for kind in media):
            return [path]
        if suffix in TEXT_SUFFIXES and self._takes_text:
            lines = [line for x in tables.text_lines(path) if (line := x.strip())]
            if not all(re.fullmatch(r"[\d\s,;]+", line) for line in lines):  # Else token IDs.
                return lines
        if suffix in tables.SUFFIXES | TEXT_SUFFIXES:
            shapes = {name: slot.shape for name, slot in self.slots.items()}
            return TableSamples(path, shapes, self._takes_text)
        return self._open(load_arrays(path))

    def _open(self, data: Any) -> Iterable[Any]:
        if not isinstance(data, Mapping) and not hasattr(data, "__array__"):
            with callers_code():
                rows: Iterable[Any] = data() if callable(data) else data
            return rows
        if isinstance(data, Mapping):
            data = gathered(data)
            if len(data) > 1 and (key := label_key(data.keys() - self.slots.keys())):
                self._labels = data.pop(key)
        columns = {name: column_of(x) for name, x in self._by_name(data, self.origin).items()}
        counts = {name: len(column) if column.ndim else 0 for name, column in columns.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{count} of '{name}'" for name, count in counts.items())
            raise DataError(f"{self.origin}: the inputs differ in number of samples: {listed}")
        return Rows(columns, max(counts.values(), default=0))

    def _by_name(self, row: Any, where: str) -> dict[str, Any]:
        names = list(self.slots)
        if isinstance(row, Mapping):
            if len(names) == len(row) == 1:
                return dict(zip(names, row.values()))
            if missing := [name for name in names if name not in row]:
                has = ", ".join(map(str, row)) or "nothing"
                raise DataError(
                    f"{where} lacks the input '{missing[0]}' (it has {has}); {self._expectation()}"
                )
            return {name: row[name] for name in names}
        arrays = row if isinstance(row, list | tuple) and all(map(_is_array, row)) else [row]
        if len(arrays) != len(names):
            raise DataError(
                f"{where} gives {len(arrays)} array(s); {self._expectation()}. "
                "Key them by input name, as in an .npz"
            )
        return dict(zip(names, arrays))

    def _expectation(self) -> str:
        wanted = (f"'{name}' of shape {_format(slot.shape)}" for name, slot in self.slots.items())
        return f"the model takes {', '.join(wanted) or 'no input'}"

    def _read_file(self, path: Path) -> Any:
        suffix = path.suffix.lower()
        if suffix in ARRAY_SUFFIXES:
            return load_arrays(path)
        if suffix in TEXT_SUFFIXES:
            return "".join(tables.text_lines(path)).strip()
        if suffix not in audio_files.SUFFIXES:
            return self._read_image(path)
        if self._waveforms is None:
            raise DataError(
                f"{self.origin} holds sound, but {self._expectation()}, which is no waveform. "
                "Compute its features as in training, and save them as an .npy"
            )
        return self._waveforms.read(path)

    @cached_property
    def _waveforms(self) -> audio_files.Waveforms | None:
        slots = list(self.slots.values())
        return audio_files.reader_for(slots[0].shape, slots[0].dtype) if len(slots) == 1 else None

    @property
    def _takes_text(self) -> bool:
        """Returns whether it takes strings, or integers that could be token IDs."""
        return any(slot.dtype in (object, np.int32, np.int64) for slot in self.slots.values())

    @cached_property
    def _tokens(self) -> text_files.Tokens:
        beside = self._path and text_files.tokenizer_beside(self._path)
        if (tokenizer := self.preprocessing.tokenizer or beside) is None:
            raise DataError(
                f"{self.origin} holds text, but {self._expectation()}. Put its tokenizer.json "
                "beside the text, or give it to convert as --tokenizer"
            )
        return text_files.Tokens(tokenizer, {name: x.shape for name, x in self.slots.items()})

    def _encode(self, text: str) -> Any:
        takes_strings = any(slot.dtype == object for slot in self.slots.values())
        return text if takes_strings else self._tokens.encode(text)

    def _read_image(self, path: Path) -> Any:
        slot = next(iter(self.slots.values()))
        layout = image_files.layout_of(slot.shape or ())
        if layout is None:
            raise DataError(f"{self.origin} holds images, but {self._expectation()}")
        resize, mean, std, _ = self.preprocessing
        if slot.mean:
            return image_files.read_pixels(path, layout, crops=resize == "crop")
        if not {len(mean), len(std)} <= {1, layout.channels}:
            raise DataError(f"the images' mean and std need 1 or {layout.channels} values each")
        pixels = (
            image_files.read_pixels(path, layout, crops=resize == "crop") - np.array(mean)
        ) / std
        axis = layout.channel_axis
        return np.squeeze(pixels, -1) if axis is None else np.moveaxis(pixels, -1, axis)


def converted(value: Any, dtype: np.dtype[Any]) -> Array:
    """Casts `value` to `dtype`. Raises ValueError if that changes more than rounding does."""
    array = np.asarray(value)
    if dtype.kind == "O" and array.dtype.kind in "OSU":
        texts = [text.encode() if isinstance(text, str) else bytes(text) for text in array.flat]
        return np.array(texts, object).reshape(array.shape)
    loses_imaginary = array.dtype.kind == "c" and dtype.kind != "c"
    if dtype.kind == "O" or array.dtype.kind in "OSU" or loses_imaginary:
        raise ValueError(f"holds {array.dtype.name}, not {dtype.name.replace('object', 'text')}")
    with np.errstate(all="ignore"):
        result = np.asarray(array, dtype, order="C")
    if dtype.kind in "iub" and array.dtype != dtype and not np.array_equal(result, array):
        raise ValueError(f"holds values that {dtype.name} cannot")
    return result


def _fit(value: Any, name: str, slot: Slot, where: str) -> Array:
    try:
        value = _channels_last(np.asarray(value), slot) if slot.was_channels_first else value
        array = converted(_pixels(np.asarray(value), slot) if slot.mean else value, slot.dtype)
    except ValueError as error:
        raise DataError(f"{where}: the input '{name}' {error}") from None
    if array.dtype.kind in "fc" and not np.isfinite(array).all():
        raise DataError(f"{where}: the input '{name}' holds NaN or infinity; mend or drop it")
    shape = array.shape
    for candidate in (shape, (1, *shape), shape[1:] if shape[:1] == (1,) else shape):
        if slot.admits(candidate):
            return array.reshape(candidate)
    if array.ndim in (3, 4) and shape[-1] in (1, 3):  # An NHWC image, for an NCHW input.
        moved = np.ascontiguousarray(np.moveaxis(array, -1, -3))
        if slot.shape and slot.shape[1:2] == shape[-1:] and slot.admits((1, *moved.shape)[-4:]):
            return moved.reshape((1, *moved.shape)[-4:])
    raise DataError(
        f"{where}: the input '{name}' has shape {_format(shape)}, but the model takes "
        f"{_format(slot.shape)}. The first axis of the data counts samples"
    )


def _channels_last(image: Array, slot: Slot) -> Array:
    """Moves the channels of an image that fits the slot only once they are moved."""
    if image.ndim not in (3, 4):
        return image
    layouts = image, np.moveaxis(image, -3, -1)
    return next((x for x in layouts if slot.admits((1, *x.shape)[-4:])), image)


def _pixels(image: Array, slot: Slot) -> Array:
    """Undoes the normalization of floats, unless they are whole pixel levels already."""
    if image.dtype.kind != "f" or not {len(slot.mean), len(slot.std)} <= {1, *image.shape[-1:]}:
        return image
    if image.max(initial=0) > 1 and np.array_equal(image, image.clip(0, 255).round()):
        return image
    levels = np.rint(image * np.array(slot.std) + slot.mean)
    if not np.mean((levels < 0) | (levels > 255)) <= MAX_CLIPPED:
        raise ValueError(
            f"holds values from {image.min():.4g} to {image.max():.4g}, which are neither whole "
            "pixels from 0 to 255, nor such pixels after --image-mean and --image-std"
        )
    return np.asarray(levels.clip(0, 255))


def _drawn(rows: Iterable[Any]) -> Iterator[Any]:
    with callers_code():
        yield from rows


def _is_array(item: Any) -> bool:
    return hasattr(item, "__array__") and not isinstance(item, np.generic)


def _format(shape: tuple[int | None, ...] | None) -> str:
    return "[*]" if shape is None else str(list(shape)).replace("None", "?").replace(" ", "")
