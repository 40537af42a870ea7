"""What LiteRT's integer kernels demand of an op's scales. An op with no trait stays in float."""

from __future__ import annotations


class QuantTrait:
    """Each float operand and result has a scale of its own."""


class SameScale(QuantTrait):
    """The kernel copies stored values, so float operands and results share their parameters."""


class FixedScale(QuantTrait):
    """The result's int8 parameters are built into the kernel."""

    def __init__(self, scale: float, zero_point: int) -> None:
        self.scale, self.zero_point = scale, zero_point


class Weighted(QuantTrait):
    """`weight` is symmetric, per channel along `axis`; bias scale = input scale · weight scale."""

    def __init__(self, weight: str, axis: int | None, bias: str | None = None) -> None:
        self.weight, self.axis, self.bias = weight, axis, bias


ANY_SCALE, SAME_SCALE = QuantTrait(), SameScale()
