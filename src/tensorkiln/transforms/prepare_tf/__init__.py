"""Brings a tf graph to the forms that have builtins, without leaving the dialect."""

from __future__ import annotations

from tensorkiln.ir import Module
from tensorkiln.rewrite import apply_rules, register_pass, rules_in
from tensorkiln.transforms.prepare_tf import (
    dilation,
    identities,
    layer_norm,
    layers,
    step_functions,
    superseded,
)


@register_pass("tfl-prepare-tf")
def prepare_tf(module: Module) -> None:
    """Drop identities, recognize idioms, put channels last and decompose batch norm."""
    # A change of layout would take apart the idioms that these rules recognize.
    apply_rules(module, rules_in(identities, superseded, dilation, layer_norm))
    apply_rules(module, rules_in(layers, step_functions))
