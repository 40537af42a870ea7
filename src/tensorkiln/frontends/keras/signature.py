"""The names, order and types of a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorkiln.errors import UsageError
from tensorkiln.frontends.keras.layer import Layer
from tensorkiln.frontends.keras.serialization import element_named, flatten
from tensorkiln.frontends.naming import unique_names
from tensorkiln.ir import Shape, Tensor, merge_shapes, shapes_agree


def input_types(model: Layer, shapes: Mapping[str, Shape]) -> dict[str, Tensor]:
    """Returns the input types in the order of `flatten`. `shapes` fixes dynamic dimensions."""
    with model.blamed():
        types = _declared_inputs(model)
    for name, shape in shapes.items():
        if name in types and shapes_agree(shape, types[name].shape):
            types[name] = types[name].with_shape(merge_shapes(types[name].shape, shape))
    for name, type in types.items():
        if type.shape is None:
            raise UsageError(f"the model never saw an input; give one with --input {name}:1,28,28")
    return types


def output_names(model: Layer, outputs: Any) -> list[str]:
    """Returns the keys of a dict, or else the names of the layers that compute them."""
    if isinstance(outputs, dict):
        return unique_names(leaf_names(outputs))
    if model.graph:
        return unique_names([x.layer for x in flatten(model.graph.outputs)])
    return unique_names([model.layers[-1].name] * len(flatten(outputs)))


def _declared_inputs(model: Layer) -> dict[str, Tensor]:
    if graph := model.graph:
        layers = [graph.layers[x.layer] for x in flatten(graph.inputs)]
        is_keyed = isinstance(graph.inputs, dict)
        names = leaf_names(graph.inputs) if is_keyed else [layer.name for layer in layers]
        return dict(zip(unique_names(names), map(_input_type, layers)))
    first = model.layers[0]
    if first.kind == "InputLayer":
        return {first.name: _input_type(first)}
    if first.kind in ("Functional", "Sequential"):
        return _declared_inputs(first)
    # Without an InputLayer, the first layer or the model may have noted the shape.
    shape = (
        first.options.get("batch_input_shape")
        or model.options.get("build_input_shape")
        or model.entry.get("build_config", {}).get("input_shape")
    )
    return {f"{first.name}_input": Tensor(_checked(shape), first.element)}


def _input_type(layer: Layer) -> Tensor:
    with layer.blamed():
        shape = layer.get("batch_shape", layer.get("batch_input_shape"))
        return Tensor(_checked(shape), element_named(layer.get("dtype", "float32")))


def _checked(shape: Any) -> Shape | None:
    if shape is not None and not all(n is None or (type(n) is int and n >= 0) for n in shape):
        raise ValueError(f"{shape} is not a shape")
    return None if shape is None else tuple(shape)


def leaf_names(nest: Any, prefix: str = "") -> list[str]:
    """Names each leaf by the keys that lead to it."""
    if isinstance(nest, dict):
        return [name for key in sorted(nest) for name in leaf_names(nest[key], f"{prefix}_{key}")]
    return [prefix[1:]] * len(flatten(nest))
