"""TensorFlowOpLayer, in which TensorFlow before 2.4 kept one node of a graph."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.serialization import flatten
from tensorkiln.ir import OPS


def _build(layer: Layer) -> None:
    name = layer["node_def"]["op"]
    kind = OPS.get(f"tf.{name}")
    if kind is None or not kind.pure or kind.fields.regions:
        layer.missing_function = f"tf.raw_ops.{name}"


@translates("TensorFlowOpLayer", build=_build)
def graph_node(layer: Layer, inputs: Any) -> Any:
    """Builds the node's op. `constants` has its constant operands, by position and untyped."""
    kind, operands = OPS[f"tf.{layer['node_def']['op']}"], flatten(inputs)
    for place, value in sorted((int(key), x) for key, x in layer.get("constants", {}).items()):
        operands.insert(place, value)
    tensors = b.alike(*operands) if issubclass(kind, common.Binary) else map(b.tensor, operands)
    stated = layer["node_def"].get("attr", {})
    attributes = {key: _attribute(stated[key]) for key in kind.fields.attributes if key in stated}
    results = [Expr(x) for x in kind.build([x.value for x in tensors], attributes).results]
    return results[0] if len(results) == 1 else results


def _attribute(written: dict[str, Any]) -> Any:
    from google.protobuf import json_format

    from tensorkiln.formats.tf_protos import parse_message
    from tensorkiln.frontends.tensorflow.attributes import attribute_from

    try:
        return attribute_from(json_format.ParseDict(written, parse_message("AttrValue", b"")))
    except json_format.ParseError as error:
        raise ValueError(str(error)) from error
