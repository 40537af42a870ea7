"""Transcendental functions and activations that no builtin computes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.common import Unary, functions, special_functions
from tensorkiln.ir import Array

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class Softplus(Unary, name="tf.Softplus"):
    def compute(self, x: Array) -> Any:
        return np.logaddexp(x, 0)


class Softsign(Unary, name="tf.Softsign"):
    def compute(self, x: Array) -> Any:
        return x / (1 + np.abs(x))


class Selu(Unary, name="tf.Selu"):
    def compute(self, x: Array) -> Any:
        return SELU_SCALE * np.where(x > 0, x, SELU_ALPHA * np.expm1(x))


# fmt: off
class Log1p(Unary, name="tf.Log1p", function=np.log1p): ...
class Expm1(Unary, name="tf.Expm1", function=np.expm1): ...
class Tan(Unary, name="tf.Tan", function=np.tan): ...
class Asin(Unary, name="tf.Asin", function=np.arcsin): ...
class Acos(Unary, name="tf.Acos", function=np.arccos): ...
class Atan(Unary, name="tf.Atan", function=np.arctan): ...
class Sinh(Unary, name="tf.Sinh", function=np.sinh): ...
class Cosh(Unary, name="tf.Cosh", function=np.cosh): ...
class Asinh(Unary, name="tf.Asinh", function=np.arcsinh): ...
class Acosh(Unary, name="tf.Acosh", function=np.arccosh): ...
class Atanh(Unary, name="tf.Atanh", function=np.arctanh): ...
class Erf(Unary, name="tf.Erf", function=functions.erf): ...
class Erfc(Unary, name="tf.Erfc", function=functions.erfc): ...
class Erfinv(Unary, name="tf.Erfinv", function=special_functions.erfinv): ...
class Ndtri(Unary, name="tf.Ndtri", function=special_functions.ndtri): ...
class Lgamma(Unary, name="tf.Lgamma", function=special_functions.lgamma): ...
class Digamma(Unary, name="tf.Digamma", function=special_functions.digamma): ...
# fmt: on


class BesselI0e(Unary, name="tf.BesselI0e"):
    def compute(self, x: Array) -> Any:
        return special_functions.scaled_bessel(x, 0)


class BesselI0(Unary, name="tf.BesselI0"):
    def compute(self, x: Array) -> Any:
        return special_functions.scaled_bessel(x, 0) * np.exp(np.abs(x), dtype=np.float64)


class BesselI1e(Unary, name="tf.BesselI1e"):
    def compute(self, x: Array) -> Any:
        return special_functions.scaled_bessel(x, 1)


class BesselI1(Unary, name="tf.BesselI1"):
    def compute(self, x: Array) -> Any:
        return special_functions.scaled_bessel(x, 1) * np.exp(np.abs(x), dtype=np.float64)
