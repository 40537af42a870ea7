"""The RAM that `--max-ram` limits."""

from __future__ import annotations

from tensorkiln.analysis import live_bytes
from tensorkiln.backends.tflite.devices.arena_size import arena_size
from tensorkiln.dialects.func import functions, signatures
from tensorkiln.errors import UsageError
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import Module, format_shape


def arena_of(content: bytes) -> int:
    """Returns the whole arena in which TFLite Micro starts the file, its own records included."""
    return arena_size(import_tflite_bytes(content), content)


def peak_activations(module: Module) -> int:
    live = (size for function in functions(module) for _, size in live_bytes(function.body.block))
    return max(live, default=0)


def require_bounded(source: Module) -> None:
    """Raises if memory grows with a dynamic dimension. A dynamic batch counts as 1."""
    for name, value in (x for each in signatures(source) for x in each.inputs.items()):
        shape = value.tensor.shape
        if shape is None or None in (shape[1:] or shape):
            raise UsageError(
                f"--max-ram needs fixed shapes, and '{name}' is {format_shape(shape)}; "
                "give its largest with --input"
            )
