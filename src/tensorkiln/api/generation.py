"""`generate MODEL.tflite`: the sources that put a model on a microcontroller."""

from __future__ import annotations

from pathlib import Path

from tensorkiln.api.source import Source
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.generate.micro import generate_model
from tensorkiln.ir import Module
from tensorkiln.targets.arena import ALIGNMENT, arena_bytes
from tensorkiln.targets.files import find_targets
from tensorkiln.targets.placement import fix_open_batch
from tensorkiln.targets.target import code_of

# Upper bounds on what the runtime keeps in the arena beside tensors, with 64-bit pointers.
RUNTIME_BYTES, OP_BYTES, TENSOR_BYTES, CHANNEL_BYTES = 2048, 256, 64, 16


def micro_sources(path: Path, name: str | None) -> tuple[dict[str, str], list[str]]:
    """The files by name, and warnings. The array holds the model as it is."""
    source = Source(path)
    way_out = "convert it with --target micro first"
    if source.file is None:
        raise ModelError(f"{path}: this is a {source.kind} model, not a .tflite; {way_out}")
    ops = [op for op in source.module.walk() if isinstance(op, tfl.TflOp)]
    (micro,) = find_targets(["micro"])
    builtins = [op for op in ops if not isinstance(op, tfl.Custom)]
    if missing := sorted({*map(code_of, builtins)} - micro.ops.keys()):
        raise ModelError(f"{path}: TFLite Micro has no {', '.join(missing)}; {way_out}")
    fix_open_batch(source.module, micro)  # The runtime reads an open size as 1.
    for op in source.module.walk():
        op.refine()
    doubts = {code_of(op): refusal.cause for op in builtins if (refusal := micro.refusal(op))}
    warnings = [f"TFLite Micro may refuse {code}: {x}; {way_out}" for code, x in doubts.items()]
    arena = arena_bytes(source.module) + _record_bytes(source.module, ops)
    with source.named_in_errors():
        content, codes = path.read_bytes(), {*map(code_of, ops)}
        files = generate_model(name or path.stem, content, source.signature(), codes, arena)
    return files, warnings


def _record_bytes(module: Module, ops: list[tfl.TflOp]) -> int:
    """A quantized kernel also keeps a multiplier and a shift for each of its channels."""
    tensors = sum(len(op.results) for op in module.walk())
    layers = (op for op in ops if hasattr(op, "filter"))
    channels = sum(op.results[0].shape[-1] or 1 for op in layers)
    size = RUNTIME_BYTES + OP_BYTES * len(ops) + TENSOR_BYTES * tensors + CHANNEL_BYTES * channels
    return -(-size // ALIGNMENT) * ALIGNMENT
