"""Finds the stored value of each variable of a SavedModel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from tensorkiln.errors import ModelError
from tensorkiln.formats.tensor_bundle import TensorBundle
from tensorkiln.formats.tf_protos import Message, parse_message
from tensorkiln.frontends.tensorflow.graph import Graph, Node, Output
from tensorkiln.frontends.tensorflow.library import Library, split_tensor_name
from tensorkiln.frontends.tensorflow.reference_ops import VARIABLES
from tensorkiln.ir import MALFORMED, Array

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class Checkpoint:
    """The stored variables. TF2 ties each to its key by the object graph, and TF1 by the restore
    op.

    The object graph comes first, as in `tf.saved_model.load`: where a Keras 3 model sits in a
    tf.Module, the restore op fills copies of the variables that the signatures use.
    """

    def __init__(self, folder: Path, meta_graph: Message, library: Library) -> None:
        self._folder, self._meta_graph, self._library = folder, meta_graph, library

    def value_of(self, variable: Node) -> Array | None:
        if variable.name in self._object_keys:
            return self._bundle.read(self._object_keys[variable.name])
        if variable.name not in self._restored:
            return None
        key, partition = self._restored[variable.name]
        part: Array = self._bundle.read(key)[_window(partition)]
        return part

    @cached_property
    def _bundle(self) -> TensorBundle:
        return TensorBundle(self._folder / "variables" / "variables")

    @cached_property
    def _object_keys(self) -> dict[str, str]:
        captured = list(captured_objects(self._meta_graph))
        keys = self._keys_by_object() if captured else {}
        return {name: keys[number] for name, number in captured if number in keys}

    def _keys_by_object(self) -> dict[int, str]:
        """Returns each object's key: its path from the root object, with `/` and `.` escaped."""
        objects = self._meta_graph.object_graph_def.nodes
        children: dict[int, dict[str, int]] = {}
        found = {}
        for key in self._bundle.keys:
            at = 0 if key.endswith(_VALUE_SUFFIX) else -1
            for step in key.removesuffix(_VALUE_SUFFIX).split("/"):
                if at not in children:
                    listed = objects[at].children if 0 <= at < len(objects) else ()
                    children[at] = {_escaped(each.local_name): each.node_id for each in listed}
                at = children[at].get(step, -1)
            if at >= 0:
                found[at] = key
        return found

    @cached_property
    def _restored(self) -> dict[str, tuple[str, str]]:
        """Returns the key and the partition that the restore op assigns to each variable."""
        found: dict[str, tuple[str, str]] = {}
        if name := self._meta_graph.saver_def.restore_op_name:
            _trace_restore(self._library.graph((), (), [split_tensor_name(name)[0]]), {}, found)
        elif "variables" in self._meta_graph.collection_def:
            listed = self._meta_graph.collection_def["variables"].bytes_list.value
            found.update(map(_default_key, listed))
        return found


def captured_objects(meta_graph: Message) -> Iterator[tuple[str, int]]:
    """Yields the nodes that are a call's last inputs, and the number of each one's object."""
    functions = meta_graph.object_graph_def.concrete_functions
    for node in meta_graph.graph_def.node if functions else ():
        if node.op == "StatefulPartitionedCall" and node.attr["f"].func.name in functions:
            inputs = [name for name in node.input if not name.startswith("^")]
            objects = functions[node.attr["f"].func.name].bound_inputs
            yield from zip(reversed(inputs), reversed(objects))


def _default_key(variable_def: bytes) -> tuple[str, tuple[str, str]]:
    """Returns a variable's own name as its key, for TF1 Hub modules, which have no restore op."""
    try:
        variable = parse_message("VariableDef", variable_def)
    except ValueError as error:
        raise ModelError(f"its list of variables is damaged: {error}") from None
    name, part = split_tensor_name(variable.variable_name)[0], variable.save_slice_info_def
    partition = ":".join(f"{at},{size}" for at, size in zip(part.var_offset, part.var_shape))
    return name, (part.full_name or name, partition)


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def _trace_restore(
    graph: Graph, origins: dict[Node, Output], found: dict[str, tuple[str, str]]
) -> None:
    """Traces variables to RestoreV2's outputs, through arguments and Identities (`origins`)."""
    for node in graph.nodes:
        inputs = [origins.get(source, (source, index)) for source, index in node.inputs]
        match node.op, inputs:
            case "Identity", [origin]:
                origins[node] = origin
            case "Call", _:
                _trace_restore(node.bodies[0], dict(zip(node.bodies[0].arguments, inputs)), found)
            case "Assign" | "AssignVariableOp", [(variable, _), (restore, index)] if (
                variable.op in VARIABLES and restore.op == "RestoreV2"
            ):
                found[variable.name] = _restored_tensor(restore, index)


def _restored_tensor(restore: Node, index: int) -> tuple[str, str]:
    try:
        key, partition = (_strings_of(source)[index].decode() for source, _ in restore.inputs[1:])
    except (*MALFORMED, AttributeError):
        raise restore.error("it does not list the tensors that it restores") from None
    return key, partition


@lru_cache(maxsize=2)  # One RestoreV2 has two lists, which each of its many outputs needs.
def _strings_of(constant: Node) -> Array:
    strings: Array = constant.get("value")
    return strings


def _window(partition: str) -> tuple[Any, ...]:
    """Parses a partition: `10 4 5,3:-` is rows 5 to 7 of a 10×4 tensor, and "" is all of it."""
    extents = re.findall(r"(\d+),(\d+)|-", partition)
    windows = [slice(int(at), int(at) + int(size)) if at else slice(None) for at, size in extents]
    return *windows, ...
