"""Lists, all at once, what XLA could not compile."""

from __future__ import annotations

from collections import defaultdict

from tensorkiln.backends.stablehlo.legalize import RULES
from tensorkiln.backends.stablehlo.legalize.refinement import unrefinable
from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import functions
from tensorkiln.errors import ModelError
from tensorkiln.ir import STRING, Const, Handle, Module, Op, Tensor
from tensorkiln.rewrite import why_unmatched
from tensorkiln.transforms.unsupported import listing

_WRITABLE = "stablehlo.", "chlo.", "func."
_BY_VALUES = "its shape depends on values, and XLA fixes all shapes before it runs"


def refuse_unexportable(module: Module) -> None:
    kinds: dict[tuple[str, str], list[Op]] = defaultdict(list)
    is_dynamic = False
    for function in functions(module):
        is_dynamic |= not all(x.tensor.is_static for x in function.arguments)
        for op in function.walk():
            if not (op.name.startswith(_WRITABLE) or op.is_terminator or isinstance(op, Const)):
                kinds[op.name, _reason(op)].append(op)
        if any(x.tensor.shape is None or x.element is STRING for x in function.arguments):
            kinds["an input", "it is text, or its rank is not known"].append(function)
    if not kinds:  # What is left over would hide the shapes that follow from it.
        for op in (op for function in functions(module) for op in unrefinable(function)):
            kinds[op.name, _BY_VALUES].append(op)
    if kinds:
        lines = listing(kinds, "StableHLO")
        if is_dynamic:
            lines.append("Where a size is dynamic, fixing it may help: --input NAME:1,224,224,3.")
        lines.append("Export the model without these, or define an op as a @composite (--plugin).")
        raise ModelError("\n".join(lines))


def _reason(op: Op) -> str:
    elements = [x.element for x in (*op.inputs, *op.results) if isinstance(x.type, Tensor)]
    has_state = isinstance(op, tfl.CallOnce | tfl.Variable) or (
        isinstance(op, tfl.TflOp) and op.states
    )
    if STRING in elements:
        return "StableHLO has no text"
    if has_state or any(isinstance(x, Handle) and x.kind == "resource" for x in elements):
        return "StableHLO keeps no state between calls; pass it as an input and an output"
    if isinstance(op, tfl.NonMaxSuppression):
        return "StableHLO has no such op; suppress the boxes outside the model"
    if op.is_random:
        return "StableHLO has no seeded generator of this kind; pass the noise as an input"
    if isinstance(op, common.Where | common.Unique):
        return _BY_VALUES
    return why_unmatched(op, RULES)
