"""The sample files below a folder, and the classes that its subfolders name."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from tensorkiln.errors import DataError, warn

_NAMES_SHOWN = 3


def files_in(folder: Path, kinds: Sequence[Collection[str]]) -> list[Path]:
    """Lists by name the files of the first kind that is there, and warns of what it skips.

    A kind is a set of suffixes.
    """
    files, others = _walk(folder)
    suffixes = {path.suffix.lower() for path in files}
    kind = next((kind for kind in kinds if not suffixes.isdisjoint(kind)), ())
    skipped = [path for path in files if path.suffix.lower() not in kind]
    # A hidden file such as .DS_Store is not worth a word.
    skipped += (x for x in others if x.suffix.lower() in kind or x.is_dir() or x.name[0] != ".")
    if skipped:
        names = ", ".join(str(x.relative_to(folder)) for x in sorted(skipped)[:_NAMES_SHOWN])
        names += ", ..." * (len(skipped) > _NAMES_SHOWN)
        warn(f"{folder}: skipped {len(skipped)} as hidden, read already or not a sample: {names}")
    return [path for path in files if path.suffix.lower() in kind]


def classes_of(folder: Path, files: Sequence[Path]) -> list[str] | None:
    """Returns the subfolder that each file is in, or None unless they are spread over several."""
    places = [path.relative_to(folder).parts for path in files]
    classes = [parts[0] for parts in places if len(parts) > 1]
    return classes if len(classes) == len(files) and len(set(classes)) > 1 else None


def subfolders(folder: Path) -> list[str]:
    """Returns the class names as Keras and torchvision number them: "10" sorts before "2"."""
    return sorted(x.name for x in folder.iterdir() if x.is_dir() and not x.name.startswith("."))


def _walk(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the files below `folder`, through links, and what is hidden, broken or met twice."""
    files, others = list[Path](), list[Path]()
    try:
        seen, pending = set[Path](), [folder]
        while pending:  # Depth first, so that files come out sorted.
            path = pending.pop()
            is_hidden = path != folder and path.name.startswith(".")
            if path.is_dir() and not is_hidden and path.resolve() not in seen:
                seen.add(path.resolve())  # A link may lead back up.
                pending += sorted(path.iterdir(), reverse=True)
            else:
                (files if path.is_file() and not is_hidden else others).append(path)
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}") from error
    return files, others
