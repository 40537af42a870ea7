"""TensorFlow's `qint8` and its kin are plain integers under another name."""

from __future__ import annotations

from tensorkiln import ir
from tensorkiln.dialects import tf
from tensorkiln.ir import Element, Module, Op, Tensor, Value
from tensorkiln.rewrite import register_pass

_PLAIN: dict[object, Element] = {
    ir.QINT8: ir.I8,
    ir.QINT16: ir.I16,
    ir.QINT32: ir.I32,
    ir.QUINT8: ir.U8,
    ir.QUINT16: ir.U16,
}


@register_pass("convert-tf-quant-types")
def convert_quant_types(module: Module) -> None:
    """Replace qint types by plain integers. The `tf.Uniform*` ops keep theirs, between casts."""
    ops = list(module.walk())
    uniform = {op: [x.type for x in op.inputs] for op in ops if op.name.startswith("tf.Uniform")}
    for op in ops:
        if op not in uniform:
            _retype(op)
    for op in uniform:
        for result in filter(_is_qint, op.results):
            result.pass_through(tf.Cast(result, _PLAIN[result.element]))
    for op, types in uniform.items():
        op.set_operands(
            tf.Cast(x, type.element).result if isinstance(type, Tensor) and x.type != type else x
            for x, type in zip(op.inputs, types)
        )


def _is_qint(value: Value) -> bool:
    return isinstance(value.type, Tensor) and value.element in _PLAIN


def _retype(op: Op) -> None:
    arguments = (x for region in op.regions for block in region.blocks for x in block.arguments)
    for value in filter(_is_qint, (*op.results, *arguments)):
        value.type = value.tensor.with_element(_PLAIN[value.element])
    for name, attribute in op.attributes.items():
        if isinstance(attribute, Element):
            op.attributes[name] = _PLAIN.get(attribute, attribute)
