"""The table of translations.

A translation is a function whose parameters and defaults are those of the op's schema. The first
argument goes by position and the others by name, so one that the function lacks is refused. The
caller casts each result to the type that PyTorch recorded, and checks its shape. A result that is
seldom used may be a lambda, which is then called only if it is.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.torch.graph import Meta
from tensorkiln.ir import Declined

Function = TypeVar("Function", bound=Callable[..., Any])


class Training(Exception):
    """The op does what it does only in training mode. The message is a predicate."""


class Aliasing(Enum):
    """When the result shares memory with the first argument."""

    ALWAYS = auto()
    IF_STRIDES_ALLOW = auto()  # As `reshape`.
    IF_UNCHANGED = auto()  # As `contiguous` and `to`.


class Record(NamedTuple):
    """What PyTorch recorded of a node, for ops that the values of their arguments do not settle."""

    meta: Meta  # Of the first argument.
    result_count: int


class Translation(NamedTuple):
    function: Callable[..., Any]
    aliasing: Aliasing | None = None
    # For a view: `put_back(x, view, **arguments)` is `x` after a write. The default scatters.
    put_back: Callable[..., Expr] | None = None
    takes_graphs: bool = False  # It gets the translator, and then all arguments by position.
    takes_record: bool = False  # It gets a `Record` before its first argument.

    def unknown_among(self, names: Iterable[str]) -> set[str]:
        """Returns the arguments that the function has no parameter for."""
        code = getattr(self.function, "__wrapped__", self.function).__code__
        if code.co_flags & inspect.CO_VARKEYWORDS:
            return set()
        return set(names).difference(code.co_varnames[1 : code.co_argcount])


TRANSLATIONS: dict[str, Translation] = {}


def op(*names: str, **traits: Any) -> Callable[[Function], Function]:
    """Registers a translation for ops such as `aten.add`, or overloads such as `aten.max.dim`.

    It also serves the in-place form `add_` and, for a view, the form `view_copy`.
    """

    def register(function: Function) -> Function:
        TRANSLATIONS.update(dict.fromkeys(names, Translation(function, **traits)))
        return function

    return register


def aten(names: str, **traits: Any) -> Callable[[Function], Function]:
    """Calls `op`, for the names of ATen ops with spaces between them."""
    return op(*(f"aten.{name}" for name in names.split()), **traits)


def find(name: str, overload: str) -> tuple[Translation | None, bool]:
    """Returns the translation, and whether the op writes its result to its first argument."""
    functional = name.replace(".__i", ".__") if name.endswith("__") else name.removesuffix("_")
    for each in (functional, functional.removesuffix("_copy")):
        found = TRANSLATIONS.get(f"{each}.{overload}") or TRANSLATIONS.get(each)
        if found and (each == functional or found.aliasing):
            return found, functional != name
    kind = nn.activation_named(functional.removeprefix("aten."))
    return _activation(kind) if kind else None, functional != name


def _activation(kind: type[nn.Activation]) -> Translation:
    """Serves nn's activation of the same name, whose attributes are the other arguments."""
    names = [name for name in kind.fields.kinds if name not in kind.fields.operands]

    def translate(x: Expr, **arguments: float) -> Expr:
        require(len(arguments) <= len(names), f"with the arguments {', '.join(arguments)}")
        return b.op(kind, x, **dict(zip(names, map(float, arguments.values()))))

    return Translation(translate)


def require(condition: object, unsupported: str) -> None:
    """Refuses the node, with a phrase that says which form of the op is not supported."""
    if not condition:
        raise Declined(unsupported)
