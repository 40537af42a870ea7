"""Python's arithmetic on dynamic sizes and on numbers taken from tensors, and assertions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.frontends.torch.ops.promotion import (
    converted,
    result_type,
)
from tensorkiln.frontends.torch.ops.registry import aten, op
from tensorkiln.frontends.torch.symbols import MAX_SIZE
from tensorkiln.ir import BOOL, F32, F64, I32, I64

_OPERATORS = "add sub mul floordiv mod pow neg eq ne lt le gt ge and_ or_"


def _applied(function: Callable[..., Any]) -> Callable[..., Any]:
    def translate(a: Any, b: Any = None) -> Any:
        return function(*_alike(a) if b is None else _alike(a, b))

    return translate


def _alike(*numbers: Any) -> Sequence[Any]:
    """Integers stay int32, as sizes are. Floats are float64, unless a tensor gave a float32."""
    if not all(isinstance(x, Expr | float) or abs(x) <= MAX_SIZE for x in numbers):
        raise ValueError("an integer overflows")
    if not any(isinstance(x, Expr) for x in numbers):
        return numbers
    element = result_type(*numbers)
    if element is F32 and not any(isinstance(x, Expr) and x.element is F32 for x in numbers):
        element = F64
    limit = np.iinfo(np.int32).max
    clipped = (max(-limit, min(x, limit)) if type(x) is int else x for x in numbers)
    return [converted(x, I32 if element is I64 else element) for x in clipped]


def _either(fixed: Callable[..., Any], dynamic: Callable[..., Expr]) -> Callable[..., Any]:
    return _applied(lambda *numbers: (dynamic if isinstance(numbers[0], Expr) else fixed)(*numbers))


def _rounded(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: b.cast(function(x) if x.element.is_float else x, I32)


for _name in _OPERATORS.split():
    op(f"_operator.{_name}")(_applied(getattr(operator, _name)))
op("_operator.pow")(_either(lambda x, y: type(x + y)(math.pow(x, y)), operator.pow))
op("_operator.pos")(_applied(lambda x: x))
op("_operator.truediv")(_either(operator.truediv, lambda x, y: b.cast(x, F64) / b.cast(y, F64)))
op("torch.sym_max")(_either(max, b.maximum))
op("torch.sym_min")(_either(min, b.minimum))
op("torch.sym_not")(_either(operator.not_, operator.invert))
op("torch.sym_float")(_either(float, lambda x: b.cast(x, F64)))
op("torch.sym_int", "math.trunc")(_either(int, _rounded(lambda x: x)))
op("math.floor")(_either(math.floor, _rounded(b.floor)))
op("math.ceil")(_either(math.ceil, _rounded(b.ceil)))
op("builtins.round")(_either(round, _rounded(b.rint)))
op("torch._sym_sqrt", "torch.sym_sqrt")(_either(math.sqrt, lambda x: b.sqrt(b.cast(x, F64))))


@aten("sym_size.int")
def sym_size(x: Expr, dim: int) -> Size:
    return x.size(dim)


@aten("sym_numel")
def sym_numel(x: Expr) -> Size:
    return b.product(x.sizes)


@aten("item _local_scalar_dense")
def item(x: Expr) -> Expr:
    return b.reshape(x, []) if x.rank else x


@aten("is_nonzero")
def is_nonzero(x: Expr) -> Expr:
    return converted(item(x), BOOL)


@aten(
    "_assert_async _assert_scalar _assert_tensor_metadata "
    "sym_constrain_range sym_constrain_range_for_size",
    takes_graphs=True,
)
def assertion(*_: Any) -> None:
    """Does nothing, since a `.tflite` has no way to raise an error."""
