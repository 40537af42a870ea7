"""Loops and branches: from functions to regions, and from there to their leanest form."""

from __future__ import annotations

from tensorkiln.dialects import common
from tensorkiln.ir import Module
from tensorkiln.rewrite import apply_rules, register_pass, rules_in
from tensorkiln.transforms.control_flow.liveness import remove_unobserved
from tensorkiln.transforms.control_flow.shape_inference import infer_shapes
from tensorkiln.transforms.control_flow.simplify import simplify_branch, simplify_loop
from tensorkiln.transforms.prepare_tf import identities


@register_pass("tf-simplify-control-flow")
def simplify_control_flow(module: Module) -> None:
    """Take constant branches, carry only what changes and is used, and infer carried shapes."""
    changed = any(isinstance(op, common.Loop | common.Branch) for op in module.walk())
    while changed:
        _simplify_structure(module)
        infer_shapes(module)
        changed = _simplify_structure(module) or apply_rules(module, rules_in(identities))


def _simplify_structure(module: Module) -> bool:
    changed = False
    for op in module.walk():
        if isinstance(op, common.Loop):
            changed |= simplify_loop(op)
        elif isinstance(op, common.Branch):
            changed |= simplify_branch(op)
    remove_unobserved(module)
    return changed
