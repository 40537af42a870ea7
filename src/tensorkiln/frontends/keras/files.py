"""The two containers: `.h5`, and `.keras` as a zip archive or a folder."""

from __future__ import annotations

import json
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.formats.mapping import map_file
from tensorkiln.frontends.keras import hdf5
from tensorkiln.frontends.keras.serialization import parse_config
from tensorkiln.ir import Array

_WEIGHTS_ONLY = (
    "it holds weights but no architecture. Build the model in Keras, load these weights, "
    "and save it whole with model.save('model.keras')"
)
# Attributes under which one version of Keras or another lists a layer's inner layers.
_LISTS = {"layer_checkpoint_dependencies", "pipeline_layers", "cells"}


class SavedFile:
    """A model's configuration, and the version of Keras that gives it its meaning."""

    def __init__(self, config: str | bytes, version: Any) -> None:
        self.config = parse_config(config)
        numbers = re.match(r"([23])\.(\d{1,4})", str(version))
        if numbers is None:
            raise ModelError(
                f"it was saved by Keras {version}; only files of Keras 2 and 3 can be read"
            )
        self.version = int(numbers[1]), int(numbers[2])
        self.half_pixel_centers = _has_half_pixel_centers(str(version), self.config)


def _has_half_pixel_centers(version: str, config: Any) -> bool:
    """Returns whether UpSampling2D had them: since Keras 2.4, and TensorFlow 1.15's tf.keras."""
    if version != "2.2.4-tf":
        return re.fullmatch(r"2\.[0-3]\.\d+", version) is None
    # TensorFlow 1.13 to 2.1 all write this version. Only in TensorFlow 1 does an initializer have
    # a dtype, and only from 1.15 does an InputLayer say whether it is ragged.
    text = str(config)
    is_first = re.search(r"_initializer': \{'class_name': '\w+', 'config': \{[^{}]*'dtype'", text)
    return not (is_first and "'sparse'" in text and "'ragged'" not in text)


class LegacyFile(SavedFile):
    """An `.h5` file: for each outermost layer, one flat list of all its weights, by name."""

    weights: dict[str, dict[str, Array]]


class Archive(SavedFile):
    """A `.keras` file: each layer's own weights, at a path such as `layers/dense_1`."""

    weights: dict[str, dict[str, Array]]
    vocabularies: dict[str, bytes]


def read_file(path: Path) -> LegacyFile | Archive:
    try:
        if path.is_dir():
            return _read_folder(path)
        data = map_file(path)
        if data[:8].tobytes() == hdf5.SIGNATURE:
            return _read_legacy(data)
        return _read_zip(data)
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror or error}") from error


def _read_legacy(data: Array) -> LegacyFile:
    with hdf5.open_hdf5(data) as file:
        config = file.attribute("/", "model_config")
        if config is None:
            raise ModelError(_WEIGHTS_ONLY)
        saved = LegacyFile(config, file.attribute("/", "keras_version"))
        if file.attribute("/", "backend") == "theano" and "Conv" in config:
            raise ModelError("Theano mirrors convolution kernels; save it from TensorFlow instead")
        saved.weights = {}
        for layer in file.names("model_weights", "layer_names"):
            group = f"model_weights/{layer}"
            names = file.names(group, "weight_names")
            saved.weights[layer] = {name: file.array(f"{group}/{name}") for name in names}
    return saved


def _read_folder(folder: Path) -> Archive:
    def read(name: str) -> Array:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ModelError(f"its {name} is a link that leads out of the folder")
        return map_file(folder / name)

    files = [*folder.glob("*.*"), *folder.glob("assets/**/vocabulary.txt")]
    return _read_archive([file.relative_to(folder).as_posix() for file in files], read)


def _read_zip(data: Array) -> Archive:
    def read(name: str) -> Array:
        member = archive.getinfo(name)
        if member.compress_type != zipfile.ZIP_STORED:
            with archive.open(member) as stream:
                return np.frombuffer(stream.read(member.file_size), np.uint8)
        # The data follows a header of 30 bytes, which ends with the lengths of two more fields.
        start = member.header_offset + 30
        start += sum(struct.unpack("<HH", data[start - 4 : start].tobytes()))
        content = data[start : start + member.file_size]
        if zlib.crc32(content.data) != member.CRC:
            raise zipfile.BadZipFile(f"{name} fails its checksum")
        return content

    try:
        with zipfile.ZipFile(hdf5.MemoryFile(data)) as archive:
            members = archive.infolist()
            hdf5.check_expansion(sum(member.file_size for member in members), data.size)
            if odd := {member.compress_type for member in members} - {0, zipfile.ZIP_DEFLATED}:
                raise ModelError(f"it uses zip method {odd.pop()}; zip it again with deflate")
            return _read_archive(archive.namelist(), read)
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        raise ModelError(
            f"it is not a whole .keras or .h5 file ({error}). Copy or save the model again"
        ) from error


def _read_archive(names: list[str], read: Callable[[str], Array]) -> Archive:
    if "config.json" not in names and "model.weights.h5" in names:
        raise ModelError(_WEIGHTS_ONLY)
    for name in ("config.json", "metadata.json", "model.weights.h5"):
        if name not in names:
            raise ModelError(f"it has no {name}. Save the model with model.save('model.keras')")
    try:
        version = json.loads(read("metadata.json").tobytes())["keras_version"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ModelError("its metadata.json does not give the version of Keras") from error
    saved = Archive(read("config.json").tobytes(), version)
    saved.vocabularies = {
        _layer_path(found[1]): read(name).tobytes()
        for name in names
        if (found := re.fullmatch(r"assets.(.*).vocabulary\.txt", name))
    }
    saved.weights = {}
    with hdf5.open_hdf5(read("model.weights.h5")) as file:
        for path in file.paths:
            found = re.fullmatch(r"(.*)/vars(?:/([^/]+))?", path)
            if found and not path.startswith(("optimizer", "metrics")):
                own = saved.weights.setdefault(_layer_path(found[1]), {})
                if found[2]:
                    own[found[2]] = file.array(path)
    return saved


def _layer_path(path: str) -> str:
    """Normalizes a path, which versions of Keras, and Windows, write differently."""
    parts = [part.lstrip("_") for part in re.split(r"[/\\]", path)]
    return "/".join("layers" if part in _LISTS else part for part in parts)
