"""The whole file: subgraphs, signatures and metadata."""

from __future__ import annotations

import io
import struct
from collections.abc import Sequence
from typing import IO

from tensorkiln.backends.tflite.writer.operators import format_release
from tensorkiln.backends.tflite.writer.subgraphs import Program, Subgraph
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Signature, functions, signatures
from tensorkiln.dialects.tfl import conventions
from tensorkiln.dialects.tfl.conventions import MIN_RUNTIME_VERSION, as_bytes
from tensorkiln.dialects.tfl.kernel import Release, parse_release
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.formats.flatbuffer import Blob, Malformed, Record
from tensorkiln.formats.tflite import container
from tensorkiln.formats.tflite.wiring import CONTROL_DEPENDENCIES, MEMORY_PLAN, Wiring
from tensorkiln.ir import Module, Op, Value

OPTIONAL_METADATA = (MIN_RUNTIME_VERSION, "CONVERSION_METADATA", "debug_metadata")


class TfliteFile:
    """A file that is laid out but not yet written. Its weights are still views of their source."""

    def __init__(
        self, parts: list[bytes | Blob], program: Program, release: Release, notes: list[str]
    ) -> None:
        self._parts, self._subgraphs = parts, program.subgraphs
        self.subgraph_count = len(program.subgraphs)
        self.size = container.size_of(parts)
        self.min_runtime_version = format_release(release)
        self.op_counts = dict(program.codes.counts.most_common())  # By builtin or custom code.
        self.notes = notes  # What the source had that no longer holds, and was left out.

    def tensor_indices(self) -> dict[Value, tuple[int, int]]:
        """Returns each value's subgraph and tensor index; a shared constant's first."""
        return {
            value: (graph.number, index)
            for graph in reversed(self._subgraphs)
            for value, index in graph.indices.items()
            if value not in graph.captures
        }

    def op_indices(self) -> dict[Op, tuple[int, int]]:
        """Returns the subgraph and index of each op's operator."""
        graphs = self._subgraphs
        return {op: (graph.number, n) for graph in graphs for op, n in graph.op_indices.items()}

    def write(self, file: IO[bytes]) -> None:
        for part in self._parts:
            for block in (part,) if isinstance(part, bytes) else part.blocks():
                file.write(block)

    def to_bytes(self) -> bytes:
        self.write(buffer := io.BytesIO())
        return buffer.getvalue()


def export_tflite(
    module: Module, *, strip: bool = False, runtime_version: str | None = None
) -> TfliteFile:
    """Lays out `module`, which is left as it is. Its first signature becomes subgraph 0."""
    program = Program(module, strip)
    exported = signatures(module)
    if not exported:
        raise ModelError("the module has no public function to export")
    graphs = [
        program.add_signature(each, each.key if len(exported) > 1 else "main") for each in exported
    ]
    for function in functions(module):
        if function.is_public and conventions.SUBGRAPH in function.attributes:
            program.refer_to(function.sym_name)
    program.finish()
    _refuse_unwritable(program.unwritable)

    model = {
        "operator_codes": program.codes.records,
        "description": None
        if strip
        else module.attributes.get(conventions.DESCRIPTION, "tensorkiln"),
        "signature_defs": [*map(_signature_def, exported, graphs)],
        "subgraphs": [graph.record() for graph in program.subgraphs],
        **module.attributes.get(conventions.EXTERNAL_BUFFERS, {}),
    }
    metadata = _bytes_by_name(module, conventions.METADATA)
    notes = _renumber(metadata, module, model)
    stated, release = _stated_release(metadata), program.codes.release()
    if runtime_version is not None:
        program.codes.check(runtime_version, stated)
    if stated and not program.codes.all_dated:
        release = max(release, stated)
    metadata[MIN_RUNTIME_VERSION] = format_release(release).encode().ljust(16, b"\0")
    model |= _metadata_fields(metadata, module, program)
    files = _bytes_by_name(module, conventions.ASSOCIATED_FILES)
    try:
        parts = container.write_model(model, program.buffers.blobs, files)
    except (Malformed, struct.error, TypeError) as error:
        raise ModelError(f"the model does not fit the .tflite format: {error}") from error
    return TfliteFile(parts, program, release, notes)


def _refuse_unwritable(ops: Sequence[Op]) -> None:
    first = {op.name: op for op in reversed(ops)}
    if first:
        listed = "".join(f"\n  {first[name]}" for name in sorted(first))
        raise ModelError(f"a .tflite file holds only tfl ops; convert these first:{listed}")


def _signature_def(signature: Signature, graph: Subgraph) -> Record:
    def tensor_maps(names: dict[str, Value], indices: list[int]) -> list[Record]:
        return [{"name": name, "tensor_index": index} for name, index in zip(names, indices)]

    return {
        "signature_key": signature.key,
        "subgraph_index": graph.number,
        "inputs": tensor_maps(signature.inputs, graph.inputs),
        "outputs": tensor_maps(signature.outputs, graph.outputs),
    }


def _bytes_by_name(module: Module, attribute: str) -> dict[str, bytes]:
    return {name: as_bytes(data) for name, data in module.attributes.get(attribute, {}).items()}


def _stated_release(metadata: dict[str, bytes]) -> Release | None:
    try:
        return parse_release(metadata.get(MIN_RUNTIME_VERSION, b"").rstrip(b"\0").decode("latin-1"))
    except UsageError:
        return None


def _renumber(metadata: dict[str, bytes], module: Module, model: Record) -> list[str]:
    """Keeps metadata that numbers tensors or ops if the graph is the same, and else drops it."""
    numbered = [name for name in (MEMORY_PLAN, CONTROL_DEPENDENCIES) if name in metadata]
    if not numbered:
        return []
    wiring = Wiring(model, lambda tensor: "buffer" in tensor and 0 not in tensor["shape"])
    if wiring.digest == module.attributes.get(conventions.WIRING):
        if MEMORY_PLAN in metadata:
            metadata[MEMORY_PLAN] = wiring.attach_plan(metadata[MEMORY_PLAN])
        return []
    custom = next((op for op in module.walk() if isinstance(op, tfl.Custom)), None)
    if custom and MEMORY_PLAN in metadata:
        raise custom.error(
            f"'{custom.custom_code}' may rely on the addresses in the file's {MEMORY_PLAN}, which "
            "do not hold for the changed graph. Convert the model before it is compiled."
        )
    for name in numbered:
        del metadata[name]
    return [f"the metadata {name} was left out: it described the graph before" for name in numbered]


def _metadata_fields(metadata: dict[str, bytes], module: Module, program: Program) -> Record:
    buffer = program.buffers.add_bytes
    entries = [
        {"name": name, "buffer": buffer(data)}
        for name, data in metadata.items()
        if not (program.strip and name in OPTIONAL_METADATA)
    ]
    unnamed = [buffer(as_bytes(x)) for x in module.attributes.get(conventions.METADATA_BUFFERS, ())]
    if not container.fits_inline(program.buffers.blobs):
        location = buffer(b"outside flatbuffers")
        entries.append({"name": conventions.BUFFER_LOCATION, "buffer": location})
    return {"metadata": entries or None, "metadata_buffer": unnamed or None}
