"""The chlo ops that exporters leave whole: special functions and top-k."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects.common import functions, special_functions
from tensorkiln.dialects.common.shapes import with_size
from tensorkiln.dialects.stablehlo.elementwise import Unary, total_order
from tensorkiln.ir import I32, Array, Op, Tensor, Value


# fmt: off
class ChloConstant(ir.Const, name="chlo.constant"): ...
class Square(Unary, name="chlo.square", function=np.square): ...
class Erf(Unary, name="chlo.erf", function=functions.erf): ...
class Erfc(Unary, name="chlo.erfc", function=functions.erfc): ...
class ErfInv(Unary, name="chlo.erf_inv", function=special_functions.erfinv): ...
class Lgamma(Unary, name="chlo.lgamma", function=special_functions.lgamma): ...
class Digamma(Unary, name="chlo.digamma", function=special_functions.digamma): ...
# fmt: on


class BesselI1e(Unary, name="chlo.bessel_i1e"):
    def compute(self, x: Array) -> Any:
        return special_functions.scaled_bessel(x, 1)


# fmt: off
class ChloTan(Unary, name="chlo.tan", function=np.tan): ...
class Asin(Unary, name="chlo.asin", function=np.arcsin): ...
class Acos(Unary, name="chlo.acos", function=np.arccos): ...
class Atan(Unary, name="chlo.atan", function=np.arctan): ...
class Sinh(Unary, name="chlo.sinh", function=np.sinh): ...
class Cosh(Unary, name="chlo.cosh", function=np.cosh): ...
class Asinh(Unary, name="chlo.asinh", function=np.arcsinh): ...
class Acosh(Unary, name="chlo.acosh", function=np.arccosh): ...
class Atanh(Unary, name="chlo.atanh", function=np.arctanh): ...
# fmt: on


class TopK(Op, name="chlo.top_k"):
    """The `k` greatest along the last axis and their indices. Of equal ones, the first wins."""

    input: Value
    k: int

    def infer(self) -> list[Tensor]:
        shape = self.input.tensor.shape
        shape = shape and with_size(shape, -1, int(self.k))
        return [Tensor(shape, self.input.element), Tensor(shape, I32)]

    def compute(self, input: Array) -> Any:
        order = np.argsort(~total_order(input), stable=True)[..., : self.k]
        return np.take_along_axis(input, order, -1), order
