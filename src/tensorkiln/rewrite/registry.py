"""Passes by flag name. `opt` and `convert` run the same functions."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from tensorkiln.errors import UsageError
from tensorkiln.ir import Module, Op

Options = ParamSpec("Options")
Root = TypeVar("Root", bound=Op)  # A module, though some passes also serve for one function.
PassFunction = Callable[Concatenate[Root, Options], None]
ModulePass = Callable[[Module], None]  # A pass whose options are settled.

PASSES: dict[str, Pass] = {}


class Pass:
    """A function that edits a module. Its options are its keyword-only parameters."""

    def __init__(self, flag: str, function: Callable[..., None]) -> None:
        self.flag, self.function = flag, function
        self.summary = (function.__doc__ or "").strip().partition("\n")[0]
        self.defaults: dict[str, Any] = function.__kwdefaults__ or {}

    def parse_options(self, text: str) -> dict[str, Any]:
        """Parses MLIR's `name=value other-name=a,b flag`. Each default gives its option's type."""
        options = {}
        for word in shlex.split(text):
            written, _, value = word.partition("=")
            name = written.replace("-", "_")
            if name not in self.defaults:
                known = ", ".join(self.defaults).replace("_", "-") or "none"
                raise UsageError(f"--{self.flag} has no option '{written}'; it has: {known}")
            try:
                options[name] = _parse_like(self.defaults[name], value)
            except (KeyError, ValueError):
                raise UsageError(f"--{self.flag}: '{value}' does not suit {written}") from None
        return options


def _parse_like(default: object, text: str) -> object:
    match default:
        case bool():
            return {"": True, "true": True, "1": True, "false": False, "0": False}[text.lower()]
        case tuple():
            return tuple(filter(None, text.split(",")))
        case int() | float() | str():
            return type(default)(text)
    return text


def register_pass(
    flag: str,
) -> Callable[[PassFunction[Root, Options]], PassFunction[Root, Options]]:
    """Registers a pass under upstream's flag. Its docstring's first line is its summary."""

    def register(function: PassFunction[Root, Options]) -> PassFunction[Root, Options]:
        PASSES[flag] = Pass(flag, function)
        return function

    return register


def flag_of(run: Callable[..., None]) -> str:
    """Returns the name of a pass, given its function or a `functools.partial` of it."""
    function = getattr(run, "func", run)
    flags = (flag for flag, known in PASSES.items() if known.function is function)
    return next(flags, function.__name__)
