"""What StableHLO's ops share: explicit result types, quantized arithmetic and scalar bodies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects.func import Terminator
from tensorkiln.ir import (
    Array,
    Block,
    Element,
    Machine,
    MaybeDims,
    Op,
    Quantized,
    Region,
    Tensor,
    Type,
    Value,
)

_COMMUTATIVE = np.add, np.multiply, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or


class Constant(ir.Const, name="stablehlo.constant"): ...


class Return(Terminator, name="stablehlo.return"): ...


class Stated(Op):
    """An op whose result type is part of its meaning, and so cannot be inferred."""

    @classmethod
    def of(cls, type: Type, *operands: Value, **attributes: Any) -> Self:
        op = cls.build(operands, attributes, [type])
        op.refine()
        return op

    def result_shape(self) -> MaybeDims | None:
        return self.result.tensor.shape

    def result_element(self) -> Element:
        return self.result.element


class OnReals(Op):
    """With quantized operands or results, it computes on the numbers that they stand for."""

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        if not any(isinstance(x.element, Quantized) for x in (*self.inputs, *self.results)):
            return super().execute(machine, operands)
        reals = [
            x.element.dequantize(array) if isinstance(x.element, Quantized) else array
            for x, array in zip(self.inputs, operands)
        ]
        return [
            _stored(np.asarray(real), result.element)
            for result, real in zip(self.results, self.compute_all(reals))
        ]


def _stored(real: Array, element: Element) -> Array:
    """Converts reals to `element`. Halves round to even, after the zero point is added."""
    if not isinstance(element, Quantized):
        return real.astype(element.dtype)
    spread = [-1 if axis == element.axis else 1 for axis in range(real.ndim)]
    scales, zero_points = (
        x.astype(real.dtype).reshape(spread) for x in (element.scales, element.zero_points)
    )
    stored = np.rint(real / scales + zero_points).astype(np.float64)
    return np.asarray(np.clip(stored, *element.limits)).astype(element.dtype)


class Combining(Op):
    """Its body maps scalars to scalars. The body is elementwise, so it runs on whole arrays."""

    body: Region

    @property
    def combiner(self) -> type[Op] | None:
        """Returns the class of `op`, if the body is just `op(a, b)`, or an equal `op(b, a)`."""
        match self.body.yielded:
            case [Value(Op() as op)]:
                commutes = getattr(op, "function", None) in _COMMUTATIVE
                operands = sorted(op.inputs, key=lambda x: x.index) if commutes else op.inputs
                return type(op) if operands == self.body.arguments else None
        return None

    def apply(self, machine: Machine | None, *arguments: Array) -> list[Array]:
        assert machine is not None
        shape = np.broadcast_shapes(*(x.shape for x in arguments))
        return [np.broadcast_to(x, shape) for x in machine.run(self.body, arguments)]


def combining(kind: type[Op] | None, element: Element) -> Region:
    """Returns the body `kind(a, b)`; without a kind, the body that gives `b`."""
    block = Block([Tensor((), element)] * 2)
    block.append(Return(kind(*block.arguments).results if kind else block.arguments[1:]))
    return Region(block)


def or_ones(stated: Sequence[int] | None, count: int) -> tuple[int, ...]:
    """Returns strides or dilations, with ones if they are left out."""
    return tuple(map(int, stated)) if stated is not None and len(stated) else (1,) * count


def pairs_of(padding: Any, count: int) -> list[tuple[int, int]]:
    """Returns the amounts before and after each axis, from a `padding` attribute."""
    if padding is None:
        return [(0, 0)] * count
    return [(low, high) for low, high in np.reshape(padding, (count, 2)).tolist()]


def others(rank: int, *taken: Sequence[int]) -> list[int]:
    """Returns the axes that are in none of `taken`."""
    return [axis for axis in range(rank) if not any(axis in axes for axes in taken)]


def check_axes(rank: int, *groups: Sequence[int]) -> None:
    """Refuses negative or repeated axes, which StableHLO does not have."""
    axes = [int(axis) for group in groups for axis in group]
    if len(others(rank, axes)) != rank - len(axes):
        raise ValueError(f"{axes} are not distinct axes of a tensor of rank {rank}")
