"""What a generic value of the tfr dialect stands for, once its definition has been inlined."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import tfr
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import BOOL, INDEX, Const, NotKnown, Scalar, Type, TypedFloat, TypedInt, Value


def tensor_of(value: Value) -> Expr:
    match value.op:
        case tfr.Cast(input) if not tfr.is_tensor(input.type):
            return Expr(input)
    raise NotKnown("the type of an operand is not known")


def items_of(value: Value) -> list[Value]:
    match value.op:
        case tfr.BuildList(items):
            return items
    raise NotKnown("the items of a list are not known")


def attribute_of(value: Value) -> Any:
    match value.op:
        case Const(held) | tfr.Constant(held):
            return held
        case tfr.BuildList(items):
            return tuple(map(attribute_of, items))
    raise NotKnown("it needs a constant where the definition computes a value")


def attribute(held: Any, type: Type = INDEX) -> Value:
    """Returns the value that `attribute_of` reads back."""
    if not isinstance(type, Scalar) or not isinstance(held, int | float):
        return tfr.Constant.build((), {"value": held}, [type]).result
    if type is BOOL:
        held = bool(held)
    else:
        held = TypedFloat.of(held, type) if type.is_float else TypedInt.of(int(held), type)
    return Const.build((), {"value": held}, [type]).result
