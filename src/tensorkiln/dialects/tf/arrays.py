"""Ops that move, pick or make elements without arithmetic on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.ir import I32, Array, Element, MaybeDims, Op, ShapeReader, Type, Value


# fmt: off
class Const(ir.Const, name="tf.Const"): ...
class Reshape(common.Reshape, name="tf.Reshape"): ...
class ExpandDims(common.ExpandDims, name="tf.ExpandDims"): ...
class Squeeze(common.Squeeze, name="tf.Squeeze"): ...
class Transpose(common.Transpose, name="tf.Transpose"): ...
class Tile(common.Tile, name="tf.Tile"): ...
class BroadcastTo(common.BroadcastTo, name="tf.BroadcastTo"): ...
class Pad(common.Pad, name="tf.Pad"): ...
class PadV2(common.PadV2, name="tf.PadV2"): ...
class MirrorPad(common.MirrorPad, name="tf.MirrorPad"): ...
class Pack(common.Pack, name="tf.Pack"): ...
class Unpack(common.Unpack, name="tf.Unpack"): ...
class Slice(common.Slice, name="tf.Slice"): ...
class StridedSlice(common.StridedSlice, name="tf.StridedSlice"): ...
class GatherNd(common.GatherNd, name="tf.GatherNd"): ...
class Fill(common.Fill, name="tf.Fill"): ...
class Rank(common.Rank, name="tf.Rank"): ...
class Range(common.Range, name="tf.Range"): ...
class OneHot(common.OneHot, name="tf.OneHot"): ...
class Where(common.Where, name="tf.Where"): ...
class ReverseV2(common.Reverse, name="tf.ReverseV2"): ...
class SpaceToBatchND(common.SpaceToBatch, name="tf.SpaceToBatchND"): ...
class BatchToSpaceND(common.BatchToSpace, name="tf.BatchToSpaceND"): ...
class Shape(common.ShapeOf, name="tf.Shape"): ...
class BroadcastArgs(common.BroadcastArgs, name="tf.BroadcastArgs"): ...
# fmt: on


class ZerosLike(common.ZerosLike, name="tf.ZerosLike"):
    def compute(self, input: Any) -> Any:
        if isinstance(self.input.element, ir.Handle):  # A tensor list, in a loop's gradient.
            return input.zeros()
        return super().compute(input)


class Size(ShapeReader, name="tf.Size"):
    input: Value
    out_type: Element = I32

    def infer(self) -> Type:
        return ir.Tensor((), self.out_type)

    def from_shape(self, shape: Array) -> Any:
        return np.prod(shape)


class Split(common.Split, name="tf.Split"):
    num_split: int

    @property
    def parts(self) -> int:
        return self.num_split


class SplitV(common.SplitV, name="tf.SplitV"):
    num_split: int

    @property
    def parts(self) -> int:
        return self.num_split


class ConcatV2(Op, name="tf.ConcatV2"):
    values: list[Value]
    axis: Value
    symbolic = True

    def result_shape(self) -> MaybeDims | None:
        return common.concatenated_shape(self.values, self.axis.item)

    def compute(self, values: list[Array], axis: Array) -> Any:
        return np.concatenate(values, axis.item())


class GatherV2(Op, name="tf.GatherV2"):
    params: Value
    indices: Value
    axis: Value
    batch_dims: int = 0
    symbolic = True

    def result_shape(self) -> MaybeDims:
        return common.gathered_shape(
            self.params.dims, self.indices.dims, self.axis.item, self.batch_dims
        )

    def compute(self, params: Array, indices: Array, axis: Array) -> Any:
        return common.gather(params, indices, axis.item(), self.batch_dims)


class ShapeN(Op, name="tf.ShapeN"):
    values: list[Value]
    out_type: Element = I32

    def infer(self) -> list[Type]:
        return [Shape(value, self.out_type).result.type for value in self.values]

    def compute(self, values: list[Array]) -> Any:
        return [np.array(value.shape, np.int64) for value in values]


class Bitcast(common.Bitcast, name="tf.Bitcast"):
    type: Element | None = None  # MLIR text leaves it to the result's type.

    def result_element(self) -> Element:
        return self.type or self.result.element
