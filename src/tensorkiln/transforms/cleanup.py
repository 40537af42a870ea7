"""Dialect-independent clean-up: common subexpressions, dead ops and dead functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from tensorkiln.dialects.func import Func
from tensorkiln.ir import Module, Op, Region, Symbol, attribute_key
from tensorkiln.rewrite import erase_if_dead, register_pass


@register_pass("cse")
def eliminate_common_subexpressions(module: Op) -> None:
    """Merge pure ops that compute the same value, and remove those that nothing uses."""
    _merge_equal_ops(module.regions[0], {})
    eliminate_dead_code(module)


def _merge_equal_ops(region: Region, known: dict[Hashable, Op]) -> None:
    for block in region.blocks:
        outer = len(known)
        for op in block:
            for inner in op.regions:
                _merge_equal_ops(inner, {} if op.is_isolated else known)
            if op.pure and op.results and not op.regions:
                attributes = attribute_key(op.fields.defaults | op.attributes)
                key = op.name, tuple(op.operands), attributes, *[x.type for x in op.results]
                if (first := known.setdefault(key, op)) is not op:
                    op.replace_with(first.results)
        while len(known) > outer:  # The block's ops go out of scope.
            known.popitem()


@register_pass("dce")
def eliminate_dead_code(module: Op) -> None:
    """Remove pure ops whose results nothing uses."""
    erase_if_dead(module.regions[0].walk())


@register_pass("symbol-dce")
def eliminate_dead_functions(module: Module) -> None:
    """Remove private functions that nothing refers to."""
    symbols = module.symbols()
    stack = [op for op in module.body.block if not isinstance(op, Func) or op.is_public]
    live = set(stack)
    while stack:
        for op in stack.pop().walk():
            for name in symbols_in(op.attributes):
                if (target := symbols.get(name)) is not None and target not in live:
                    live.add(target)
                    stack.append(target)
    for op in module.body.block:
        if op not in live:
            op.erase()


def symbols_in(attribute: Any) -> Iterator[Symbol]:
    if isinstance(attribute, Symbol):
        yield attribute
    elif isinstance(attribute, tuple | dict):
        for item in attribute.values() if isinstance(attribute, dict) else attribute:
            yield from symbols_in(item)
