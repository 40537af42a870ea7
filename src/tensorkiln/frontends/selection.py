"""Narrows an imported module to the signatures and input shapes that the user asked for."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from tensorkiln.dialects.func import EXPORTED_NAMES, Func, signatures
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.ir import (
    Module,
    Region,
    Shape,
    Value,
    attribute_key,
    format_shape,
    merge_shapes,
    shapes_agree,
)


class Selection(NamedTuple):
    """The part of a model that the user asked for. Empty fields ask for all of it, as it is."""

    signatures: Sequence[str] = ()
    inputs: Mapping[str, Shape | None] = {}
    outputs: Sequence[str] = ()  # Where to cut a GraphDef.


def select_signatures(module: Module, keys: Sequence[str]) -> None:
    """Keeps only the signatures `keys`, or all if there are none."""
    present = signatures(module)
    if not present:
        raise ModelError("it has no signature, so there is nothing to call")
    known = [signature.key for signature in present]
    if unknown := [key for key in keys if key not in known]:
        raise ModelError(f"it has no signature '{unknown[0]}'; choose from: {', '.join(known)}")
    if not keys:
        return
    for signature in present:
        function = signature.function
        kept = tuple(each.key for each in present if each.function is function and each.key in keys)
        function.attributes[EXPORTED_NAMES] = kept
        if not kept:
            function.sym_visibility = "private"


def merge_equal_signatures(module: Module) -> None:
    """Makes both keys under which Keras exports one computation name one function."""
    present = dict.fromkeys(each.function for each in signatures(module))
    firsts: dict[Hashable, Func] = {}
    for function in present if len(present) > 1 else ():
        interface = attribute_key((function.arg_attrs, function.res_attrs))
        first = firsts.setdefault((interface, _structure(function.body, {})), function)
        if first is not function:
            first.attributes[EXPORTED_NAMES] += function.attributes[EXPORTED_NAMES]
            function.erase()


def _structure(region: Region, numbers: dict[Value, int]) -> Hashable:
    """Returns a key that is equal for regions that differ only in their names."""

    def define(values: list[Value]) -> Hashable:
        numbers.update(zip(values, count(len(numbers))))
        return tuple(value.type for value in values)

    return define(region.arguments), *(
        (
            op.name,
            tuple(operand and numbers[operand] for operand in op.operands),
            attribute_key(op.attributes),
            tuple(_structure(inner, numbers) for inner in op.regions),
            define(op.results),
        )
        for op in region.block
    )


def fix_input_shapes(module: Module, shapes: Mapping[str, Shape | None]) -> None:
    inputs = [pair for signature in signatures(module) for pair in signature.inputs.items()]
    for name, shape in shapes.items():
        arguments = [argument for known, argument in inputs if known == name]
        if not arguments:
            listed = ", ".join(dict.fromkeys(known for known, _ in inputs)) or "none"
            raise ModelError(f"it has no input '{name}'; its inputs are: {listed}")
        _check_has_effect(name, shape, [argument.tensor.shape for argument in arguments])
        for argument in arguments:
            declared = argument.tensor.shape
            if not shapes_agree(declared, shape):
                raise ModelError(
                    f"the input '{name}' has shape {format_shape(declared)}, so it cannot be "
                    f"{format_shape(shape)}; only dynamic dimensions (?) can be fixed"
                )
            argument.type = argument.tensor.with_shape(merge_shapes(declared, shape))


def _check_has_effect(name: str, shape: Shape | None, declared: list[Shape | None]) -> None:
    if shape is None:
        raise UsageError(f"--input {name} needs a shape; a name alone cuts only a GraphDef")
    if not all(each is not None and len(each) == len(shape) for each in declared):
        return
    for axis, size in enumerate(shape):
        if size is None and all(each and each[axis] is not None for each in declared):
            raise UsageError(
                f"the input '{name}' has shape {format_shape(declared[0])}, and ? cannot make its "
                f"axis {axis} dynamic. Give the size, or export the model with None there"
            )
