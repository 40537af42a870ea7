"""An op's attributes and the names of its outputs, as its OpDef wants them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from tensorkiln.backends.saved_model.writer.messages import data_type_of
from tensorkiln.backends.saved_model.writer.op_types import NOT_IN_OP_DEF, SIGNATURES
from tensorkiln.dialects import common, tf
from tensorkiln.formats.tf_tensors import DATA_TYPES
from tensorkiln.ir import Op, ShapeAttribute, UnknownOp, Value

# Attributes that our classes lack, where TensorFlow's default is not what those classes mean.
_IMPLIED: dict[str, dict[str, Any]] = {
    "Empty": {"init": True},
    "HashTableV2": {"use_node_name_sharing": True},  # Else a loader parts equal shared names.
    "SparseToDense": {"validate_indices": False},
}


def kind_of(op: Op) -> str:
    return op.name.removeprefix("tf.")


@cache
def signature_for(kind: str) -> tuple[list[str], list[str]] | None:
    """Returns its inputs and outputs, in the notation of op_types.py."""
    for signature, kinds in SIGNATURES.items():
        if kind in kinds.split():
            inputs, arrow, outputs = signature.partition("->")
            return inputs.split(), outputs.split() if arrow else ["output"]
    return None


def attributes_of(op: Op) -> dict[str, Any]:
    """Raises ValueError where TensorFlow's op cannot do what this one does."""
    kind = kind_of(op)
    if isinstance(op, UnknownOp):
        # Without an OpDef, a reader learns from this how many outputs there are.
        return op.attributes | {"_output_shapes": shapes_of(op.results)}
    inputs, outputs = signature_for(kind) or ([], [])
    attributes = dict(_IMPLIED.get(kind, {}))
    for name in op.fields.attributes:
        value = getattr(op, name)
        if name in NOT_IN_OP_DEF.get(kind, "").split():
            if value and value != op.fields.defaults.get(name):
                raise ValueError(f"TensorFlow's {kind} takes no {name}")
        elif value is not None:
            attributes[name] = _as_declared(type(op), name, value)
    implied = _held_by_result(op)
    _imply(implied, inputs, op.inputs)
    _imply(implied, [output.partition(":")[2] for output in outputs], op.results)
    return attributes | implied


def shapes_of(values: Sequence[Value]) -> list[ShapeAttribute]:
    return [ShapeAttribute(value.tensor.shape) for value in values]


def output_names(op: Op) -> list[str]:
    """Returns the names by which a function refers to each result, such as `y:0`."""
    _, outputs = signature_for(kind_of(op)) or ([], [])
    names = [output.partition(":")[0] for output in outputs]
    lists = sum("*" in output or "[" in output for output in outputs)
    length = (len(op.results) - len(names) + lists) // (lists or 1)
    counts = [length if "*" in output or "[" in output else 1 for output in outputs]
    return [f"{name}:{index}" for name, count in zip(names, counts) for index in range(count)]


def _held_by_result(op: Op) -> dict[str, Any]:
    """Returns the attributes of a new list or variable that MLIR text has only in its type."""
    held = common.held_types(op.results[0]) if op.results else ()
    if held and isinstance(op, tf.VarHandleOp):
        return {"dtype": held[0].element, "shape": ShapeAttribute(held[0].shape)}
    is_list = held and "element_dtype" in op.fields.attributes
    return {"element_dtype": held[0].element} if is_list else {}


def _as_declared(kind: type[Op], name: str, value: Any) -> Any:
    """Casts a value to its declared type: Python lets 1 stand for 1.0 or True, protobuf not."""
    annotations = (vars(base).get("__annotations__", {}) for base in kind.__mro__)
    declared = next(str(each[name]) for each in annotations if name in each)
    if declared.startswith("tuple[float"):
        return tuple(map(float, value))
    if declared.startswith("float"):
        return float(value)
    return bool(value) if declared.startswith("bool") else value


def _imply(attributes: dict[str, Any], arguments: list[str], values: Sequence[Value]) -> None:
    """Adds the attributes that `values` imply. Lists share equally what the others leave."""
    lists = sum("*" in argument or "[" in argument for argument in arguments)
    length, left = divmod(len(values) - len(arguments) + lists, lists or 1)
    if left or (length and not lists):
        raise ValueError(f"TensorFlow's op has {len(arguments)} tensors where it has {len(values)}")
    rest = iter(values)
    for argument in arguments:
        name, _, count = argument.partition("*")
        is_list = bool(count) or name.startswith("[")
        elements = [next(rest).element for _ in range(length if is_list else 1)]
        if count:
            attributes[count] = length
        if name.startswith("["):
            attributes[name.strip("[]")] = elements
            continue
        for element in elements if name else ():
            number = data_type_of(element)
            if name.startswith("."):
                is_right = DATA_TYPES[number].name == name[1:].upper()
            else:
                is_right = data_type_of(attributes.setdefault(name, element)) == number
            if not is_right:
                wanted = attributes.get(name, name[1:])
                raise ValueError(f"TensorFlow's op takes {wanted} where this one has {element}")
