"""Turns each tensor list into a tensor whose rows are its items."""

from __future__ import annotations

from tensorkiln.dialects import common, tf
from tensorkiln.ir import Module, Op
from tensorkiln.rewrite import apply_rules, register_pass, rules_in
from tensorkiln.transforms.control_flow import simplify_control_flow
from tensorkiln.transforms.control_flow.liveness import remove_unobserved
from tensorkiln.transforms.control_flow.shape_inference import infer_shapes
from tensorkiln.transforms.prepare_tf import identities
from tensorkiln.transforms.tensor_list import gradients
from tensorkiln.transforms.tensor_list.families import families_in
from tensorkiln.transforms.tensor_list.last_step import keep_only_last_steps
from tensorkiln.transforms.tensor_list.rows import Pieces, Rows


@register_pass("tfl-lower-static-tensor-list")
def lower_tensor_lists(module: Module) -> None:
    """Replace tensor lists by tensors. A list whose items have no known rank stays."""
    if not any(isinstance(op, tf.ListOp) for op in module.walk()):
        return
    infer_shapes(module)
    apply_rules(module, rules_in(identities, gradients))
    for op in module.walk():
        if isinstance(op, common.Loop):
            keep_only_last_steps(op)
    remove_unobserved(module)

    lowerings: dict[Op, Rows] = {}
    for family in families_in(module):
        if (item := family.item) is not None:
            lowering = (Pieces if family.is_ragged(item.shape or ()) else Rows)(family, item)
            lowerings.update(dict.fromkeys(family.ops, lowering))
            for value in family.values:
                value.type = lowering.type
    for op in module.walk():
        if op in lowerings:
            op.replace_with(lowerings[op].lower(op))
    apply_rules(module)
    simplify_control_flow(module)
