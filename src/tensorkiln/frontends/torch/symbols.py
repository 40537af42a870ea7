"""Dynamic sizes, which the file gives as SymPy's text: `Add(Symbol('s0'), Integer(1))`.

The text is parsed, and only the functions in the table below are applied.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

MAX_TEXT = 1 << 14
MAX_SIZE = 1 << 63

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Max": max,
    "Min": min,
    "Abs": abs,
    "CeilDiv": lambda a, b: -(-a // b),
    "ModularIndexing": lambda a, b, c: a // b % c,
    "TruncToInt": math.trunc,
    "RoundToInt": round,
    **dict.fromkeys(("Integer", "Identity"), int),
    **dict.fromkeys(("Float", "ToFloat"), float),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), math.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Rational", "IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("floor", "FloorToInt"), math.floor),
    **dict.fromkeys(("ceiling", "CeilToInt"), math.ceil),
}


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_TEXT:
        raise ValueError(f"a size is an expression of over {MAX_TEXT:,} characters")
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, MemoryError):  # The second is how the parser refuses deep nesting.
        raise ValueError(f"the size {text[:80]} is malformed") from None


def symbol_in(text: str) -> str | None:
    """Returns the symbol's name, if the expression is no more than that."""
    return _symbol(_parsed(text))


def _symbol(node: ast.expr) -> str | None:
    match node:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name
    return None


def evaluate(text: str, symbols: Mapping[str, int]) -> int:
    """Returns the expression's value. A symbol that `symbols` lacks raises KeyError."""

    def value(node: ast.expr) -> Any:
        if name := _symbol(node):
            return symbols[name]
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Constant(str(digits)):
                return float(digits)
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.Call(ast.Name(function), arguments) if function in _FUNCTIONS:
                if abs(result := _FUNCTIONS[function](*map(value, arguments))) <= MAX_SIZE:
                    return result
        raise ValueError(f"the size {text[:80]} is not one that we can read")

    return int(value(_parsed(text)))
