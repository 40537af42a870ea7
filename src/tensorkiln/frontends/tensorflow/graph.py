"""A GraphDef's or a function's nodes, linked to each other and put in an order that can run."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from tensorkiln.errors import ModelError
from tensorkiln.formats.tf_protos import Message
from tensorkiln.frontends.tensorflow.attributes import attribute_from
from tensorkiln.ir import MAX_NESTING

MAX_NODES = 1_000_000  # With calls expanded. Functions that each call the next twice explode.

Kind = TypeVar("Kind")

NEXT_ITERATION = ("NextIteration", "RefNextIteration")


class Node:
    __slots__ = ("after", "attr", "bodies", "inputs", "name", "op", "outputs_used", "position")

    def __init__(self, name: str, op: str, attr: Message = None, position: int = -1) -> None:
        self.name, self.op, self.attr, self.position = name, op, attr or {}, position
        self.inputs: list[Output] = []
        self.after: list[Node] = []  # Control dependencies.
        self.bodies: list[Graph] = []  # Of a call, a loop or a branch.
        self.outputs_used = 0

    def output(self, index: int = 0) -> Output:
        self.outputs_used = max(self.outputs_used, index + 1)
        return self, index

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return attribute_from(self.attr[name]) if name in self.attr else default
        except ValueError as error:
            raise self.error(f"its attribute '{name}' is damaged: {error}") from None

    def typed(self, name: str, kind: type[Kind], default: Kind | None = None) -> Kind:
        """Returns an attribute of this kind, which must be present unless it has a default."""
        value = self.get(name, default)
        if not isinstance(value, kind):
            raise self.error(f"its attribute '{name}' is missing or of the wrong kind")
        return value

    def sources(self) -> list[Node]:
        return [node for node, _ in self.inputs] + self.after

    def error(self, cause: str) -> ModelError:
        return ModelError(f"node '{self.name}' ({self.op}): {cause}")


Output = tuple[Node, int]


class Graph:
    """The nodes that compute `results` from `arguments`, and run `targets` for their effects.

    The body of a TF1 loop or branch may use the nodes in `outer`, which have run before it.
    """

    __slots__ = ("arguments", "depth", "nodes", "results", "size")

    def __init__(
        self,
        arguments: Sequence[Node],
        results: Sequence[Output],
        targets: Iterable[Node] = (),
        outer: Collection[Node] = (),
    ) -> None:
        self.arguments, self.results = arguments, results
        self.nodes = schedule([*(node for node, _ in results), *targets], {*arguments, *outer})
        bodies = [body for node in self.nodes for body in node.bodies]
        self.size: int = len(self.nodes) + sum(body.size for body in bodies)
        self.depth: int = 1 + max((body.depth for body in bodies), default=0)
        if self.size > MAX_NODES:
            raise ModelError(f"its calls expand to more than {MAX_NODES:,} nodes")
        if self.depth > MAX_NESTING:
            raise ModelError(f"its calls, loops and branches nest deeper than {MAX_NESTING}")

    def outline(self, is_top_level: bool = True) -> Hashable:
        """Returns a key that is equal for wrappers of the same function and top-level nodes."""
        places = {node: place for place, node in enumerate([*self.arguments, *self.nodes])}
        steps = []
        for node in self.nodes:
            if node.op not in ("Call", "Identity", "NoOp") and (node.inputs or not is_top_level):
                return self
            inputs = tuple((places[source], index) for source, index in node.inputs)
            bodies = tuple(body.outline(is_top_level=False) for body in node.bodies)
            is_source = is_top_level and not (inputs or bodies)
            steps.append((node.name if is_source else node.op, inputs, bodies))
        return tuple(steps), tuple((places[node], index) for node, index in self.results)


def reachable(roots: Iterable[Node], known: Collection[Node] = ()) -> list[Node]:
    """Returns `roots` and all that they need, short of the `known` nodes, in the file's order."""
    found: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in found and node not in known:
            found[node] = None
            stack += node.sources()
    return sorted(found, key=attrgetter("position"))


def schedule(roots: Iterable[Node], known: Collection[Node] = ()) -> list[Node]:
    """Sorts `reachable` topologically, ignoring the back edges of TF1 loops."""
    order: list[Node] = []
    finished = dict.fromkeys(known, True)
    for root in reachable(roots, known):
        if root not in finished and all(map(finished.get, root.sources())):
            finished[root] = True  # As for every node of a file that is sorted already.
            order.append(root)
            continue
        stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter([root]))]
        while stack:
            node, sources = stack[-1]
            source = next(sources, None)
            if source is None:
                stack.pop()
                if node is not None:
                    finished[node] = True
                    order.append(node)
            elif node is not None and source.op in NEXT_ITERATION:
                continue
            elif source not in finished:
                finished[source] = False
                stack.append((source, iter(source.sources())))
            elif not finished[source]:
                raise source.error("it depends on its own result")
    return order
