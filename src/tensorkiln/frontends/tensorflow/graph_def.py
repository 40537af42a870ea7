"""A frozen GraphDef, whole or cut at chosen tensors."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorkiln.dialects import tf
from tensorkiln.dialects.func import DEFAULT_SIGNATURE
from tensorkiln.errors import ModelError
from tensorkiln.formats.tf_protos import Message, parse_message, read_message
from tensorkiln.frontends.tensorflow.functions import ModuleBuilder
from tensorkiln.frontends.tensorflow.graph import Node, reachable
from tensorkiln.frontends.tensorflow.library import Library, split_tensor_name, unknown_name
from tensorkiln.frontends.tensorflow.reference_ops import VARIABLES
from tensorkiln.frontends.tensorflow.translate import naming_file
from tensorkiln.ir import Array, Element, Module, Shape, ShapeAttribute, Tensor

# Binary: a node, which starts with its name; or first the library or the versions. Or text.
_START = re.compile(
    rb"\n[\x80-\xff]{0,4}[\x00-\x7f]\n[\x80-\xff]?[\x00-\x7f][\w.][\w./>-]*(\x12|$)"
    rb"|(\xef\xbb\xbf)?(\s|#[^\n]*\n)*(node|library|versions)\s*:?\s*[{<]"
)
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")
_NOT_OUTPUTS = re.compile(
    r"Const|Placeholder.*|NoOp|Assert|Print.*|Var.*|IsVariable.*|Assign.*|(Resource)?Apply.*|Save.*"
    r"|Restore.*|MergeV2.*|.*Summary.*|HashTable.*|InitializeTable.*|LookupTableImport.*|Switch"
)
_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21  # Until then, [] meant an unknown shape.


def is_graph_def(head: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a GraphDef, in binary or as text."""
    return _START.match(head) is not None


def import_graph_def(
    path: Path, inputs: Mapping[str, Shape | None] = {}, outputs: Sequence[str] = ()
) -> Module:
    """Imports a GraphDef, cut and shaped by `inputs`. Outputs default to its unused results."""
    with naming_file(path):
        graph = _FrozenGraph(read_message("GraphDef", path), path.parent / "assets")
        outputs = list(dict.fromkeys(outputs)) or graph.loose_ends(inputs)
        inputs = {**inputs, **dict.fromkeys(graph.placeholders(inputs, outputs))}
        return graph.module(
            {name.removesuffix(":0"): (name, shape) for name, shape in inputs.items()},
            {name.removesuffix(":0"): name for name in outputs},
        )


def import_function_graph(
    graph_def: bytes,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    captures: Mapping[str, Array] = {},
    targets: Sequence[str] = (),
) -> Module:
    """Imports the serialized graph of a live tf.function.

    `inputs` and `outputs` map the signature's names, in order, to tensors. `captures` has the
    value of each captured placeholder, by node name: a constant, or what a variable holds.
    `targets` names the nodes that must run for their effects.
    """
    graph = _FrozenGraph(parse_message("GraphDef", graph_def), None, captures)
    return graph.module({key: (name, None) for key, name in inputs.items()}, outputs, targets)


class _FrozenGraph:
    def __init__(
        self, graph_def: Message, assets: Path | None, captures: Mapping[str, Array] = {}
    ) -> None:
        if not graph_def.node:
            raise ModelError("it holds no nodes. Copy or export it again.")
        self._producer, self._assets, self._captures = graph_def.versions.producer, assets, captures
        self._library = Library(graph_def)
        self._node_defs = {name: each for name, (_, each) in self._library.node_defs.items()}

    def module(
        self,
        inputs: Mapping[str, tuple[str, Shape | None]],
        outputs: Mapping[str, str],
        targets: Sequence[str] = (),
    ) -> Module:
        types = [(key, self._input_type(name, shape)) for key, (name, shape) in inputs.items()]
        graph = self._library.graph(
            [name for name, _ in inputs.values()], [*outputs.values()], targets
        )
        if len(graph.arguments) != len(inputs):
            raise ModelError("one tensor is named twice as an input")
        builder = ModuleBuilder(self._library, self._assets, constants=self._captures)
        builder.add_signature(DEFAULT_SIGNATURE, graph, types, list(outputs))
        tables = {op.loc for op in builder.module.walk() if isinstance(op, tf.HashTableV2)}
        builder.add_initializer(
            [
                name
                for name, node in (self._node_defs.items() if tables else ())
                if node.op.startswith(_TABLE_INITIALIZERS) and tables & set(node.input[:1])
            ]
        )
        return builder.finish()

    def loose_ends(self, inputs: Mapping[str, Shape | None]) -> list[str]:
        """Returns the results that nothing uses and that follow from an input."""
        users: dict[str, list[str]] = {name: [] for name in self._node_defs}
        for name, node in self._node_defs.items():
            for source in node.input:
                users.setdefault(split_tensor_name(source.removeprefix("^"))[0], []).append(name)
        fed = [self._node_of(name).name for name in inputs]
        stack = fed or [name for name, node in self._node_defs.items() if node.op in _PLACEHOLDERS]
        reached = set(stack)
        while stack:
            fresh = set(users[stack.pop()]) - reached
            reached |= fresh
            stack += fresh
        ends = [x for x in self._node_defs if x in reached and not users[x] and self._is_result(x)]
        # A loop has an Exit for each of its variables, used or not.
        ends = [name for name in ends if self._node_defs[name].op != "Exit"] or ends
        if not ends:
            raise ModelError("its outputs cannot be inferred. Name them with --output-tensor.")
        return ends

    def _is_result(self, name: str) -> bool:
        node = self._node_defs[name]
        if node.op == "Identity" and node.input:
            node = self._node_defs.get(split_tensor_name(node.input[0])[0], node)
            return node.op not in ("Switch", "Const", *VARIABLES)
        return _NOT_OUTPUTS.fullmatch(node.op) is None

    def placeholders(self, inputs: Mapping[str, Shape | None], outputs: Sequence[str]) -> list[str]:
        """Returns the placeholders that `outputs` need, beyond `inputs`."""
        graph = self._library.graph(list(inputs), outputs)
        needed = reachable(node for node, _ in graph.results)
        return [x.name for x in needed if x.op in _PLACEHOLDERS and x not in graph.arguments]

    def _node_of(self, tensor: str) -> Node:
        name, _ = split_tensor_name(tensor)
        if name not in self._node_defs:
            raise unknown_name("tensor", tensor, self._node_defs)
        return self._library.node(name)

    def _input_type(self, tensor: str, shape: Shape | None) -> Tensor:
        node = self._node_of(tensor)
        type = (
            self._declared_type(node) if "Placeholder" in node.op else self._computed_type(tensor)
        )
        return type if shape is None else type.with_shape(shape)

    def _declared_type(self, node: Node) -> Tensor:
        element = node.typed("dtype", Element)
        stated = node.typed("shape", ShapeAttribute, ShapeAttribute(None))
        is_old = 0 < self._producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
        return Tensor(None if is_old and not stated.shape else stated.shape, element)

    def _computed_type(self, tensor: str) -> Tensor:
        """Infers a tensor's type from the part of the graph that is cut away."""
        names = self.placeholders({}, [tensor])
        types = [self._declared_type(self._library.node(name)) for name in names]
        graph = self._library.graph(names, [tensor])
        return ModuleBuilder(self._library).function("", graph, types).returned[0].tensor
