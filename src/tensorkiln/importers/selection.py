"""Narrows an imported module to the signatures and input shapes that the user asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorkiln.dialects.func import EXPORTED_NAMES, signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import Module, Shape, merge_shapes, shapes_agree, spell_shape


def select_signatures(module: Module, keys: Sequence[str]) -> None:
    """With no `keys`, all stay."""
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


def fix_input_shapes(module: Module, shapes: Mapping[str, Shape | None]) -> None:
    inputs = [pair for signature in signatures(module) for pair in signature.inputs.items()]
    for name, shape in shapes.items():
        arguments = [argument for known, argument in inputs if known == name]
        if not arguments:
            listed = ", ".join(dict.fromkeys(known for known, _ in inputs)) or "none"
            raise ModelError(f"it has no input '{name}'; its inputs are: {listed}")
        for argument in arguments:
            declared = argument.tensor.shape
            if not shapes_agree(declared, shape):
                raise ModelError(
                    f"the input '{name}' has shape {spell_shape(declared)}, so it cannot be "
                    f"{spell_shape(shape)}; only open dimensions (?) can be fixed"
                )
            argument.type = argument.tensor.with_shape(merge_shapes(declared, shape))
