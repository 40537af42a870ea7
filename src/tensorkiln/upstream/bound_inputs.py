"""Merges repeated bindings of a global, which no frontend of ours makes."""

from __future__ import annotations

from tensorkiln.dialects.func import functions
from tensorkiln.ir import Module, Value
from tensorkiln.rewrite import register_pass
from tensorkiln.transforms.variables import (
    bound_arguments,
    erase_arguments,
)


@register_pass("tf-saved-model-dedup-bound-input-binding-pass")
def merge_bound_inputs(module: Module) -> None:
    """Leave each function one argument for each global."""
    for function in functions(module):
        firsts: dict[str, Value] = {}
        repeats = set()
        for argument, name in bound_arguments(function):
            if firsts.setdefault(name, argument) is not argument:
                argument.replace_uses(firsts[name])
                repeats.add(argument)
        erase_arguments(function, repeats)
