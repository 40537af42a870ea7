"""Replaces each op that has a definition by that definition."""

from __future__ import annotations

from tensorkiln.dialects import tf, tfr
from tensorkiln.dialects.composites import Composed, Composite, defined_for
from tensorkiln.dialects.func import functions
from tensorkiln.ir import Module, Op, UnknownOp, Value
from tensorkiln.rewrite import Rule, apply_rules, register_pass, rule, rules_in
from tensorkiln.transforms.composites import complex_parts, templates
from tensorkiln.transforms.composites.raise_to_tf import raise_to_tf
from tensorkiln.transforms.legalize_tf.kernels import BUILTINS
from tensorkiln.transforms.prepare_tf.superseded import measure_each

# Most models hold only these, and are spared importing the library.
NEVER_COMPOSITE = {
    *(BUILTINS.keys() - {tf.RFFT2D}),
    *(tf.Const, tf.Cast, tf.Identity, tf.MatMul, tf.BiasAdd, tf.FusedBatchNormV3),
    *(tf.Conv2D, tf.DepthwiseConv2dNative, tf.MaxPool, tf.AvgPool),
}


def _definition(op: Op) -> Composite | None:
    if (users := defined_for(op)) or type(op) in NEVER_COMPOSITE or not op.name.startswith("tf."):
        return users
    from tensorkiln.transforms.composites.library import LIBRARY

    return LIBRARY.find(op)


def _expand(op: Op) -> list[Value] | None:
    composite = _definition(op)
    return composite.expand(op) if composite and not op.regions else None


RULES = [*rules_in(complex_parts), Rule(_expand)]  # For asking why an op was left.


@register_pass("tfr-decompose")
def decompose(module: Module) -> None:
    """Expand the ops that a composite or a tfr.func defines."""
    _expand_templates(module)
    for function in functions(module):
        if not any(_definition(op) or complex_parts.is_complex(op) for op in function.walk()):
            continue
        for op in function.walk():
            if isinstance(op, tf.Complex):
                complex_parts.equalize_dynamic_parts(op)
        # The shapes that a ShapeN gives fold only once it is split, and composites read them.
        apply_rules(
            function, [*rules_in(complex_parts), measure_each, _expansion_with_depth_limit()]
        )
        if any(isinstance(op, tf.Complex) for op in function.walk()):
            apply_rules(function, [rule(complex_parts.interleave_parts)])


def _expansion_with_depth_limit() -> Rule:
    depths: dict[Op, int] = {}  # How many expansions led to each op.

    def expand_composite(op: Op) -> list[Value] | None:
        """op(x, ...)  ->  the ops that its composite traces"""
        values = _expand(op)
        depth = depths.get(op, 0) + 1
        if values and depth > templates.MAX_DEPTH:
            raise op.error("its composite uses the op that it defines")
        new = [x.op for x in values or ()]
        while new:
            if (made := new.pop()) is not None and made.block is None and made not in depths:
                depths[made] = depth
                new += (x.op for x in made.inputs)
        return values

    return rule(expand_composite)


def _expand_templates(module: Module) -> None:
    if any(op.name.startswith("tfr.") for op in module.walk()):
        rules = templates.rules_for(module)
        for function in functions(module):
            apply_rules(function, rules, folding=False)


def resolve_user_ops(module: Module) -> None:
    """Gives ops that only the user defines their types and meaning, so they can be verified."""
    if any(isinstance(op, tfr.Func) for op in module.body.block):
        _expand_templates(module)
        raise_to_tf(module)
    for op in list(module.walk()):
        if isinstance(op, UnknownOp) and not op.regions and (composite := defined_for(op)):
            op.replace_with(Composed.standing_for(op, composite))
