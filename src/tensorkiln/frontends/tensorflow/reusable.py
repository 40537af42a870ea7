"""Gives a signature to a SavedModel that is only callable, as TensorFlow Hub's often are.

Its object graph lists a traced function for each kind of call. The one for inference gets the
nodes that `tf.saved_model.save(..., signatures=...)` would have written around it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorkiln.dialects.func import DEFAULT_SIGNATURE
from tensorkiln.errors import ModelError
from tensorkiln.formats.tf_protos import Message
from tensorkiln.formats.tf_tensors import DATA_TYPES
from tensorkiln.frontends.tensorflow.checkpoint import captured_objects
from tensorkiln.ir import MALFORMED

_PREFIX = "(call)/"  # No name of TensorFlow's has brackets, so ours cannot clash.


class _Spec(NamedTuple):
    """Stands for a tensor among a function's arguments or results."""

    dtype: int
    shape: Message


def add_default_signature(meta_graph: Message) -> None:
    """Adds a signature for the root's `__call__` or only function, with default arguments."""
    objects = meta_graph.object_graph_def
    try:
        function = _entry_point(objects)
        name, arguments, defaults = _trace_for_inference(function, objects.concrete_functions)
        _write_call(meta_graph, name, arguments, defaults)
    except (*MALFORMED, AttributeError) as error:
        raise ModelError(
            f"it has no signature, and {error}. Export it again with "
            "`model.export(...)` or `tf.saved_model.save(..., signatures=...)`."
        ) from None


def _entry_point(objects: Message) -> Message:
    members = {
        child.local_name: objects.nodes[child.node_id].function
        for root in objects.nodes[:1]
        for child in root.children
    }
    functions = {name: each for name, each in members.items() if each.concrete_functions}
    if "__call__" not in functions and len(functions) != 1:
        raise ValueError("no traced __call__ that would tell its inputs")
    return functions.get("__call__", next(iter(functions.values())))


def _trace_for_inference(
    function: Message, traces: Message
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Returns the trace's name, its arguments by parameter, and the parameters' defaults."""
    spec = dict(_decoded(function.function_spec.fullargspec))
    parameters = spec["args"][function.function_spec.is_method :]
    defaults = dict(zip(reversed(parameters), reversed(spec["defaults"] or ())))
    defaults |= spec["kwonlydefaults"] or {}
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    for name in function.concrete_functions:
        positional, named = _decoded(traces[name].canonicalized_input_signature)
        extra = (f"args_{place}" for place in range(len(positional)))
        arguments = dict(zip([*parameters, *extra], positional)) | named
        if all(_suits_inference(key, x, defaults) for key, x in arguments.items()):
            found.setdefault(_outline(arguments), (name, arguments))
    if len(found) != 1:
        raise ValueError(f"its function has {len(found)} traces for inference, not one")
    ((name, arguments),) = found.values()
    return name, arguments, defaults


def _suits_inference(parameter: str, value: Any, defaults: dict[str, Any]) -> bool:
    if any(isinstance(leaf, _Spec) for _, leaf in _leaves(value, parameter)):
        return True
    if parameter in ("training", "is_training", "trainable"):
        return not value
    return bool(value == defaults.get(parameter, value))


def _outline(arguments: dict[str, Any]) -> str:
    """Returns a key for a trace's arguments. Keras saves a trace for each variant of a name."""
    leaves = (leaf for key, value in arguments.items() for leaf in _leaves(value, key))
    return repr([(name, x or None) for name, x in leaves])


def _write_call(
    meta_graph: Message, function: str, arguments: dict[str, Any], defaults: dict[str, Any]
) -> None:
    nodes, signature = meta_graph.graph_def.node, meta_graph.signature_def[DEFAULT_SIGNATURE]
    trace = meta_graph.object_graph_def.concrete_functions[function]
    operands = []
    for parameter, value in arguments.items():
        for name, spec in _tensors(value, parameter):
            node = nodes.add(name=f"{_PREFIX}{len(nodes)}", op="Placeholder")
            operands.append(node.name)
            if isinstance(default := defaults.get(parameter), bool | int | float):
                _make_constant(node, spec.dtype, default)
            else:
                _describe(signature.inputs, name, node.name, spec)
    handles = {number: name for name, number in captured_objects(meta_graph)}
    operands += [handles.get(x) or _add_captured(meta_graph, x) for x in trace.bound_inputs]
    call = nodes.add(name=f"{_PREFIX}call", op="StatefulPartitionedCall", input=operands)
    call.attr["f"].func.name = function
    results = _decoded(trace.output_signature)
    for place, (name, spec) in enumerate(_tensors(results, "output")):
        name = name if isinstance(results, dict) else f"output_{place}"
        _describe(signature.outputs, name, f"{call.name}:{place}", spec)


def _describe(infos: Message, key: str, tensor: str, spec: _Spec) -> None:
    if key in infos:
        raise ValueError(f"two tensors of its function are named '{key}'")
    infos[key].name, infos[key].dtype = tensor, spec.dtype
    infos[key].tensor_shape.CopyFrom(spec.shape)


def _make_constant(node: Message, dtype: int, value: float) -> None:
    if DATA_TYPES[dtype].field == "half_val":
        raise ValueError("an argument of half precision has a default")
    node.op, tensor = "Const", node.attr["value"].tensor
    node.attr["dtype"].type = tensor.dtype = dtype
    getattr(tensor, DATA_TYPES[dtype].field).append(value)


def _add_captured(meta_graph: Message, number: int) -> str:
    """Returns the name of a node that gives the object with this number."""
    saved = meta_graph.object_graph_def.nodes[number]
    if saved.HasField("constant"):
        return str(saved.constant.operation)
    if not saved.HasField("variable"):
        raise ValueError("its function uses a resource that cannot be found")
    nodes = meta_graph.graph_def.node
    node = nodes.add(name=f"{_PREFIX}{len(nodes)}", op="VarHandleOp")
    node.attr["dtype"].type = saved.variable.dtype
    node.attr["shape"].shape.CopyFrom(saved.variable.shape)
    return str(node.name)


def _decoded(value: Message) -> Any:
    """Decodes a StructuredValue. A dict is sorted by key, as tf.nest flattens it."""
    match kind := value.WhichOneof("kind"):
        case None:
            raise ValueError("its function takes or gives something other than dense tensors")
        case "none_value":
            return None
        case "tensor_spec_value":
            return _Spec(value.tensor_spec_value.dtype, value.tensor_spec_value.shape)
        case "list_value" | "tuple_value":
            return [_decoded(item) for item in getattr(value, kind).values]
        case "dict_value":
            fields = value.dict_value.fields
            return {key: _decoded(fields[key]) for key in sorted(fields)}
        case "named_tuple_value":
            return {pair.key: _decoded(pair.value) for pair in value.named_tuple_value.values}
    return getattr(value, kind)


def _leaves(nest: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yields the leaves, named by their key in a dict, or by `name` and their index in a list."""
    if isinstance(nest, dict):
        for key, item in nest.items():
            yield from _leaves(item, key)
    elif isinstance(nest, list):
        for place, item in enumerate(nest):
            yield from _leaves(item, f"{name}_{place}")
    else:
        yield name, nest


def _tensors(nest: Any, name: str) -> list[tuple[str, _Spec]]:
    return [(key, leaf) for key, leaf in _leaves(nest, name) if isinstance(leaf, _Spec)]
