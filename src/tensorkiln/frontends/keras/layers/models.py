"""Layers that are made of other layers: Functional and Sequential models."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.serialization import Reference, flatten
from tensorkiln.frontends.keras.topology import NodeKey, Topology, resolve


def _build(model: Layer) -> None:
    model.add_layers("layers")
    model.disregard("build_input_shape")


def _build_sequential(model: Layer) -> None:
    _build(model)
    for layer, following in pairwise(model.layers):
        layer.output_shapes.append((following.entry.get("build_config") or {}).get("input_shape"))


def _build_functional(model: Layer) -> None:
    _build(model)
    model.graph = Topology(model)
    for x in flatten([layer.entry.get("inbound_nodes") for layer in model.layers]):
        if isinstance(x, Reference) and x.layer in model.graph.layers:
            model.graph.layers[x.layer].output_shapes.append(x.shape)


@translates("InputLayer", keeps_mask=True)
def input_layer(layer: Layer, x: Expr) -> Expr:
    layer.choice("sparse", False)
    layer.choice("ragged", False)
    layer.disregard("optional")
    # Keras adds or drops a last axis of size 1 to give a nested model the rank that it expects.
    shape = layer.get("batch_shape", layer.get("batch_input_shape", x.shape))
    if x.rank == len(shape) + 1:
        x = b.squeeze(x, -1)
    elif x.rank == len(shape) - 1:
        x = b.expand_dims(x, -1)
    return b.cast(x, layer.element)


@translates("Functional", build=_build_functional)
def functional(model: Layer, inputs: Any, mask: Any = None) -> Any:
    graph = model.graph
    assert graph is not None
    if isinstance(inputs, dict) and not isinstance(graph.inputs, dict):
        inputs = [inputs[x.layer] for x in flatten(graph.inputs)]
    model.set_mask(inputs, mask)
    outputs: dict[NodeKey, list[Any]] = {
        (reference.layer, reference.node): [graph.layers[reference.layer](x)]
        for reference, x in zip(flatten(graph.inputs), flatten(inputs), strict=True)
    }
    for layer, number, arguments, named in graph.in_order():
        results = layer(*resolve(arguments, outputs), **resolve(named, outputs))
        outputs[layer.name, number] = flatten(results)
    results = resolve(graph.outputs, outputs)
    return results[0] if isinstance(results, list) and len(results) == 1 else results


@translates("Sequential", build=_build_sequential)
@translates("Pipeline", build=_build, preprocesses=True)
def sequential(model: Layer, x: Any, mask: Any = None) -> Any:
    model.set_mask(x, mask)
    for layer in model.layers:
        x = layer(x)
    return x
