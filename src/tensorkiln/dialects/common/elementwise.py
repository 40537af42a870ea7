"""Ops that apply one function to each element."""

from __future__ import annotations

from functools import reduce
from typing import Any, ClassVar

import numpy as np

from tensorkiln.dialects.common.shapes import broadcast
from tensorkiln.ir import BOOL, C128, F32, F64, Array, Element, MaybeDims, Op, Value


class Elementwise(Op):
    """Applies `function` to the operands, which broadcast against each other."""

    function: ClassVar[Any]

    def __init_subclass__(
        cls, name: str | None = None, function: Any = None, symbolic: bool = False
    ) -> None:
        """Takes the function as a keyword too, so that a plain op is one row of a table."""
        super().__init_subclass__(name)
        if function is not None:
            cls.function = function
        if symbolic:
            cls.symbolic = True

    def result_shape(self) -> MaybeDims | None:
        return broadcast(*[operand.dims for operand in self.inputs])

    def compute(self, *operands: Any, **_: Any) -> Any:
        return type(self).function(*operands)


class Unary(Elementwise):
    x: Value


class Binary(Elementwise):
    x: Value
    y: Value


class Comparison(Binary):
    def result_element(self) -> Element:
        return BOOL


class ComplexPart(Unary):
    def result_element(self) -> Element:
        return F64 if self.x.element is C128 else F32


class AddN(Elementwise):
    terms: list[Value]

    def compute(self, terms: list[Array]) -> Any:
        return reduce(np.add, terms)


class Cast(Unary):
    """Floats become integers by dropping the fraction, and complex numbers their imaginary part."""

    symbolic = True

    def compute(self, x: Array) -> Any:
        if self.result.element.is_complex:
            return x
        return x.real != 0 if self.result.element is BOOL else x.real


class SelectV2(Elementwise):
    condition: Value
    x: Value
    y: Value
    function = np.where

    def result_element(self) -> Element:
        return self.x.element


class Select(Op):
    """`x` and `y` have one shape. `condition` has it too, or is a scalar, or picks whole rows."""

    condition: Value
    x: Value
    y: Value

    def result_shape(self) -> MaybeDims:
        return broadcast(self.x.dims, self.y.dims)

    def result_element(self) -> Element:
        return self.x.element

    def compute(self, condition: Array, x: Array, y: Array) -> Any:
        return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)
