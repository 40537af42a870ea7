"""LiteRT has no float64 arithmetic, so a model that needs it computes in float32, and says so."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tf
from tensorkiln.ir import C64, C128, F32, F64, Element, Module, Op, Tensor, Value, const
from tensorkiln.rewrite import apply_rules, register_pass, rules_in
from tensorkiln.transforms.legalize_tf import fractions
from tensorkiln.transforms.legalize_tf.elements import MOVES
from tensorkiln.transforms.legalize_tf.kernels import BUILTINS
from tensorkiln.transforms.notes import add_note
from tensorkiln.transforms.prepare_tf import identities, step_functions, superseded
from tensorkiln.transforms.prepare_tf.half import compute_in, computes_on

NOTE = "float64 arithmetic is computed in float32, which keeps about 7 digits and ends at 3.4e38"
_SINGLE: dict[Element, Element] = {F64: F32, C128: C64}


@register_pass("tf-narrow-double")
def narrow_double(module: Module) -> None:
    """Compute float64 ops in float32, unless the model only moves float64 values about."""
    if not any(map(_lacks_kernel, module.walk())):
        return
    # First what can be exact: constants, and fractions and step functions of integers.
    apply_rules(module, rules_in(identities, superseded, step_functions, fractions))
    exact = _integer_formulas(module)
    ops = [op for op in module.walk() if computes_on(op, _SINGLE) and op not in exact]
    if not any(map(_lacks_kernel, ops)):
        return
    for op in ops:
        op.set_operands([x and _saturated(x) for x in op.operands])
        compute_in(op, _SINGLE)
    add_note(module, NOTE)


def _lacks_kernel(op: Op) -> bool:
    if not computes_on(op, _SINGLE) or isinstance(op, (*MOVES, tf.Identity, tf.Roll)):
        return False
    if any(x.element is F32 for x in op.inputs):  # The float64 is a parameter, as in MatrixSolveLs.
        return False
    return type(op) not in BUILTINS or not BUILTINS[type(op)].kernel.accepts(F64)


def _is_double(x: Value) -> bool:
    return isinstance(x.type, Tensor) and x.element is F64


def _integer_formulas(module: Module) -> set[Op]:
    """Returns the float64 ops between integers, whose result float32 could put off by one."""
    from_integers: set[Op] = set()
    pending: list[Op] = []
    for op in module.walk():
        variables = [x for x in op.inputs if x.constant is None]
        if isinstance(op, tf.Cast) and op.x.element.is_integer:
            from_integers.add(op)
        elif variables and all(_is_double(x) and x.op in from_integers for x in variables):
            from_integers.add(op)
            if isinstance(op, tf.Cast) and op.result.element.is_integer:
                pending.append(op)
    found: set[Op] = set()
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += (x.op for x in op.inputs if x.op and _is_double(x))
    return found


def _saturated(x: Value) -> Value:
    """Clips a constant's finite numbers to float32's range, so a mask's −1e300 stays finite."""
    if not _is_double(x) or x.constant is None:
        return x
    limit = np.finfo(np.float32).max
    if -limit <= x.array.min(initial=0) and x.array.max(initial=0) <= limit:
        return x
    return const(np.where(np.isinf(x.array), x.array, x.array.clip(-limit, limit)), F64)
