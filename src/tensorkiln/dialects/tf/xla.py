"""XLA's own ops: slices that clamp, and matmuls that accumulate narrow integers in wide ones."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.ir import F64, Array, Element, Op, Value
from tensorkiln.ir.dimension_numbers import ConvDimensions, DimensionNumbers, DotDimensions

_Numbers = TypeVar("_Numbers", bound=DimensionNumbers)


class XlaDynamicSlice(Op, name="tf.XlaDynamicSlice"):
    """The starts are clamped so that the slice fits."""

    input: Value
    start_indices: Value
    size_indices: Value

    def result_shape(self) -> ir.Shape:
        return ir.described_shape(self.size_indices)

    def compute(self, input: Array, starts: Array, sizes: Array) -> Any:
        return input[common.clamped_window(input.shape, starts, sizes.tolist())]


class XlaDynamicUpdateSlice(common.DynamicUpdateSlice, name="tf.XlaDynamicUpdateSlice"): ...


def serialized(numbers: DimensionNumbers, message: str) -> bytes:
    """Serializes dimension numbers as the protobuf message that attributes hold them in."""
    from tensorkiln.formats.tf_protos import message_class

    fields = {name: getattr(numbers, name) for name in numbers.__annotations__}
    data: bytes = message_class(message)(**fields).SerializeToString()
    return data


def parsed(kind: type[_Numbers], message: str, data: str | bytes) -> _Numbers:
    from tensorkiln.formats.tf_protos import parse_message

    fields = parse_message(message, data.encode() if isinstance(data, str) else data)
    return kind(**{name: getattr(fields, name) for name in kind.__annotations__})


class WideContraction(Op):
    """It means one StableHLO op. Doubles hold its integer sums exactly, and BLAS takes them."""

    lhs: Value
    rhs: Value

    def as_stablehlo(self, lhs: Value, rhs: Value) -> Op:
        raise NotImplementedError

    def result_shape(self) -> ir.Shape | None:
        operands = (Value(x.tensor.with_element(F64)) for x in (self.lhs, self.rhs))
        return self.as_stablehlo(*operands).result.tensor.shape

    def product(self, lhs: Array, rhs: Array) -> Any:
        wide = lhs.astype(np.float64), rhs.astype(np.float64)
        return self.as_stablehlo(*(Value(ir.Tensor.of(x)) for x in wide)).compute(*wide)


class XlaContraction(WideContraction):
    dimension_numbers: str | bytes
    preferred_element_type: Element | None = None  # MLIR text states it in the result's type.
    precision_config: str | bytes = ""

    def result_element(self) -> Element:
        return self.preferred_element_type or self.result.element

    def compute(self, lhs: Array, rhs: Array, *geometry: Array) -> Any:
        try:
            return self.product(lhs, rhs)
        except ir.NotKnown:
            raise NotImplementedError from None


class XlaDotV2(XlaContraction, name="tf.XlaDotV2"):
    message = "DotDimensionNumbers"

    def as_stablehlo(self, lhs: Value, rhs: Value) -> Op:
        from tensorkiln.dialects import stablehlo

        numbers = parsed(DotDimensions, self.message, self.dimension_numbers)
        return stablehlo.DotGeneral(lhs, rhs, numbers)


class _Geometry(WideContraction):
    window_strides: Value
    padding: Value
    lhs_dilation: Value
    rhs_dilation: Value
    feature_group_count: Value


class XlaConvV2(XlaContraction, _Geometry, name="tf.XlaConvV2"):
    batch_group_count: int = 1
    message = "ConvolutionDimensionNumbers"

    def as_stablehlo(self, lhs: Value, rhs: Value) -> Op:
        from tensorkiln.dialects import stablehlo

        return stablehlo.Convolution(
            lhs,
            rhs,
            parsed(ConvDimensions, self.message, self.dimension_numbers),
            window_strides=self.window_strides.ints,
            lhs_dilation=self.lhs_dilation.ints,
            rhs_dilation=self.rhs_dilation.ints,
            feature_group_count=self.feature_group_count.item,
            batch_group_count=self.batch_group_count,
            padding=self.padding.array,
        )
