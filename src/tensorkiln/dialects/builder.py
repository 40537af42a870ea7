"""Writes tf ops as formulas: `where(x > 0, x, alpha * expm1(x))`.

Each call builds a detached op, so inserting the last one's `.value` inserts the whole formula.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common, tf
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.ir import I32, Array, Element, Op, Value
from tensorkiln.ir.fields import VARIADIC

Size: TypeAlias = "int | Expr"  # Of an axis: a scalar tensor where only the running model has it.
Operand: TypeAlias = "Expr | Value | Array | np.generic | float | Sequence[Any]"
Axes: TypeAlias = int | Iterable[int]


def _operator(kind: type[Op], *, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    if reflected:
        return lambda self, other: op(kind, other, self)
    return lambda self, other: op(kind, self, other)


class Expr:
    """A tensor with Python's operators. Numbers and arrays take the other side's element type."""

    __slots__ = ("value",)
    __array_ufunc__ = None  # So that `array * expr` comes here.

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def element(self) -> Element:
        return self.value.element

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def shape(self) -> ir.Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank

    @property
    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> Size:
        fixed = self.shape[axis]
        return op(tf.Shape, self)[axis % self.rank] if fixed is None else fixed

    __add__, __radd__ = _operator(tf.AddV2), _operator(tf.AddV2, reflected=True)
    __sub__, __rsub__ = _operator(tf.Sub), _operator(tf.Sub, reflected=True)
    __mul__, __rmul__ = _operator(tf.Mul), _operator(tf.Mul, reflected=True)
    __truediv__, __rtruediv__ = _operator(tf.RealDiv), _operator(tf.RealDiv, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(tf.FloorDiv), _operator(tf.FloorDiv, reflected=True)
    __mod__, __rmod__ = _operator(tf.FloorMod), _operator(tf.FloorMod, reflected=True)
    __pow__, __rpow__ = _operator(tf.Pow), _operator(tf.Pow, reflected=True)
    __and__, __or__ = _operator(tf.LogicalAnd), _operator(tf.LogicalOr)
    __lt__, __le__ = _operator(tf.Less), _operator(tf.LessEqual)
    __gt__, __ge__ = _operator(tf.Greater), _operator(tf.GreaterEqual)

    def __eq__(self, other: Any) -> Expr:  # type: ignore[override]
        return op(tf.Equal, self, other)

    def __ne__(self, other: Any) -> Expr:  # type: ignore[override]
        return op(tf.NotEqual, self, other)

    def __matmul__(self, other: Operand) -> Expr:
        return op(tf.BatchMatMulV2, self, tensor(other, self.element))

    def __rmatmul__(self, other: Operand) -> Expr:
        return tensor(other, self.element) @ self

    def __neg__(self) -> Expr:
        return op(tf.Neg, self)

    def __abs__(self) -> Expr:
        return op(tf.Abs, self)

    def __invert__(self) -> Expr:
        return op(tf.LogicalNot, self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value until the model runs; use SelectV2, not `if`")

    __iter__ = None  # Else Python would iterate by subscripts, without end.

    def __getitem__(self, subscripts: Any) -> Expr:
        """Indexes as NumPy's basic indexing does. Bounds may be scalar tensors."""
        bounds = []
        masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
        for place, item in enumerate(subscripts if isinstance(subscripts, tuple) else [subscripts]):
            if isinstance(item, slice):
                masks["begin"] |= (item.start is None) << place
                masks["end"] |= (item.stop is None) << place
                given = zip((item.start, item.stop, item.step), (0, 0, 1))
                bounds.append([default if n is None else n for n, default in given])
            elif item is None or item is ...:
                masks["new_axis" if item is None else "ellipsis"] |= 1 << place
                bounds.append([0, 0, 1])
            else:
                masks["shrink_axis"] |= 1 << place
                bounds.append([item, item + 1, 1])
        named = {f"{kind}_mask": mask for kind, mask in masks.items()}
        return op(tf.StridedSlice, self, *map(vector, zip(*bounds)), **named)

    def __repr__(self) -> str:
        return str(self.value.type)


def tensor(x: Operand, element: Element | None = None) -> Expr:
    """Makes `x` a tensor. A constant gets `element`, or for Python's numbers f32 or i32."""
    if isinstance(x, Expr):
        return x
    if isinstance(x, Value):
        return Expr(x)
    if isinstance(x, Sequence) and any(map(_holds_tensor, x)):
        return stack(x)
    if element is not None and element.is_integer and np.any(np.mod(x, 1)):
        raise TypeError(f"{x} is not a whole number, as {element} needs")
    constant = ir.const(x, element)
    return Expr(tf.Const.build((), {"value": constant.array}, [constant.type]).result)


def _holds_tensor(x: Any) -> bool:
    return isinstance(x, Expr | Value) or (
        isinstance(x, list | tuple) and any(map(_holds_tensor, x))
    )


def alike(*operands: Operand) -> list[Expr]:
    """Makes all tensors, giving constants the element type of the first that is not one."""
    element = next((tensor(x).element for x in operands if _holds_tensor(x)), None)
    tensors = [tensor(x, element) for x in operands]
    if element and (other := next((x for x in tensors if x.element != element), None)) is not None:
        raise TypeError(f"tensors of {element} and {other.element} meet; cast one of them")
    return tensors


def vector(sizes: Iterable[Size]) -> Expr:
    return tensor(list(sizes), I32)


def results(kind: type[Op], *operands: Any, **attributes: Any) -> list[Expr]:
    """Builds an op of any dialect. A list operand is given as a list, and an absent one as None."""
    if issubclass(kind, common.SelectV2):
        operands = (*operands[:1], *alike(*operands[1:]))
    elif issubclass(kind, common.Elementwise) and not issubclass(kind, common.AddN):
        operands = tuple(alike(*operands))
    fields = kind.fields
    if len(operands) > len(fields.operands):
        raise TypeError(f"{kind.name} takes the operands {', '.join(fields.operands)}")
    named = dict(zip(fields.operands, operands)) | attributes
    for field, given in named.items():
        if fields.kinds.get(field) == VARIADIC:
            named[field] = [x.value for x in alike(*given)]
        elif field in fields.operands:
            named[field] = None if given is None else tensor(given).value
        elif isinstance(given, list):
            named[field] = tuple(given)
    return [Expr(x) for x in kind(**named).results]


def op(kind: type[Op], *operands: Any, **attributes: Any) -> Expr:
    """Builds an op with one result: `op(tf.Conv2D, x, kernel, strides=..., padding=...)`."""
    (result,) = results(kind, *operands, **attributes)
    return result


def _function(kind: type[Op]) -> Callable[..., Expr]:
    return lambda *operands: op(kind, *operands)


def _reduction(kind: type[Op]) -> Callable[..., Expr]:
    def reduce(x: Expr, axes: Axes, keep_dims: bool = False) -> Expr:
        return op(kind, x, vector([axes] if isinstance(axes, int) else axes), keep_dims=keep_dims)

    return reduce


exp, log, sqrt, rsqrt, square = map(_function, (tf.Exp, tf.Log, tf.Sqrt, tf.Rsqrt, tf.Square))
sin, cos, tanh, sigmoid, relu = map(_function, (tf.Sin, tf.Cos, tf.Tanh, tf.Sigmoid, tf.Relu))
floor, ceil, rint, sign, atan2 = map(_function, (tf.Floor, tf.Ceil, tf.Round, tf.Sign, tf.Atan2))
maximum, minimum, zeros_like = map(_function, (tf.Maximum, tf.Minimum, tf.ZerosLike))
reduce_sum, reduce_mean, reduce_prod = map(_reduction, (tf.Sum, tf.Mean, tf.Prod))
reduce_max, reduce_min, reduce_all, reduce_any = map(
    _reduction, (tf.Max, tf.Min, tf.ReduceAll, tf.ReduceAny)
)


def where(condition: Expr, x: Operand, y: Operand) -> Expr:
    return op(tf.SelectV2, condition, x, y)


def clip(x: Expr, low: Operand, high: Operand) -> Expr:
    return maximum(minimum(x, high), low)


def cast(x: Operand, element: Element) -> Expr:
    x = tensor(x, element)
    return x if x.element == element else op(tf.Cast, x, DstT=element)


def reshape(x: Expr, sizes: Iterable[Size] | Expr) -> Expr:
    return op(tf.Reshape, x, sizes if isinstance(sizes, Expr) else vector(sizes))


def transpose(x: Expr, permutation: Iterable[int]) -> Expr:
    order = list(permutation)
    return x if order == list(range(len(order))) else op(tf.Transpose, x, vector(order))


def move_axis(x: Expr, source: int, destination: int) -> Expr:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return transpose(x, order)


def expand_dims(x: Expr, axis: int) -> Expr:
    return op(tf.ExpandDims, x, axis)


def squeeze(x: Expr, *axes: int) -> Expr:
    return op(tf.Squeeze, x, squeeze_dims=axes)


def concat(parts: Sequence[Operand], axis: int) -> Expr:
    return tensor(parts[0]) if len(parts) == 1 else op(tf.ConcatV2, parts, axis)


def stack(parts: Sequence[Operand], axis: int = 0) -> Expr:
    return op(tf.Pack, parts, axis=axis)


def unstack(x: Expr, axis: int) -> list[Expr]:
    return results(tf.Unpack, x, num=x.value.dim(axis), axis=axis)


def split(x: Expr, parts: int, axis: int) -> list[Expr]:
    return results(tf.Split, axis, x, num_split=parts)


def slice_axis(x: Expr, axis: int, subscript: int | slice) -> Expr:
    """Returns `x[:, …, :, subscript]`, where the subscript is that of `axis`."""
    return x[*[slice(None)] * positive_axis(axis, x.rank), subscript]


def gather(x: Expr, indices: Operand, axis: int = 0, batch_dims: int = 0) -> Expr:
    return op(tf.GatherV2, x, tensor(indices, I32), axis, batch_dims=batch_dims)


def pad(x: Expr, amounts: Sequence[Sequence[Size]], value: Operand | None = None) -> Expr:
    """Pads each axis by `amounts[axis]` elements, before and after."""
    if value is None:
        return op(tf.Pad, x, tensor(amounts, I32))
    return op(tf.PadV2, x, tensor(amounts, I32), tensor(value, x.element))


def fill(sizes: Iterable[Size], value: Operand, element: Element | None = None) -> Expr:
    return op(tf.Fill, vector(sizes), tensor(value, element))


def broadcast_to(x: Expr, sizes: Iterable[Size]) -> Expr:
    return op(tf.BroadcastTo, x, vector(sizes))


def arange(limit: Size) -> Expr:
    return op(tf.Range, 0, limit, 1)


def product(sizes: Iterable[Size]) -> Size:
    """Multiplies sizes, the static ones first."""
    total: Size = 1
    for size in sorted(sizes, key=lambda size: isinstance(size, Expr)):
        total = size if isinstance(total, int) and total == 1 else total * size
    return total
