"""Links the nodes that some outputs need, and the functions that those nodes call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorkiln.errors import ModelError
from tensorkiln.formats.tf_protos import Message
from tensorkiln.formats.tf_tensors import repeats_in
from tensorkiln.frontends.tensorflow.frames import structure_control_flow
from tensorkiln.frontends.tensorflow.graph import Graph, Node, Output
from tensorkiln.frontends.tensorflow.op_defs import OpDefs
from tensorkiln.ir import MAX_CLAIMED, MAX_NESTING

# Each op that runs functions: what it is to us, and the attributes that name them.
_FUNCTIONAL = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ("Call", ("f",))),
    **dict.fromkeys(("While", "StatelessWhile"), ("While", ("cond", "body"))),
    **dict.fromkeys(("If", "StatelessIf"), ("If", ("then_branch", "else_branch"))),
    **dict.fromkeys(("Case", "StatelessCase"), ("Case", ("branches",))),
    "BatchFunction": ("BatchFunction", ("f",)),
}


def split_tensor_name(name: str) -> tuple[str, int]:
    """Splits a name into node and output: `node:1` is the second output, and `node` the first."""
    node, colon, index = name.rpartition(":")
    return (node, int(index)) if colon and index.isdecimal() and len(index) < 7 else (name, 0)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ModelError:
    from difflib import get_close_matches

    near = get_close_matches(name, list(known), cutoff=0.5)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return ModelError(f"there is no {kind} '{name}'.{hint}")


class Library:
    """A GraphDef, of which only what is asked for is ever read."""

    def __init__(self, graph_def: Message, op_list: Iterable[Message] = ()) -> None:
        self.node_defs = _by_name(graph_def.node)
        self._function_defs = {each.signature.name: each for each in graph_def.library.function}
        self._functions: dict[str, Graph] = {}
        self._depth = self._repeats = 0
        self.op_defs = OpDefs([*op_list, *(f.signature for f in self._function_defs.values())])

    def graph(
        self, fed: Sequence[str], fetched: Sequence[str], targets: Sequence[str] = ()
    ) -> Graph:
        """Returns the part of the top-level graph between the tensors `fed` and `fetched`."""
        linker = _Linker(self, self.node_defs, fed)
        return linker.graph(fetched, targets)

    def node(self, name: str) -> Node:
        """Returns a node of the top-level graph, without its inputs."""
        return _Linker(self, self.node_defs, ()).node(name)

    def count_repeats(self, node: Node, node_def: Message) -> None:
        """Bounds the repeated elements of all constants together, as a small file can hold many."""
        if node.op == "Const" and "value" in node_def.attr:
            self._repeats += repeats_in(node_def.attr["value"].tensor)
            if self._repeats > MAX_CLAIMED:
                raise node.error(f"the constants list {self._repeats:,} values too few")

    def attach_bodies(self, node: Node) -> None:
        if node.op in _FUNCTIONAL:
            kind, attributes = _FUNCTIONAL[node.op]
            named = [node.get(attribute, "") for attribute in attributes]
            names = named[0] if isinstance(named[0], tuple) else named
            node.op, node.bodies = kind, [self._function(str(name), node) for name in names]
        elif node.op in self._function_defs:
            node.op, node.bodies = "Call", [self._function(node.op, node)]

    def _function(self, name: str, caller: Node) -> Graph:
        if name not in self._functions:
            if name not in self._function_defs:
                raise caller.error(f"it calls '{name}', which the file does not hold")
            if self._depth >= MAX_NESTING:
                raise caller.error(f"calls of '{name}' recurse, or nest deeper than {MAX_NESTING}")
            definition = self._function_defs[name]
            signature = definition.signature
            arguments = [argument.name for argument in signature.input_arg]
            returned = [definition.ret.get(result.name, "") for result in signature.output_arg]
            linker = _Linker(self, _by_name(definition.node_def), arguments)
            self._depth += 1
            try:
                self._functions[name] = linker.graph(returned, definition.control_ret.values())
            finally:
                self._depth -= 1
        return self._functions[name]


def _by_name(node_defs: Iterable[Message]) -> dict[str, tuple[int, Message]]:
    named = {}
    for position, node_def in enumerate(node_defs):
        if (name := node_def.name) in named:
            raise ModelError(f"two nodes are named '{name}'")
        named[name] = position, node_def
    return named


class _Linker:
    def __init__(
        self, library: Library, node_defs: dict[str, tuple[int, Message]], fed: Sequence[str]
    ) -> None:
        self._library, self._node_defs = library, node_defs
        self._fed = {split_tensor_name(name): Node(name, "Placeholder") for name in fed}
        self._nodes: dict[str, Node] = {}
        self._unlinked: list[Node] = []

    def graph(self, fetched: Iterable[str], targets: Iterable[str]) -> Graph:
        results = [self._output(name) for name in fetched]
        effects = [self.node(name) for name in sorted(targets)]
        linked = []
        while self._unlinked:
            node = self._unlinked.pop()
            for name in self._node_defs[node.name][1].input:
                if not name.startswith("^"):
                    node.inputs.append(self._output(name))
                elif (name[1:], 0) not in self._fed:
                    node.after.append(self.node(name[1:]))
            linked.append(node)
        for node in linked:
            self._library.attach_bodies(node)
        structure_control_flow(linked)
        return Graph(list(self._fed.values()), results, effects)

    def node(self, name: str) -> Node:
        if name not in self._nodes:
            if name not in self._node_defs:
                raise unknown_name("node", name, self._node_defs)
            position, node_def = self._node_defs[name]
            self._nodes[name] = Node(name, node_def.op, node_def.attr, position)
            self._library.count_repeats(self._nodes[name], node_def)
            self._unlinked.append(self._nodes[name])
        return self._nodes[name]

    def _output(self, tensor: str) -> Output:
        """Resolves a name. In a function, `node:y:1` is tensor 1 of the output argument `y`."""
        name, index = split_tensor_name(tensor)
        if (name, index) in self._fed:
            return self._fed[name, index].output()
        name, _, argument = name.partition(":")
        node = self.node(name)
        if argument:
            index += self._library.op_defs.first_output(node, argument)
        return node.output(index)
