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
}


def format_of(file_name: str) -> str:
    """Returns the format with the longest suffix that ends the name, or else "tflite"."""
    known = {suffix: to for to, row in FORMATS.items() for suffix in row.suffixes}
    return known.get(max(filter(file_name.lower().endswith, known), key=len, default=""), "tflite")


def backend_for(options: Options) -> Backend:
    """Returns the back end of `options.to`, which refuses the options that are not for it."""
    if options.to not in FORMATS:
        known = ", ".join(FORMATS)
        raise UsageError(f"'{options.to}' is not an output format; choose from: {known}")
    module = importlib.import_module(f"{__name__}.{FORMATS[options.to].folder}.backend")
    backend: Backend = module.BACKEND(options)
    return backend
