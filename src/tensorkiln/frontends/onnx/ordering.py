"""Walks graphs, and puts the nodes that matter in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tensorkiln.errors import ModelError
from tensorkiln.formats.descriptors import Message

GRAPH = 5  # An attribute's type.


def subgraphs(node: Message) -> list[Message]:
    return [attribute.g for attribute in node.attribute if attribute.type == GRAPH]


def walk(nodes: Iterable[Message]) -> Iterator[Message]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def tensors_in(model: Message) -> Iterator[Message]:
    graphs, sparse = [model.graph], []
    for node in walk(node for body in (model.graph, *model.functions) for node in body.node):
        graphs += subgraphs(node)
        yield from (x.t for x in node.attribute if x.HasField("t"))
        sparse += [x.sparse_tensor for x in node.attribute if x.HasField("sparse_tensor")]
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def names_read(node: Message) -> list[str]:
    """Lists its inputs, and what its subgraphs read from outside."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [x for inner in graph.node for x in names_read(inner)]
        names += [x for x in (*read, *(y.name for y in graph.output)) if x not in own]
    return names


def schedule(nodes: Sequence[Message], outputs: Iterable[str]) -> tuple[list[Message], set[str]]:
    """Returns the nodes that `outputs` need, in topological order, and the names that are read.

    A file that is sorted already keeps its order.
    """
    nodes = list(nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise ModelError(f"two nodes write '{name}'")
    used, needs = set(outputs), dict[int, list[int]]()
    pending = [producers[name] for name in used if name in producers]
    while pending:
        if (index := pending.pop()) not in needs:
            used.update(names := names_read(nodes[index]))
            needs[index] = [producers[name] for name in names if name in producers]
            pending += needs[index]
    order: dict[int, Message] = {}
    entered, pending = set(), sorted(needs, reverse=True)
    while pending:
        index = pending[-1]
        if waiting := [each for each in needs[index] if each not in order]:
            if index in entered:
                node = nodes[index]
                raise ModelError(f"its graph has a cycle through '{node.name or node.output[0]}'")
            entered.add(index)
            pending += waiting
        else:
            order[pending.pop()] = nodes[index]
    return list(order.values()), used - {""}
