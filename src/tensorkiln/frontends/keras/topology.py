"""The graph of a Functional model, from either version's way of writing its edges."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorkiln.frontends.keras.layer import Layer
from tensorkiln.frontends.keras.serialization import Reference, flatten, map_leaves

_CONSTANT = "_CONSTANT_VALUE"
NodeKey = tuple[str, int]


class Node(NamedTuple):
    """One call of a layer. Its arguments are nests that hold references."""

    layer: Layer
    number: int
    arguments: list[Any]
    named: dict[str, Any]


class Topology:
    def __init__(self, model: Layer) -> None:
        self.layers = {layer.name: layer for layer in model.layers}
        if len(self.layers) < len(model.layers):
            raise ValueError("two of its layers have the same name")
        self.inputs = self._with_references(model["input_layers"])
        self.outputs = self._with_references(model["output_layers"])
        self.nodes = [
            Node(layer, number, *self._arguments(layer, call))
            for layer in model.layers
            for number, call in enumerate(layer.entry["inbound_nodes"])
        ]
        self._renumber(keras3=model.keras3)
        self._drop_unused()
        self.used_layers = [self.layers[x.layer] for x in flatten(self.inputs)]
        self.used_layers += dict.fromkeys(node.layer for node in self.nodes)

    def in_order(self) -> Iterator[Node]:
        """Yields the calls in topological order, and otherwise in the file's, as Keras does."""
        fed = {(x.layer, x.node) for x in flatten(self.inputs)}
        waiting = [{(x.layer, x.node) for x in _references(node)} - fed for node in self.nodes]
        users: dict[NodeKey, list[int]] = {}
        for place, needed in enumerate(waiting):
            for key in needed:
                users.setdefault(key, []).append(place)
        ready = [place for place, needed in enumerate(waiting) if not needed]
        while ready:
            node = self.nodes[heapq.heappop(ready)]
            yield node
            for place in users.pop((node.layer.name, node.number), ()):
                waiting[place].remove((node.layer.name, node.number))
                if not waiting[place]:
                    heapq.heappush(ready, place)
        if users:
            raise ValueError(f"nothing computes the output of '{next(iter(users))[0]}'")

    def _is_edge(self, data: Any) -> bool:
        """Returns whether `data` is [layer, call, output], in Keras 2 perhaps with keywords."""
        match data:
            case [str(name), int(), _] | [str(name), int(), _, dict()]:
                return name in self.layers or name == _CONSTANT
        return False

    def _with_references(self, data: Any, named: dict[str, Any] | None = None) -> Any:
        """Replaces edges by references, and adds the arguments that they carry to `named`."""
        if self._is_edge(data):
            if named is not None and len(data) == 4:
                named.update(self._with_references(data[3]))
            return data[2] if data[0] == _CONSTANT else Reference(*data[:3])
        if isinstance(data, dict):
            return {key: self._with_references(item, named) for key, item in data.items()}
        if isinstance(data, list):
            return [self._with_references(item, named) for item in data]
        return data

    def _arguments(self, layer: Layer, call: Any) -> tuple[list[Any], dict[str, Any]]:
        if layer.keras3 and isinstance(call, dict):
            return call["args"], call["kwargs"]
        named: dict[str, Any] = {}
        first = self._with_references(call, named)
        if isinstance(first, list) and len(first) == 1 and not layer.kind.endswith("OpLambda"):
            first = first[0]
        return [first], named

    def _renumber(self, *, keras3: bool) -> None:
        """Counts each layer's calls from 0. Keras may count a nested model's from 1."""
        inner = [x for node in self.nodes for x in _references(node)]
        outer = flatten(self.outputs)
        if keras3:
            for x in outer:
                x.node -= x.node > 0 and self.layers[x.layer].kind == "Functional"
        first: dict[str, int] = {}
        for x in (*inner, *outer):
            first[x.layer] = min(first.get(x.layer, x.node), x.node)
        for x in (*inner, *outer):
            if x.layer in self.layers and self.layers[x.layer].layers:
                is_called_once = len(self.layers[x.layer].entry["inbound_nodes"]) == 1
                x.node = 0 if is_called_once else x.node - first[x.layer]

    def _drop_unused(self) -> None:
        by_key = {(node.layer.name, node.number): node for node in self.nodes}
        pending, used = flatten(self.outputs), set[NodeKey]()
        while pending:
            x = pending.pop()
            if (key := (x.layer, x.node)) in by_key and key not in used:
                used.add(key)
                pending += _references(by_key[key])
        self.nodes = [node for key, node in by_key.items() if key in used]


def _references(node: Node) -> list[Reference]:
    return [x for x in flatten([node.arguments, node.named]) if isinstance(x, Reference)]


def resolve(nest: Any, outputs: dict[NodeKey, list[Any]]) -> Any:
    return map_leaves(
        lambda x: outputs[x.layer, x.node][x.tensor] if isinstance(x, Reference) else x, nest
    )
