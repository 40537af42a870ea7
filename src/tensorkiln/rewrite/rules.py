"""A rule is a function from an op to its replacement. Its annotation says which ops it sees."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from inspect import get_annotations
from types import ModuleType
from typing import Any

from tensorkiln.ir import MALFORMED, Declined, Op, Value, blame

# A new op, or a value for each result: () erases an op that has none. The op itself means that
# it was edited in place, and None that the rule does not apply.
Replacement = Op | Value | Sequence[Value] | None


class Rule:
    def __init__(self, function: Callable[[Any], Replacement]) -> None:
        self.function = function
        self.name: str = function.__name__

    @cached_property
    def root(self) -> Any:
        """Returns the op class that it matches, perhaps abstract, or a union of them."""
        return next(iter(get_annotations(self.function, eval_str=True).values()))

    def __call__(self, op: Op) -> Replacement:
        try:
            return self.function(op)
        except Declined:
            return None
        except OverflowError as error:
            raise op.error(f"a size or a constant is too large ({error})") from error
        except (*MALFORMED, AttributeError, AssertionError) as error:
            raise self.failure(op, error) from error

    def failure(self, op: Op, cause: Exception) -> Exception:
        """Returns the error to raise when the function crashes on `op`."""
        return blame(op, cause, f"the rule {self.name}")


def rule(function: Callable[[Any], Replacement]) -> Rule:
    """Declares a rewrite. It builds new ops freely: the driver inserts those that it returns."""
    return Rule(function)


def rule_for(kinds: Iterable[type[Op]]) -> Callable[[Callable[[Any], Replacement]], Rule]:
    """Declares a rewrite of the op classes in a table, which no annotation can list."""

    def declare(function: Callable[[Any], Replacement]) -> Rule:
        declared = Rule(function)
        declared.root = tuple(kinds)
        return declared

    return declare


def require(condition: object, otherwise: str) -> None:
    """Declines the current rule unless `condition` holds, with a reason that users may be shown."""
    if not condition:
        raise Declined(otherwise)


def rules_in(*modules: ModuleType) -> list[Rule]:
    """Returns the rules that these files define, in order. Where two apply, the first wins."""
    return [
        item
        for module in modules
        for item in vars(module).values()
        if isinstance(item, Rule) and item.function.__module__ == module.__name__
    ]


def why_unmatched(op: Op, rules: Iterable[Rule]) -> str:
    """Returns the last reason for which a rule declined `op`, or an empty string."""
    reason = ""
    for candidate in rules:
        if isinstance(op, candidate.root):
            try:
                candidate.function(op)
            except Declined as declined:
                reason = str(declined) or reason
    return reason
