"""Takes away what only XLA needs, and names what portable bytecode cannot."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.common.functions import erfc
from tensorkiln.dialects.func import CallLike, Func, functions
from tensorkiln.frontends.stablehlo.legalize.probing import compute
from tensorkiln.ir import Module, Op, Placed, Value
from tensorkiln.rewrite import apply_rules, register_pass, require, rule
from tensorkiln.transforms.inline import inline

_SYMBOLIC_SIZE = "jax.global_constant"  # On the arguments by which JAX passes them.
_ERFC_SPAN = 10.0  # Past this, erfc is 0 or 2 in float32.


@register_pass("drop-shape-assertions")
def drop_shape_assertions(module: Module) -> None:
    """Take JAX's constraints on symbolic sizes as given. No builtin can raise an error."""
    apply_rules(module, [drop_shape_assertion], folding=False)
    for function in functions(module):
        if _SYMBOLIC_SIZE in function.argument_attributes(0):
            _note_unstretched_axes(function)


def _note_unstretched_axes(function: Func) -> None:
    """Marks dynamic axes as not expanding, since JAX stretches only one that it knows to be 1."""
    for op in function.walk():
        if isinstance(op, hlo.DynamicBroadcastInDim) and None in (
            shape := op.input.tensor.shape or ()
        ):
            op.known_nonexpanding_dimensions = tuple(i for i, n in enumerate(shape) if n is None)


@register_pass("composite-lowering")
def lower_composites(module: Module) -> None:
    """Replace composites and custom calls by the ops that they name; inline all other calls."""
    apply_rules(module, [name_op], folding=False)
    _place_callees(module)
    inline(module)


def _place_callees(module: Module) -> None:
    """Gives a call's source line to the ops of a nested `jit`, which JAX leaves without one."""
    unplaced = module.symbols()
    for call in module.walk():
        if isinstance(call, CallLike) and isinstance(call.loc, Placed) and call.target in unplaced:
            for op in unplaced.pop(call.target).walk():
                if op.loc and not isinstance(op.loc, Placed):
                    op.loc = Placed.at(op.loc, call.loc.source)


@register_pass("prepare-hlo")
def prepare_hlo(module: Module) -> None:
    """Remove tuples, barriers and sharding, and find erfc in its expansion."""
    apply_rules(module, [take_from_tuple, drop_annotation, recognize_erfc], folding=False)


@register_pass("stablehlo-expose-custom-calls")
def expose_custom_calls(module: Module) -> None:
    """Name each custom call as its target, so that it can be kept as a custom op."""
    for op in list(module.walk()):
        if isinstance(op, hlo.CustomCall):
            op.replace_with(op.as_foreign_op())


@rule
def drop_shape_assertion(op: hlo.CustomCall) -> tuple[()] | None:
    """shape_assertion(…)  ->  nothing"""
    return () if op.call_target_name == hlo.SHAPE_ASSERTION else None


@rule
def name_op(op: hlo.Composite | hlo.CustomCall) -> Op | None:
    """composite "chlo.erf"(x)  ->  erf(x)"""
    known = op.equivalent()
    if isinstance(op, hlo.CustomCall):
        require(known, f"only XLA has the code of its target '{op.call_target_name}'")
    return known


@rule
def take_from_tuple(op: hlo.GetTupleElement) -> Value | None:
    """tuple(x, y)[1]  ->  y"""
    return op.input.op.values[op.index] if isinstance(op.input.op, hlo.Tuple) else None


@rule
def drop_annotation(op: hlo.Annotation) -> list[Value]:
    """optimization_barrier(x)  ->  x"""
    return op.values


@rule
def recognize_erfc(op: hlo.Select) -> Op | None:
    """|x| < 1 ? series(x) : tail(x) -> erfc(x)

    Export expands erfc, and with it exact GELU, into some 60 ops whose constants are the exporter's
    own choice. So they are recognized by what they compute.
    """
    match op.condition:
        case Value(hlo.Compare(Value(hlo.Abs(x)), _, hlo.Direction.LT)) if x.type == op.result.type:
            require(x.element.is_float, "it is not on floats")
            far = np.geomspace(_ERFC_SPAN, 1e18, 64)
            probes = np.array(
                [*-far, *np.linspace(-_ERFC_SPAN, _ERFC_SPAN, 4001), *far], np.float32
            )
            (values,) = compute([op.result], {x: probes})
            return hlo.Erfc(x) if np.allclose(values, erfc(probes), 2e-5, 1e-30) else None
    return None
