"""Ops that pick or replace elements by position."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.arrays import Movement
from tensorkiln.dialects.tfl.base import (
    TflOp,
    as_held,
    exceeds_rank,
    is_per_channel,
    quantized_element,
)
from tensorkiln.dialects.tfl.kernel import NUMBERS, Kernel
from tensorkiln.ir import (
    BOOL,
    I16,
    I64,
    STRING,
    Array,
    Element,
    Machine,
    MaybeDims,
    Value,
)


class Slice(Movement, common.Slice, name="tfl.slice"):
    kernel = Kernel(["1.14", "1.14", "1.14", "2.4", "2.5", "2.14", "2.21", "2.23"], never={"c128"})
    versions = {"i8": 2, "string": 3, "i16": 4, "ui32": 6, "i4": 7, "f16": 8}

    def features(self) -> dict[int, bool]:
        return {5: exceeds_rank(4, self.input)}


class StridedSlice(Movement, common.StridedSlice, name="tfl.strided_slice"):
    offset: bool = False  # Whether `end` counts from `begin`.
    kernel = Kernel(
        ["1.6", "1.14", "2.1", "2.2", "2.5", "2.6", "2.14", "2.14"],
        never={"c128"},
        int32=["begin", "end", "strides"],
    )
    versions = {"i8": 2, "bool": 3, "string": 5, "ui32": 7}

    def features(self) -> dict[int, bool]:
        return {
            4: exceeds_rank(4, self.input),
            6: bool(self.ellipsis_mask or self.new_axis_mask),
            8: self.offset,
        }

    def subscripts(
        self, begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any], rank: int
    ) -> list[Any]:
        if self.offset:
            end = [start + length for start, length in zip(begin, end)]
        return super().subscripts(begin, end, strides, rank)


class Lookup(Movement):
    """It picks stored elements, so a large table is never dequantized whole."""

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        element = quantized_element(self.result)
        if element and element in map(quantized_element, self.inputs):
            return [np.asarray(self.compute(*operands))]
        return super().execute(machine, operands)


class GatherNd(Lookup, common.GatherNd, name="tfl.gather_nd"):
    kernel = Kernel(
        ["1.14", "2.3", "2.5", "2.13", "2.16", "2.23"], types={"f16", "bool", "string", *NUMBERS}
    )
    versions = {"string": 2, "i16": 3, "bool": 5, "f8": 6}

    def features(self) -> dict[int, bool]:
        return {4: self.indices.element is I16}


class Gather(Lookup, name="tfl.gather"):
    params: Value
    indices: Value
    axis: int = 0
    batch_dims: int = 0
    symbolic = True
    kernel = Kernel(
        ["1.6", "1.14", "1.15", "2.4", "2.5", "2.13", "2.15", "2.23"],
        types={"f16", "bool", "string", *NUMBERS},
    )
    versions = {"i8": 2, "bool": 3, "i16": 4, "i4": 7, "f8": 8}

    def result_shape(self) -> MaybeDims:
        return common.gathered_shape(
            self.params.dims, self.indices.dims, self.axis, self.batch_dims
        )

    def compute(self, params: Array, indices: Array) -> Any:
        return common.gather(params, indices, self.axis, self.batch_dims)

    def features(self) -> dict[int, bool]:
        return {5: self.batch_dims != 0, 6: self.indices.element is I16}

    def refusal(self) -> str | None:
        if self.params.element is STRING and self.params.rank > 1:
            return "it gathers strings only from a vector"
        return super().refusal()


class EmbeddingLookup(Lookup, name="tfl.embedding_lookup"):
    """Rows of `table`, by a vector of `ids`."""

    ids: Value
    table: Value
    kernel = Kernel(
        ["1.13", "1.14", "1.14", "2.18", "2.21"],
        never={"string"},
        operand=1,
        ranks=(2, None),
        int32=["ids"],
    )
    versions = {"i4": 4, "i2": 5}

    def result_shape(self) -> MaybeDims:
        return self.ids.dims + self.table.dims[1:]

    def result_element(self) -> Element:
        return self.table.element

    def compute(self, ids: Array, table: Array) -> Any:
        return common.gather(table, ids, 0, 0)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        """Dequantizes only the picked rows of a quantized table."""
        element = quantized_element(self.table)
        if element is None or not self.result.element.is_float:
            return super().execute(machine, operands)
        ids, table = operands
        rows = self.compute(ids, table)
        return [as_held(self.result, element.rows(ids).dequantize(rows))]

    def features(self) -> dict[int, bool]:
        return {4: is_per_channel(self.table)}


class DynamicUpdateSlice(Movement, common.DynamicUpdateSlice, name="tfl.dynamic_update_slice"):
    kernel = Kernel(["2.9", "2.17", "2.19", "2.20", "2.21", "2.22"], never={"string"}, ranks=(0, 8))
    versions = {"f16": 3, "i16": 4, "i4": 5, "bf16": 6}

    def features(self) -> dict[int, bool]:
        return {2: self.start.element is I64}


class Where(TflOp, common.Where, name="tfl.where"):
    kernel = Kernel(
        ["1.14", "2.8"], types={"f32", "i8", "i32", "i64", "ui8", "ui32", "bool"}, ranks=(1, None)
    )

    def features(self) -> dict[int, bool]:
        return {2: self.condition.element is not BOOL}
