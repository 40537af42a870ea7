"""The table of output formats. Each back end is one folder, imported when it is first used."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, NamedTuple

from tensorkiln.errors import UsageError

if TYPE_CHECKING:
    from tensorkiln.backends.backend import Backend, Options


class Format(NamedTuple):
    folder: str  # Its `backend.py` defines `BACKEND`, a subclass of `Backend`.
    suffixes: tuple[str, ...] = ()  # Of an output's name, which then implies the format.


FORMATS = {
    "tflite": Format("tflite", (".tflite",)),
    "mlir": Format("tflite", (".mlir",)),
    "stablehlo": Format("stablehlo", (".stablehlo", ".stablehlo.mlir")),
    "stablehlo-bytecode": Format("stablehlo", (".mlirbc",)),
    "saved-model": Format("saved_model"),
    "litertlm": Format("litertlm", (".litertlm",)),
}


def format_of(file_name: str) -> str:
    """Returns the format with the longest suffix that ends the name, or else "tflite"."""
    known = {suffix: to for to, row in FORMATS.items() for suffix in row.suffixes}
    return known.get(max(filter(file_name.lower().endswith, known), key=len, default=""), "tflite")


def backend_for(options: Options, is_decoder: bool = False) -> Backend:
    """Returns the back end of `options.to`, which refuses the options that are not for it."""
    if options.to not in FORMATS:
        known = ", ".join(FORMATS)
        raise UsageError(f"'{options.to}' is not an output format; choose from: {known}")
    if is_decoder and options.to not in ("litertlm", "tflite"):
        raise UsageError(f"a language model converts to litertlm or tflite, not to {options.to}")
    folder = FORMATS["litertlm" if is_decoder else options.to].folder
    module = importlib.import_module(f"{__name__}.{folder}.backend")
    backend: Backend = module.BACKEND(options)
    return backend
