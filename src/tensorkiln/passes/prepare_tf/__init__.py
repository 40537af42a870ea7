"""Brings a tf graph to the forms that have builtins, without leaving the dialect."""

from __future__ import annotations

from tensorkiln.ir import Module
from tensorkiln.passes.prepare_tf import dilation, identities, layers, superseded
from tensorkiln.rewrite import apply_rules, register_pass, rules_in


@register_pass("tfl-prepare-tf")
def prepare_tf(module: Module) -> None:
    """Drop identities, recognize dilation, put channels last and spell out batch norm."""
    # A change of layout would part a dilated convolution from the ops that it is known by.
    apply_rules(module, rules_in(identities, superseded, dilation))
    apply_rules(module, rules_in(layers))
