"""Keeps ops that have no builtin form, for kernels that the application will register."""

from __future__ import annotations

from typing import Any

from flatbuffers import flexbuffers

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.conventions import ELEMENTS
from tensorkiln.dialects.tfl.custom_tf import (
    FULLY_QUANTIZABLE,
    QUANT_TRAIT,
    CustomTf,
    QuantizableCustom,
)
from tensorkiln.formats.tflite import schema
from tensorkiln.ir import Block, Const, Module, Op, Region, Scalar, ShapeAttribute, UnknownOp
from tensorkiln.rewrite import register_pass

_TYPE_NAMES = {element: name for name, element in ELEMENTS.items()}


@register_pass("tfl-raise-custom-ops")
def raise_custom_ops(module: Module, *, test_raise_tf_targets: tuple[str, ...] = ()) -> None:
    """Wrap each op that we do not know, or else each that is named, in a tfl.custom_tf."""
    for op in _candidates(module):
        if op.name in test_raise_tf_targets if test_raise_tf_targets else isinstance(op, UnknownOp):
            _wrap(op)


@register_pass("tfl-keep-as-custom-ops")
def keep_as_custom_ops(module: Module) -> None:
    """Turn each tfl.custom_tf, and each tf op that is left, into a tfl.custom of its name."""
    for op in _candidates(module):
        _wrap(op)
    for op in list(module.walk()):
        if isinstance(op, CustomTf):
            op.replace_with(_as_custom(op))


def _candidates(module: Module) -> list[Op]:
    return [
        op
        for op in module.walk()
        if op.name.startswith("tf.")
        and not (op.regions or op.is_terminator or isinstance(op, Const))
        and not isinstance(op.parent, CustomTf)
    ]


def _wrap(op: Op) -> None:
    block, types = Block(x.type for x in op.inputs), [x.type for x in op.results]
    inner = op.clone()
    inner.set_operands(block.arguments)
    block.append(inner)
    block.append(tfl.Yield(inner.results))
    op.replace_with(CustomTf.build(op.inputs, op.attributes, types, [Region(block)]))


def _as_custom(wrapper: CustomTf) -> Op:
    inner = wrapper.body.block.first
    if inner is None or inner.next is not wrapper.body.block.last:
        raise wrapper.error("its body must hold exactly one op")
    kind = QuantizableCustom if wrapper.attributes.get(QUANT_TRAIT) == FULLY_QUANTIZABLE else None
    attributes = {"custom_code": inner.name.partition(".")[2], "custom_option": _options(inner)}
    types = [x.type for x in wrapper.results]
    return (kind or tfl.Custom).build(wrapper.inputs, attributes, types)


def _options(op: Op) -> bytes:
    """Returns a flexbuffer map, as kernels written for TensorFlow's converter read it."""
    options = {
        name: _plain(op, name, value)
        for name, value in sorted((op.fields.defaults | op.attributes).items())
        if not name.startswith("_") and name != "device" and value is not None
    }
    builder = flexbuffers.Builder()
    with builder.Map():
        for name, value in options.items():
            builder.Key(name)
            if isinstance(value, list) and value:
                builder.TypedVectorFromElements(value)
            else:
                builder.Add(value)
    return bytes(builder.Finish())


def _plain(op: Op, name: str, value: Any) -> Any:
    """Returns an attribute as a number, a string, or a flat list of one kind of them."""
    match value:
        case Scalar() if value in _TYPE_NAMES:
            return schema.TENSOR_TYPES.number(_TYPE_NAMES[value])
        case ShapeAttribute():
            return [-1 if size is None else size for size in value.shape or ()]
        case tuple() if all(isinstance(item, int | float | str | Scalar) for item in value):
            return [_plain(op, name, item) for item in value]
        case int() | float() | str() | bytes():
            return value
    raise op.error(f"a custom op cannot hold the attribute '{name}'")
