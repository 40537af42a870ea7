"""Ops that combine elements along an axis, matmuls included."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from tensorkiln.dialects.common.functions import divide
from tensorkiln.dialects.common.neutral import bounds_of
from tensorkiln.dialects.common.shapes import (
    broadcast,
    check_equal,
    positive_axis,
    reduced,
    with_size,
    without_axes,
)
from tensorkiln.ir import (
    I32,
    I64,
    Array,
    Element,
    MaybeDims,
    NotKnown,
    Op,
    Tensor,
    Value,
    described_dims,
)


class Reduction(Op):
    input: Value
    axes: Value
    keep_dims: bool = False

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        """Returns the axes, positive, sorted and without repeats."""
        return tuple(sorted({positive_axis(axis, self.input.rank) for axis in self.axes.ints}))

    def result_shape(self) -> MaybeDims:
        if self.keep_dims and self.axes.constant is None:
            return (None,) * self.input.rank
        return reduced(self.input.dims, self.reduced_axes, self.keep_dims)

    def compute(self, input: Array, axes: Array) -> Any:
        unique = tuple({positive_axis(axis, input.ndim) for axis in axes.ravel().tolist()})
        return self.reduce(input, axis=unique, keepdims=self.keep_dims)

    def reduce(self, input: Array, **where: Any) -> Any:
        raise NotImplementedError


def _accumulator(input: Array) -> Any:
    """Returns float64 for floats: NumPy's sequential float32 sum drifts over a large image."""
    return np.float64 if input.dtype.kind == "f" else None


class Sum(Reduction):
    def reduce(self, input: Array, **where: Any) -> Any:
        return np.sum(input, dtype=_accumulator(input), **where)


class Mean(Reduction):
    def reduce(self, input: Array, **where: Any) -> Any:
        sums = np.sum(input, dtype=_accumulator(input), **where)
        return divide(sums, input.size // max(sums.size, 1))


class Prod(Reduction):
    symbolic = True

    def reduce(self, input: Array, **where: Any) -> Any:
        return np.prod(input, **where)


class Max(Reduction):
    def reduce(self, input: Array, **where: Any) -> Any:
        least, _ = bounds_of(input.dtype)
        return np.max(input, initial=least, **where)


class Min(Reduction):
    def reduce(self, input: Array, **where: Any) -> Any:
        _, greatest = bounds_of(input.dtype)
        return np.min(input, initial=greatest, **where)


class ReduceAll(Reduction):
    def reduce(self, input: Array, **where: Any) -> Any:
        return np.all(input, **where)


class ReduceAny(Reduction):
    def reduce(self, input: Array, **where: Any) -> Any:
        return np.any(input, **where)


class ArgReduction(Op):
    """Of equal elements, the first wins. NaN loses."""

    input: Value
    axis: Value
    output_type: Element = I64
    function: ClassVar[Any]

    def result_shape(self) -> MaybeDims:
        return without_axes(self.input.dims, [self.axis.item])

    def result_element(self) -> Element:
        return self.output_type

    def compute(self, input: Array, axis: Array) -> Any:
        function = type(self).function
        if input.dtype.kind == "f":
            input = np.where(np.isnan(input), -np.inf if function is np.argmax else np.inf, input)
        return function(input, axis.item())


class Scan(Op):
    """Each element, combined by `function` with all before it along `axis`."""

    input: Value
    axis: Value
    exclusive: bool = False
    reverse: bool = False
    function: ClassVar[Any]

    def compute(self, input: Array, axis: Array) -> Any:
        function, step = type(self).function, -1 if self.reverse else 1
        rows = function.accumulate(np.moveaxis(input, axis.item(), 0)[::step])
        if self.exclusive:
            rows = np.concatenate([np.full_like(rows[:1], function.identity), rows[:-1]])
        return np.moveaxis(rows[::step], 0, axis.item())


class Cumsum(Scan):
    function = np.add


class TopK(Op):
    """The `k` greatest along the last axis and their indices. Of equal ones, the first wins."""

    input: Value
    k: Value

    def result_dims(self, index: int) -> MaybeDims:
        return with_size(self.input.dims, -1, described_dims(self.k)[0])

    def infer(self) -> list[Tensor]:
        try:
            shape = self.result_dims(0)
        except NotKnown:
            shape = None
        return [Tensor(shape, self.input.element), Tensor(shape, I32)]

    def compute(self, input: Array, k: Array) -> Any:
        last = input.shape[-1] - 1
        order = last - np.argsort(input[..., ::-1], stable=True)[..., ::-1][..., : k.item()]
        return np.take_along_axis(input, order, -1), order


class BatchMatMul(Op):
    """Leading axes broadcast. `adj_x` and `adj_y` transpose the last two first."""

    x: Value
    y: Value
    adj_x: bool = False
    adj_y: bool = False

    def result_shape(self) -> MaybeDims:
        x, y = self.x.dims, self.y.dims
        rows, x_depth = x[-2:][:: -1 if self.adj_x else 1]
        y_depth, columns = y[-2:][:: -1 if self.adj_y else 1]
        check_equal(x_depth, y_depth, "the contracted sizes")
        return (*broadcast(x[:-2], y[:-2]), rows, columns)

    def compute(self, x: Array, y: Array) -> Any:
        return (x.mT.conj() if self.adj_x else x) @ (y.mT.conj() if self.adj_y else y)
