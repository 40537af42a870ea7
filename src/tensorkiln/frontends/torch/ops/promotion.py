"""PyTorch's type promotion, and other conventions that many ops share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import BOOL, C64, F32, I64, Element, NotKnown, element_of

Operand: TypeAlias = Expr | complex
Ints: TypeAlias = Sequence[int]
Sizes: TypeAlias = Sequence[b.Size]
DType: TypeAlias = Element | None
Placement: TypeAlias = Any  # A device, layout or memory format, none of which changes a value.


class Number(Expr):
    """A Python number that only the running model has, such as a dynamic size."""

    __slots__ = ()


def _category(element: Element) -> int:
    return 3 if element.is_complex else 2 if element.is_float else int(element.is_integer)


def _wider(a: Element, c: Element) -> Element:
    if _category(a) != _category(c):
        return max(a, c, key=_category)
    return element_of(np.promote_types(a.dtype, c.dtype))


def result_type(*operands: Operand) -> Element:
    """Promotes as PyTorch does: 0-D tensors, and then numbers, can only raise the category."""
    tiers: list[list[Element]] = [[], [], []]
    for x in operands:
        if isinstance(x, Number):
            tiers[2].append((BOOL, I64, F32, C64)[_category(x.element)])
        elif isinstance(x, Expr):
            tiers[0 if x.rank else 1].append(x.element)
        else:
            tiers[2].append({bool: BOOL, int: I64, float: F32, complex: C64}[type(x)])
    return max((reduce(_wider, tier) for tier in tiers if tier), key=_category)


def converted(x: Operand, element: Element) -> Expr:
    """Casts a tensor or a number. A number wraps or is truncated, as in C."""
    if isinstance(x, Expr):
        return x != 0 if element is BOOL and x.element is not BOOL else b.cast(x, element)
    with np.errstate(over="ignore"):
        return b.tensor(np.asarray(x).astype(element.dtype))


def promoted(*operands: Operand) -> list[Expr]:
    element = result_type(*operands)
    return [converted(x, element) for x in operands]


def floating(*operands: Operand) -> list[Expr]:
    """Promotes the operands of an op whose result is never an integer."""
    element = result_type(*operands, 0.0)
    return [converted(x, element) for x in operands]


def as_dtype(x: Expr, dtype: DType) -> Expr:
    return x if dtype is None else converted(x, dtype)


def axes_of(x: Expr, dim: int | Ints | None) -> list[int]:
    """Returns the axes that `dim` names. None and [] name all, and a scalar has none."""
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(axis % x.rank for axis in given) if x.rank else []


def per_axis(values: int | Ints, count: int) -> tuple[int, ...]:
    """Returns `count` values, where one may stand for all."""
    given = (values,) if isinstance(values, int) else tuple(values)
    if not all(isinstance(n, int) for n in given):
        raise NotKnown("with a window that depends on a dynamic size")
    return given * count if len(given) == 1 else given
