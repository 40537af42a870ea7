"""The SavedModel message: a part of the graph for each signature, and one for the initializer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tensorkiln.backends.saved_model.writer.messages import data_type_of, write_shape
from tensorkiln.backends.saved_model.writer.nodes import MAX_BYTES, Graph, Scope, too_large
from tensorkiln.backends.saved_model.writer.operators import kind_of, shapes_of, signature_for
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import Func, Signature, functions, signatures
from tensorkiln.errors import ModelError
from tensorkiln.formats.overwrite import SEAL_LENGTH, seal
from tensorkiln.formats.tf_protos import INIT_SIGNATURE, Message, message_class
from tensorkiln.ir import Handle, Module, Op, ShapeAttribute, Symbol, UnknownOp, Value

GRAPH_FILE = "saved_model.pb"
# Field 2047, of bytes, and its length. SavedModel has no such field, so readers skip it.
SEAL_FIELD = b"\xfa\x7f" + bytes([SEAL_LENGTH])

GRAPH_VERSION = 1395  # TensorFlow 2.12's.
METHOD = "tensorflow/serving/predict"


class SavedModel(NamedTuple):
    graph_file: bytes
    op_counts: dict[str, int]


def export_saved_model(module: Module, *, strip: bool = False) -> SavedModel:
    """Calls are inlined by now, and stored variables frozen or given to the initializer."""
    _refuse(op for function in functions(module) for op in function.body.walk())
    model = message_class("SavedModel")(saved_model_schema_version=1)
    meta_graph = model.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    meta_graph.graph_def.versions.producer = GRAPH_VERSION
    graph = Graph(meta_graph.graph_def, strip)
    scope, written = Scope(graph), dict[Func, Message]()
    for signature in signatures(module):
        if signature.function not in written:
            written[signature.function] = _write_signature(scope, signature)
        meta_graph.signature_def[signature.key].CopyFrom(written[signature.function])
    if initializers := _initializers(module):
        scope.last_effect = []
        for function in initializers:
            scope.write(function.body.block)
        name = scope.add("NoOp", "initialize", scope.last_effect, {}).name
        meta_graph.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name = name
    if model.ByteSize() > MAX_BYTES:
        raise too_large()
    counts = dict(graph.op_counts.most_common())
    return SavedModel(seal(model.SerializeToString(deterministic=True), SEAL_FIELD), counts)


def _write_signature(scope: Scope, signature: Signature) -> Message:
    scope.last_effect = []
    definition = message_class("SignatureDef")(method_name=METHOD)
    for name, value in signature.inputs.items():
        attributes = {"dtype": value.element, "shape": ShapeAttribute(value.tensor.shape)}
        node = scope.add("Placeholder", f"{signature.key}_{name}", (), attributes)
        scope.tensors[value] = node.name
        _describe(definition.inputs[name], node, value)
    tensors = scope.write(signature.function.body.block)
    for (name, value), tensor in zip(signature.outputs.items(), tensors):
        stated = {"T": value.element, "_output_shapes": shapes_of([value])}
        node = scope.add("Identity", name, [tensor, *scope.last_effect], stated)
        _describe(definition.outputs[name], node, value)
    return definition


def _describe(info: Message, node: Message, value: Value) -> None:
    info.name, info.dtype = f"{node.name}:0", data_type_of(value.element)
    write_shape(info.tensor_shape, value.tensor.shape)


def _initializers(module: Module) -> list[Func]:
    symbols = module.symbols()
    lists = (op.initializers for op in module.body.block if isinstance(op, tf.SessionInitializer))
    return [each for names in lists for name in names if isinstance(each := symbols[name], Func)]


def refuse_unknown_ops(module: Module) -> None:
    """Refuses unknown ops that cannot be written, before passes trip on their guessed types."""
    _refuse(op for op in module.walk() if isinstance(op, UnknownOp))


def _refuse(ops: Iterable[Op]) -> None:
    found: dict[tuple[str, str], Op] = {}
    for op in ops:
        if reason := _obstacle(op):
            found.setdefault((op.name, reason), op)
    if found:
        lines = [f"  {op}: {reason}" for (_, reason), op in sorted(found.items())]
        raise ModelError(
            "\n".join(["some ops cannot be written to a SavedModel:", *lines])
            + "\nDefine an op as a @composite (--plugin), or export the model without it."
        )


def _obstacle(op: Op) -> str:
    """Returns why it cannot be written, or "". An unknown op can, if nothing of it is lost."""
    if op.is_terminator or op.constant is not None:
        return ""
    if not op.name.startswith("tf."):
        return "it is not one of TensorFlow's ops"
    if not isinstance(op, UnknownOp):
        is_known = op.regions or signature_for(kind_of(op))
        return "" if is_known else "its definition in TensorFlow is not known"
    if not op.pure or any(isinstance(x.element, Handle) for x in op.results):
        return "it is not known, and the file does not show that it has no state"
    if op.regions or _names_function(op.attributes):
        return "it runs a function in a way that is not known"
    return "" if isinstance(op.parent, Func) else "it is not known, and is inside a loop or branch"


def _names_function(attributes: Mapping[str, object]) -> bool:
    listed = (x if isinstance(x, tuple) else (x,) for x in attributes.values())
    return any(isinstance(item, Symbol) for items in listed for item in items)
