"""Finds the stored value of each variable of a SavedModel."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from tensorkiln.formats.tensor_bundle import TensorBundle
from tensorkiln.formats.tf_protos import Message
from tensorkiln.importers.tensorflow.graph import Graph, Node, Output
from tensorkiln.importers.tensorflow.library import Library, split_tensor_name
from tensorkiln.importers.tensorflow.reference_ops import VARIABLES
from tensorkiln.ir import MALFORMED, Array

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class Checkpoint:
    """TF2 ties a variable to its key through the object graph, and TF1 through the restore op.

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
        """A call's last inputs are the objects that its function captured."""
        functions = self._meta_graph.object_graph_def.concrete_functions
        if not functions:
            return {}
        keys, found = self._keys_by_object(), dict[str, str]()
        for _, node in self._library.node_defs.values():
            if node.op == "StatefulPartitionedCall" and node.attr["f"].func.name in functions:
                objects = functions[node.attr["f"].func.name].bound_inputs
                inputs = [name for name in node.input if not name.startswith("^")]
                pairs = zip(reversed(inputs), reversed(objects))
                found.update((name, keys[captured]) for name, captured in pairs if captured in keys)
        return found

    def _keys_by_object(self) -> dict[int, str]:
        """A key is the path from the root object to its variable, with `/` and `.` escaped."""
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
        """The key and the partition that the restore op assigns to each variable."""
        found: dict[str, tuple[str, str]] = {}
        if name := self._meta_graph.saver_def.restore_op_name:
            _trace_restore(self._library.graph((), (), [split_tensor_name(name)[0]]), {}, found)
        return found


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def _trace_restore(
    graph: Graph, origins: dict[Node, Output], found: dict[str, tuple[str, str]]
) -> None:
    """`origins` looks through arguments and Identities, to variables and to RestoreV2's outputs."""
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
    """`10 4 5,3:-` is rows 5 to 7 of a 10×4 tensor. The empty string is the whole tensor."""
    extents = re.findall(r"(\d+),(\d+)|-", partition)
    windows = [slice(int(at), int(at) + int(size)) if at else slice(None) for at, size in extents]
    return *windows, ...
