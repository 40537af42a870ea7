"""The whole file: functions, signatures and metadata."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorkiln.dialects.func import DEFAULT_SIGNATURE, EXPORTED_NAMES, Func, Return
from tensorkiln.dialects.tfl import conventions
from tensorkiln.errors import ModelError
from tensorkiln.formats.flatbuffer import Malformed, Record
from tensorkiln.formats.mapping import map_file
from tensorkiln.formats.tflite import container
from tensorkiln.formats.tflite.wiring import CONTROL_DEPENDENCIES, MEMORY_PLAN, Wiring
from tensorkiln.frontends.tflite.subgraphs import Program, Subgraph
from tensorkiln.frontends.tflite.tensors import Buffers, present
from tensorkiln.ir import Module, Region

COMPRESSION = "COMPRESSION_METADATA"


def import_tflite(path: Path) -> Module:
    """Imports a file, whose weights stay views of its mapping."""
    try:
        data = map_file(path).data
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from None
    return import_tflite_bytes(data, str(path))


def import_tflite_bytes(data: bytes | memoryview, name: str = "the model") -> Module:
    try:
        model, files = container.read_model(memoryview(data))
        program = Program(model)
        attributes = _module_attributes(model, program.buffers, files)
        module = Module.of(*_functions(program))
    except Malformed as error:
        raise ModelError(
            f"{name} is not a valid .tflite file: {error}.\n"
            "If it is cut short or damaged, copy or export it again. "
            "If a newer LiteRT wrote it, upgrade ai-edge-litert."
        ) from error
    module.attributes |= attributes
    return module


def _functions(program: Program) -> list[Func]:
    """Returns the signatures, then what they refer to, then the subgraphs that nothing runs."""
    functions: list[Func] = []
    by_number: dict[int, Func] = {}
    interfaces: dict[Any, Func] = {}
    keys = set()
    for signature in program.model["signature_defs"] or [{"subgraph_index": 0}]:
        number, key = signature["subgraph_index"], signature.get("signature_key", DEFAULT_SIGNATURE)
        if key is None or key in keys:
            raise Malformed("a signature has no key of its own")
        keys.add(key)
        interface = number, repr(signature.get("inputs")), repr(signature.get("outputs"))
        if interface in interfaces:
            interfaces[interface].attributes[EXPORTED_NAMES] += (key,)
            continue
        function = interfaces[interface] = _exported(program, number, key, signature)
        functions.append(function)
        if by_number.setdefault(number, function) is not function:
            del function.attributes[conventions.SUBGRAPH]
            function.sym_name = program.unique_name(function.sym_name)

    for number in range(len(program.subgraphs)):
        is_root = number == 0 or number not in program.used
        pending = [number] if is_root else []
        while pending or program.referenced:
            if (wanted := (pending or program.referenced).pop()) not in by_number:
                graph = Subgraph(program, wanted)
                by_number[wanted] = _function(graph, wanted, graph.record["outputs"])
                functions.append(by_number[wanted])
                if not (is_root and wanted == number):
                    by_number[wanted].sym_visibility = "private"
    return functions


def _function(graph: Subgraph, number: int, outputs: Sequence[int]) -> Func:
    graph.block.append(Return([*map(graph.value, outputs)]))
    function = Func(graph.program.names[number], Region(graph.block))
    function.attributes[conventions.SUBGRAPH] = graph.program.facts(number)
    return function


def _exported(program: Program, number: int, key: str, signature: Record) -> Func:
    """Returns the signature's names, or else the tensors', in the subgraph's order."""
    graph = Subgraph(program, number)
    inputs = _named(graph, graph.record["inputs"], signature.get("inputs", ()), "input")
    outputs = _named(graph, graph.record["outputs"], signature.get("outputs", ()), "output")
    if len(inputs) > len(graph.block.arguments):
        raise Malformed(f"the signature '{key}' feeds a tensor that is no input")
    function = _function(graph, number, list(outputs.values()))
    function.export(key, list(inputs), list(outputs))
    for named, attributes in ((inputs, function.arg_attrs), (outputs, function.res_attrs)):
        for (name, index), each in zip(named.items(), attributes):
            if graph.tensors.name(index) not in (name, ""):
                each[conventions.TENSOR_NAME] = graph.tensors.name(index)
    return function


def _named(
    graph: Subgraph, indices: Sequence[int], maps: Sequence[Record], kind: str
) -> dict[str, int]:
    """Gives each of `indices` a unique name, then adds any other tensor that `maps` names."""
    names: dict[int, list[str]] = {}
    for each in reversed(maps):
        names.setdefault(each["tensor_index"], []).append(each["name"] or "")
    listed = [(names[x].pop() if names.get(x) else graph.tensors.name(x), x) for x in indices]
    listed += [(name, index) for index, rest in names.items() for name in rest]
    named: dict[str, int] = {}
    for place, (name, index) in enumerate(listed):
        while not name or name in named:
            name = f"{name or kind}_{place}"
        named[name] = index
    return named


def _module_attributes(model: Record, buffers: Buffers, files: dict[str, bytes]) -> dict[str, Any]:
    numbers = {entry["name"] or "": entry["buffer"] for entry in model["metadata"]}
    unnamed = model["metadata_buffer"] or ()
    contents = {number: buffers.data(number).tobytes() for number in {*numbers.values(), *unnamed}}
    metadata = {name: contents[number] for name, number in numbers.items()}
    metadata.pop(conventions.BUFFER_LOCATION, None)
    if COMPRESSION in metadata:
        raise Malformed("its weights are compressed for TFLite Micro; convert the original instead")
    digest = None
    if MEMORY_PLAN in metadata or CONTROL_DEPENDENCIES in metadata:
        wiring = Wiring(model, lambda tensor: len(buffers.data(tensor["buffer"])) > 0)
        digest = wiring.digest
        if MEMORY_PLAN in metadata:
            metadata[MEMORY_PLAN] = wiring.detach_plan(metadata[MEMORY_PLAN])
    tables = ("external_buffer_groups", "external_buffers")
    attributes = {
        conventions.DESCRIPTION: model["description"],
        conventions.METADATA: metadata,
        conventions.METADATA_BUFFERS: tuple(contents[number] for number in unnamed),
        conventions.WIRING: digest,
        conventions.ASSOCIATED_FILES: files,
        conventions.EXTERNAL_BUFFERS: {x: (*map(present, model[x]),) for x in tables if model[x]},
    }
    return {key: value for key, value in attributes.items() if value}
