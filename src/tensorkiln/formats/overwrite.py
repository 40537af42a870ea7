"""Decides whether an output may replace what is at its path.

An input is never replaced. Nor is anything that a person may have written or edited: a recipe, a
source file or a folder. We end our own with a seal, a checksum of all that precedes it, and
replace them only while it matches.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path

from tensorkiln.errors import TensorkilnError, UsageError
from tensorkiln.formats.atomic import replacing

PathName = str | os.PathLike[str]

_SEAL = b"Written by tensorkiln, which will not replace it once edited. Checksum: %s\n"
_DIGEST_LENGTH = 16
SEAL_LENGTH = len(_SEAL % bytes(_DIGEST_LENGTH))

# A file in an input folder belongs to that input, unless its suffix is one of our outputs'.
_OUTPUT_SUFFIXES = {".html", ".mlir", ".mlirbc", ".npz", ".rtmeta", ".stablehlo", ".tflite"}
# Source code, recipes, models and samples: a slip of `-o` must not cost one, input or not.
_GUARDED_SUFFIXES = {
    *(".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".ino", ".ipynb", ".py", ".toml"),
    *(".h5", ".hdf5", ".keras", ".onnx", ".pb", ".pbtxt", ".pt", ".pt2", ".pth", ".safetensors"),
    *(".bmp", ".jpeg", ".jpg", ".npy", ".npz", ".png"),
}


def seal(content: bytes, prefix: bytes) -> bytes:
    """Returns `content` with its seal. `prefix` makes readers skip the seal, as `# ` does."""
    body = content + prefix
    return body + _seal_of(body)


def write_sources(folder: Path, files: Mapping[str, str], inputs: Iterable[PathName]) -> None:
    """Seals and writes C++ files by name. Writes none if any may not be replaced."""
    check_outputs(inputs, sealed=[folder / name for name in files])
    for name, text in files.items():
        with replacing(folder / name) as file:
            file.write(seal(text.encode(), b"// "))


def check_outputs(
    inputs: Iterable[PathName],
    files: Iterable[Path | None] = (),
    *,
    sealed: Iterable[Path | None] = (),
    folders: Iterable[Path | None] = (),
    archives: Iterable[Path] = (),
) -> None:
    """Raises unless all of a command's outputs can be written with nothing lost.

    `sealed` are recipes and source files, `archives` are .npz files, and `files` are any others.
    None stands for an output that was not asked for.
    """
    groups = (
        (files, _check_file),
        (sealed, _check_sealed),
        (folders, _check_folder),
        (archives, _check_archive),
    )
    outputs = [(x, check) for paths, check in groups for x in paths if x and not _is_stream(x)]
    for (first, _), (second, _) in combinations(outputs, 2):
        if _real(first) == _real(second):
            raise UsageError(f"{second}: two outputs would be written there. Name another.")
    existing = [Path(each) for each in inputs if os.path.exists(each)]  # noqa: PTH110
    for given, check in outputs:
        try:
            path = given if given.exists() else _real(given)  # `absent/../x` is written as x.
            if path.exists():
                _check_not_input(path, existing)
                check(path)
            _check_parent(given)
        except OSError as error:
            raise TensorkilnError(f"{given}: cannot be written: {error.strerror}") from error


def _check_not_input(path: Path, inputs: list[Path]) -> None:
    for source in inputs:
        if path.samefile(source):
            cause = "it is an input" if path == source else f"it is the input {source}"
        elif _is_inside(source, path):
            cause = f"it holds the input {source}"
        elif _is_inside(path, source) and not _looks_like_output(path):
            cause = f"it is part of the input {source}"
        else:
            continue
        raise UsageError(f"{path}: {cause}, so it is kept. Name another output.")


def _check_file(path: Path) -> None:
    if path.is_dir():
        raise TensorkilnError(f"{path}: cannot be written: it is a folder. Name a file.")
    is_guarded = _real(path).suffix.lower() in _GUARDED_SUFFIXES
    if is_guarded and _head(path) and _head(path)[4:] != b"TFL3":
        raise _kept(path, "it is not an earlier output of this kind")


def _check_archive(path: Path) -> None:
    is_zip = path.is_file() and _head(path).startswith(b"PK")
    suffix = _real(path).suffix.lower()
    if not (path.is_file() and (suffix == ".npz" or (suffix == ".npy" and is_zip))):
        _check_file(path)


def _check_sealed(path: Path) -> None:
    if path.is_dir():
        _check_file(path)
    if _head(path) and not _is_unedited(path):
        raise _kept(path, "it was edited, or tensorkiln did not write it")


def _check_folder(path: Path) -> None:
    for entry in sorted(path.iterdir()):
        if not _is_unedited(entry):
            raise _kept(path, f"the folder holds '{entry.name}', which is not our unedited output")


def _check_parent(path: Path) -> None:
    """Checks that the nearest existing parent is writable. Missing folders are made later."""
    parent = next((each for each in _real(path).parents if each.exists()), path)
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise TensorkilnError(f"{path}: cannot be written: {parent} is not a writable folder")


def _kept(path: Path, cause: str) -> TensorkilnError:
    return TensorkilnError(f"{path}: {cause}, so it is kept. Delete it, or name another output.")


def _seal_of(body: bytes) -> bytes:
    return _SEAL % hashlib.sha256(_with_unix_newlines(body)).hexdigest()[:_DIGEST_LENGTH].encode()


def _is_unedited(path: Path) -> bool:
    if not path.is_file():
        return False
    content = path.read_bytes()
    if content.endswith(b"\r\n"):
        content = content[:-2] + b"\n"
    return content[-SEAL_LENGTH:] == _seal_of(content[:-SEAL_LENGTH])


def _with_unix_newlines(content: bytes) -> bytes:
    """Normalizes line ends, which Git on Windows rewrites at checkout."""
    return content.replace(b"\r\n", b"\n")


def _looks_like_output(path: Path) -> bool:
    if path.is_dir():
        return all(map(_is_unedited, path.iterdir()))
    return _real(path).suffix.lower() in _OUTPUT_SUFFIXES or _is_unedited(path)


def _is_inside(path: Path, folder: Path) -> bool:
    """Tests by identity, which sees through links, `..` and file systems that ignore case."""
    parents = {*_real(path).parents, *_real(path.parent / "_").parents}
    return folder.is_dir() and any(map(folder.samefile, parents))


def _is_stream(path: Path) -> bool:
    """Returns whether it is a pipe or device, such as /dev/null, which has nothing to lose."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)
