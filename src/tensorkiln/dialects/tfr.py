"""Definitions of ops in terms of others. `@tf__my_op` defines `tf.MyOp`.

A definition is generic: it takes tensors of any type, lists of them, and attributes as values.
`@tf__my_op_`, without a body, is the signature of an op that needs no definition.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from tensorkiln.dialects.func import Terminator
from tensorkiln.dialects.stated import Stated
from tensorkiln.ir import Block, FunctionType, OpaqueType, Region, Symbol, Type, Value

TENSOR, TENSOR_LIST, ATTRIBUTE = map(OpaqueType, ("!tfr.tensor", "!tfr.tensor_list", "!tfr.attr"))
NAME, DEFAULT = "tfr.name", "tfr.default"


def is_list(type: Type) -> bool:
    return str(type).startswith(TENSOR_LIST.text)


def is_tensor(type: Type) -> bool:
    return str(type).partition("<")[0] == TENSOR.text


def type_parameters(type: Type) -> list[str]:
    """Returns the N and T of `!tfr.tensor_list<N, T>`."""
    return re.findall(r"\w+", str(type).partition("<")[2])


def function_name(op_name: str) -> str:
    """Turns `tf.Conv2DBackpropInput` into `tf__conv2_d_backprop_input`."""
    dialect, _, name = op_name.partition(".")
    return f"{dialect}_" + re.sub("(?=[A-Z])", "_", name).lower()


def op_name(function_name: str) -> str:
    dialect, _, name = function_name.partition("__")
    return f"{dialect}.{''.join(word.capitalize() for word in name.split('_'))}"


class Return(Terminator, name="tfr.return"): ...


class Func(Stated, name="tfr.func"):
    sym_name: str
    function_type: FunctionType
    body: Region
    arg_attrs: tuple[dict[str, Any], ...] = ()
    pure = False
    is_isolated = True

    @classmethod
    def of(cls, name: str, block: Block, returned: Iterable[Value]) -> Func:
        end = block.append(Return(list(returned)))
        type = FunctionType((x.type for x in block.arguments), (x.type for x in end.values))
        return cls(name, type, Region(block))

    @property
    def parameters(self) -> list[tuple[Type, dict[str, Any]]]:
        """Returns each argument's type and attributes."""
        inputs = self.function_type.inputs
        return list(zip(inputs, (*self.arg_attrs, *[{}] * len(inputs))))


class Call(Stated, name="tfr.call"):
    """`callee` is no field, which the verifier would look up: the module need not declare it."""

    arguments: list[Value]

    @classmethod
    def to(cls, function: Func, arguments: Iterable[Value], attributes: dict[str, Any]) -> Call:
        attributes = attributes | {"callee": Symbol(function.sym_name)}
        return cls.build(arguments, attributes, function.function_type.results)

    @property
    def callee(self) -> str:
        return str(self.attributes.get("callee"))


class Cast(Stated, name="tfr.cast"):
    """Casts between a typed tensor and `!tfr.tensor`."""

    input: Value


class Constant(Stated, name="tfr.constant"):
    value: Any


class ConstantTensor(Stated, name="tfr.constant_tensor"):
    attribute: Value


class BuildList(Stated, name="tfr.build_list"):
    items: list[Value]


class GetElement(Stated, name="tfr.get_element"):
    tensors: Value
    index: Value


class GetLength(Stated, name="tfr.get_length"):
    tensors: Value


class GetElementType(Stated, name="tfr.get_element_type"):
    tensor: Value


class Equal(Stated, name="tfr.equal"):
    x: Value
    y: Value


class QuantActRange(Stated, name="tfr.quant_act_range"):
    """The least and greatest int8 that an activation leaves."""

    activation: Value
    scale: Value
    zero_point: Value


class QuantScaleFactor(Stated, name="tfr.quant_scale_factor"):
    """`input_scale · filter_scale / output_scale`, with the first two in a list."""

    output_scale: Value
    input_scales: Value


class QuantRescale(Stated, name="tfr.quant_rescale"):
    """`int32(round(input · scale) + zero_point)`."""

    input: Value
    scale: Value
    zero_point: Value


class QuantRawData(Stated, name="tfr.quant_raw_data"):
    input: Value


class QuantQParam(Stated, name="tfr.quant_qparam"):
    """The scales and zero points of a quantized tensor."""

    input: Value


def cast(value: Value, type: Type = TENSOR) -> Value:
    return Cast.build([value], {}, [type]).result
