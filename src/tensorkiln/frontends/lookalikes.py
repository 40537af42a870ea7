"""Files that users take for a model, each with a message that says what it is and what to do."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

_ARCHIVE = "this is an archive; unpack it, and name the model inside"
_EXPORT = (
    "    program = torch.export.export(model.eval(), (example_input,))\n"
    '    torch.export.save(program, "model.pt2")'
)
_PYTORCH = (
    "this is a PyTorch file from torch.save or TorchScript. It is a pickle, which can run code, so "
    f"it is never loaded. Build the model in PyTorch, load its weights, and export it:\n{_EXPORT}"
)
_OLD_PT2 = (
    "this .pt2 is from an old PyTorch, which pickled the weights, so it is never loaded. Export it "
    f"with PyTorch 2.9 or later:\n{_EXPORT}"
)
_TORCH_SAVE_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # Before PyTorch 1.6.


def what_folder_holds(path: Path) -> str:
    inner = next(path.glob("*/saved_model.pb"), None)
    hint = f"; try {inner.parent}" if inner else ", so it is not a SavedModel"
    return f"the folder holds no saved_model.pb{hint}"


def _members(path: Path) -> list[PurePosixPath] | None:
    """Lists a zip file, or returns None if it is damaged."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return [PurePosixPath(name) for name in archive.namelist()]
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return None


def holds_exported_program(path: Path) -> bool:
    return any(x.parts[1:] == ("archive_format",) for x in _members(path) or ())


def what_zip_holds(path: Path) -> str:
    """Describes a zip file. Returns "" for a .keras file, or what may be a damaged one."""
    if (members := _members(path)) is None:
        return ""
    if {"config.json", "metadata.json"} & set(map(str, members)):
        return ""
    if graph := next((x for x in members if x.match("saved_model.pb*")), None):
        folder = f"the folder '{graph.parent}'" if graph.parent.name else "the folder"
        return f"this is a zipped SavedModel; unzip it, and name {folder} that holds {graph.name}"
    if any(x.name == "data.pkl" for x in members):
        return _PYTORCH
    if any(x.name == "serialized_exported_program.json" for x in members):
        return _OLD_PT2
    if members and all(x.suffix == ".npy" for x in members):
        return "this is an .npz file of arrays; give it as data, and name the model here"
    return _ARCHIVE


def what_else(head: bytes) -> str:
    """Describes a file that no importer takes, by its first bytes."""
    if not head:
        return "the file is empty"
    if head.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model; fetch it with `git lfs pull`"
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return _ARCHIVE
    if head.startswith(b"\x80"):
        if _TORCH_SAVE_MAGIC in head[:32]:
            return _PYTORCH
        return "this looks like a Python pickle, which is never loaded; export the model instead"
    if re.match(rb'(\xef\xbb\xbf)?\s*\{.*"class_name"\s*:', head, re.S):
        if b'"modelTopology"' in head:
            return "this is a TensorFlow.js model; tensorflowjs_converter makes a Keras file of it"
        return (
            "this is a Keras model's architecture as JSON, which holds no weights. In Keras, call "
            "model_from_json and load_weights, then save the model as a .keras file"
        )
    return "not a SavedModel, GraphDef, Keras, PyTorch, ONNX, .tflite, StableHLO or MLIR file"
