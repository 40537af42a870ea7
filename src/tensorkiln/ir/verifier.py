"""Checks that a module is well formed: structure, dominance, symbols and inferred shapes."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from tensorkiln.errors import ModelError, TensorkilnError, internal_error
from tensorkiln.ir.attributes import Symbol
from tensorkiln.ir.block import MAX_NESTING, Block
from tensorkiln.ir.builtin import Module
from tensorkiln.ir.fields import OPERAND
from tensorkiln.ir.op import Op, UnknownOp
from tensorkiln.ir.types import Tensor, shapes_agree
from tensorkiln.ir.value import Declined, Value

_ATTRIBUTE_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("bool", "int"), (int, np.integer, np.bool_)),
    "float": (int, float, np.number),
    "str": (str, bytes),
    "tuple": (tuple, list, np.ndarray),
}


def verify(root: Op, *, shapes: bool = True) -> None:
    """Raises a ModelError that names the first op at fault."""
    _verify_op(root, set(), (), depth=0)
    for op in root.walk() if shapes else ():
        if not isinstance(op, UnknownOp):
            verify_types(op)


def blame(op: Op, cause: Exception, where: str) -> TensorkilnError:
    """Returns the error for a crash on `op`: ours, unless it or a producer fails verification."""
    try:
        for suspect in (op, *(x.op for x in op.inputs if x.op)):
            if not isinstance(suspect, UnknownOp):
                verify_fields(
                    suspect, [x for x in suspect.attributes.values() if type(x) is Symbol]
                )
                _verify_attribute_types(suspect)
                verify_types(suspect)
    except ModelError as error:
        return error
    return internal_error(cause, f"{where}, on {op}")


def _verify_attribute_types(op: Op) -> None:
    for cls in type(op).__mro__:
        for name, annotation in vars(cls).get("__annotations__", {}).items():
            expected = _ATTRIBUTE_TYPES.get(str(annotation).partition("[")[0], object)
            if name in op.attributes and not isinstance(op.attributes[name], expected):
                raise op.error(f"'{name}' is {op.attributes[name]!r}, which is no {annotation}")


def _verify_op(op: Op, visible: set[Value], symbols: Container[str], depth: int) -> None:
    if depth > MAX_NESTING:
        raise op.error(f"regions nest deeper than {MAX_NESTING}")
    if not isinstance(op, UnknownOp):
        verify_fields(op, symbols)
    if isinstance(op, Module):
        symbols = op.symbols()
    for region in op.regions:
        inner = set() if op.is_isolated else visible
        defined: list[Value] = []
        for block in region.blocks:
            defined += _verify_block(block, inner, symbols, depth + 1)
        inner.difference_update(defined)


def _verify_block(
    block: Block, visible: set[Value], symbols: Container[str], depth: int
) -> list[Value]:
    defined = list(block.arguments)
    visible.update(defined)
    # The regions of an op that we do not know may be graphs, in which order means nothing.
    ordered = not isinstance(block.owner, UnknownOp)
    if not ordered:
        visible.update(result for op in block for result in op.results)
    for op in block:
        for operand in op.inputs:
            if operand not in visible or op not in operand.users:
                raise op.error("an operand is not defined before it")
        if op.is_terminator and op is not block.last:
            raise op.error("it must be the last op of its block")
        _verify_op(op, visible, symbols, depth)
        visible.update(op.results)
        defined += op.results
    return defined


def verify_fields(op: Op, symbols: Container[str] = ()) -> None:
    """Checks that an op has the operands and the attributes which its class declares."""
    fields = op.fields
    declared, given = len(fields.operands), len(op.operands)
    if given != declared if fields.variadic is None else given < declared - 1:
        raise op.error(f"it takes the operands ({', '.join(fields.operands)}), but has {given}")
    for name in fields.operands:
        if fields.kinds[name] == OPERAND and getattr(op, name) is None:
            raise op.error(f"it lacks the operand '{name}'")
    for name in fields.attributes:
        if name not in op.attributes and name not in fields.defaults:
            raise op.error(f"it lacks the attribute '{name}'")
        if isinstance(target := op.attributes.get(name), Symbol) and target not in symbols:
            raise op.error(f"the module has no symbol '{target}'")
    for name, enum in fields.enums.items():
        if not isinstance(value := getattr(op, name), enum):
            raise op.error(f"'{name}' is {value!r}, not one of {', '.join(map(str, enum))}")


def verify_types(op: Op) -> None:
    """Checks that the results' shapes are those that its operands imply."""
    try:
        inferred = op.inferred_types()
    except Declined as reason:
        raise op.error(str(reason)) from None
    except AttributeError as error:  # Text can put any attribute where a type or array belongs.
        raise op.error(f"an attribute is of the wrong kind ({error})") from error
    if len(inferred) != len(op.results):
        raise op.error(f"it has {len(op.results)} results, not {len(inferred)}")
    for result, type in zip(op.results, inferred):
        match result.type, type:
            case Tensor(stated), Tensor(shape) if not shapes_agree(stated, shape):
                raise op.error(f"its result is stated as {result.type}, but comes out as {type}")
