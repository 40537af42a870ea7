"""Turns what is left of expanded definitions, calls and casts, into tf ops."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tfr
from tensorkiln.dialects.func import functions
from tensorkiln.ir import (
    OPS,
    SCALARS,
    Element,
    Module,
    Quantized,
    ShapeAttribute,
    Tensor,
    Type,
    Value,
    create_op,
    shapes_agree,
)
from tensorkiln.rewrite import apply_rules, register_pass, require, rule
from tensorkiln.transforms.composites import templates
from tensorkiln.transforms.composites.known import attribute_of, items_of, tensor_of


@register_pass("tfr-raise-to-tf")
def raise_to_tf(module: Module) -> None:
    """Turn calls of ops that have no definition into tf ops, and drop the spent definitions."""
    if not any(op.name.startswith("tfr.") for op in module.walk()):
        return
    declared = {op.sym_name: op for op in module.body.block if isinstance(op, tfr.Func)}

    def raise_call(op: tfr.Call) -> list[Value]:
        """tfr.call @tf__add(cast(x), cast(y))  ->  cast(tf.Add(x, y))"""
        return _raise(op, declared.get(f"{op.callee}_"))

    # Raising a call shows its type, which a branch or a loop of the definition may wait for.
    rules = [*templates.rules_for(module), rule(raise_call), restore_type]
    for function in functions(module):
        apply_rules(function, rules, folding=False)
    if not any(isinstance(op, tfr.Call) for f in functions(module) for op in f.walk()):
        for definition in declared.values():
            definition.erase()


@rule
def restore_type(op: tfr.Cast) -> Value | None:
    """cast(cast(x)): T  ->  x, converted to T's element and assured of its shape"""
    wanted = op.result.type
    if not isinstance(wanted, Tensor):
        return None
    x = tensor_of(op.input)
    if not shapes_agree(x.value.tensor.shape, wanted.shape):
        raise op.error(f"the definition gives {x}, where the model expects {wanted}")
    if x.element != wanted.element and isinstance(wanted.element, Quantized):
        stored = b.cast(x, wanted.element.storage).value
        return create_op("quant.scast", [stored], {}, [wanted]).result
    value = b.cast(x, wanted.element).value
    if wanted.shape in (None, value.tensor.shape):
        return value
    shape = ShapeAttribute(wanted.shape)
    return create_op("tf.EnsureShape", [value], {"shape": shape}, [wanted]).result


def _raise(call: tfr.Call, signature: tfr.Func | None) -> list[Value]:
    name = tfr.op_name(call.callee)
    parameters = signature.parameters if signature else [(x.type, {}) for x in call.arguments]
    require(len(call.arguments) <= len(parameters), "it has more arguments than its signature")
    operands: list[Value] = []
    attributes = {key: value for key, value in call.attributes.items() if key != "callee"}
    bound: dict[str, Any] = {}  # The T and N of the signature's types.
    for place, (type, about) in enumerate(parameters):
        given = call.arguments[place] if place < len(call.arguments) else None
        if tfr.NAME in about:
            require(given or tfr.DEFAULT in about, f"it lacks the attribute '{about[tfr.NAME]}'")
            attributes[about[tfr.NAME]] = attribute_of(given) if given else about[tfr.DEFAULT]
            continue
        if given is None or not (tfr.is_tensor(type) or tfr.is_list(type)):
            raise call.error(f"declare @{call.callee}_, with a {tfr.NAME} for each attribute")
        tensors = [tensor_of(x) for x in (items_of(given) if tfr.is_list(type) else [given])]
        operands += _unified(tensors, tfr.type_parameters(type), bound)
    if name == "tf.Const":
        element = next((x for x in attributes.values() if isinstance(x, Element)), None)
        return [tfr.cast(b.tensor(attributes.get("value", ()), element).value)]
    types = None if name in OPS else _result_types(call, signature, bound | attributes)
    return _grouped(call, create_op(name, operands, attributes, types).results)


def _unified(tensors: list[b.Expr], names: list[str], bound: dict[str, Any]) -> list[Value]:
    """Casts the tensors that share a type parameter to the element type of the first."""
    if len(names) == 2:
        bound[names[0]] = len(tensors)
    if names and tensors:
        element = bound.setdefault(names[-1], tensors[0].element)
        tensors = [b.cast(x, element) for x in tensors]
    return [x.value for x in tensors]


def _result_types(call: tfr.Call, signature: tfr.Func | None, bound: dict[str, Any]) -> list[Type]:
    types: list[Type] = []
    for type in signature.function_type.results if signature else [x.type for x in call.results]:
        *counts, name = tfr.type_parameters(type) or [""]
        element = bound.get(name) or SCALARS.get(name.rstrip("_"))  # `f32_` is a fixed type.
        count = bound.get(counts[0]) if counts else 1
        if not isinstance(element, Element) or not isinstance(count, int):
            raise call.error(f"declare @{call.callee}_, with the types of its results")
        if count > templates.MAX_INLINED_OPS:
            raise call.error(f"it claims {count:,} results")
        types += [Tensor(None, element)] * count
    return types


def _grouped(call: tfr.Call, results: list[Value]) -> list[Value]:
    """Groups the results as the call does: a list takes those that single tensors leave over."""
    values = [tfr.cast(x) for x in results]
    for place, result in enumerate(call.results):
        if tfr.is_list(result.type):
            listed = slice(place, place + len(values) - len(call.results) + 1)
            values[listed] = tfr.BuildList.build(values[listed], {}, [result.type]).results
    if len(values) != len(call.results):
        raise call.error(f"{tfr.op_name(call.callee)} has {len(results)} results")
    return values
