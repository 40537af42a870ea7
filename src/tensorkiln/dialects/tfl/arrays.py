"""Ops that move, pick or make elements without arithmetic on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import Activation, TflOp
from tensorkiln.dialects.tfl.traits import SAME_SCALE
from tensorkiln.ir import Array, Element, Shape, Value


class Movement(TflOp, quant=SAME_SCALE):
    pass


class Reshape(Movement, common.Reshape, name="tfl.reshape", builtin="RESHAPE"):
    pass


class ExpandDims(Movement, common.ExpandDims, name="tfl.expand_dims", builtin="EXPAND_DIMS"):
    pass


class Squeeze(Movement, common.Squeeze, name="tfl.squeeze", builtin="SQUEEZE"):
    pass


class Transpose(Movement, common.Transpose, name="tfl.transpose", builtin="TRANSPOSE"):
    pass


class Tile(Movement, common.Tile, name="tfl.tile", builtin="TILE"):
    pass


class BroadcastTo(Movement, common.BroadcastTo, name="tfl.broadcast_to", builtin="BROADCAST_TO"):
    pass


class Pad(Movement, common.Pad, name="tfl.pad", builtin="PAD"):
    pass


class MirrorPad(Movement, common.MirrorPad, name="tfl.mirror_pad", builtin="MIRROR_PAD"):
    pass


class Pack(Movement, common.Pack, name="tfl.pack", builtin="PACK"):
    pass


class Unpack(Movement, common.Unpack, name="tfl.unpack", builtin="UNPACK"):
    pass


class Slice(Movement, common.Slice, name="tfl.slice", builtin="SLICE"):
    pass


class StridedSlice(
    Movement, common.StridedSlice, name="tfl.strided_slice", builtin="STRIDED_SLICE"
):
    pass


class GatherNd(Movement, common.GatherNd, name="tfl.gather_nd", builtin="GATHER_ND"):
    pass


class Fill(Movement, common.Fill, name="tfl.fill", builtin="FILL"):
    pass


class SpaceToDepth(
    Movement, common.SpaceToDepth, name="tfl.space_to_depth", builtin="SPACE_TO_DEPTH"
):
    pass


class DepthToSpace(
    Movement, common.DepthToSpace, name="tfl.depth_to_space", builtin="DEPTH_TO_SPACE"
):
    pass


class ResizeBilinear(
    Movement, common.ResizeBilinear, name="tfl.resize_bilinear", builtin="RESIZE_BILINEAR"
):
    pass


class ResizeNearestNeighbor(
    Movement,
    common.ResizeNearestNeighbor,
    name="tfl.resize_nearest_neighbor",
    builtin="RESIZE_NEAREST_NEIGHBOR",
):
    pass


class PadV2(Movement, common.PadV2, name="tfl.padv2", builtin="PADV2"):
    pass


class ReverseV2(Movement, common.Reverse, name="tfl.reverse_v2", builtin="REVERSE_V2"):
    pass


class SpaceToBatchNd(
    Movement, common.SpaceToBatch, name="tfl.space_to_batch_nd", builtin="SPACE_TO_BATCH_ND"
):
    pass


class BatchToSpaceNd(
    Movement, common.BatchToSpace, name="tfl.batch_to_space_nd", builtin="BATCH_TO_SPACE_ND"
):
    pass


class Split(Movement, common.Split, name="tfl.split", builtin="SPLIT"):
    num_splits: int

    @property
    def parts(self) -> int:
        return self.num_splits


class SplitV(Movement, common.SplitV, name="tfl.split_v", builtin="SPLIT_V"):
    num_splits: int

    @property
    def parts(self) -> int:
        return self.num_splits


class Concatenation(Movement, name="tfl.concatenation", builtin="CONCATENATION"):
    values: list[Value]
    axis: int
    fused_activation_function: Activation = Activation.NONE
    symbolic = True

    def result_shape(self) -> Shape | None:
        return common.concatenated_shape(self.values, self.axis)

    def compute(self, values: list[Array]) -> Any:
        return np.concatenate(values, self.axis)


class Gather(Movement, name="tfl.gather", builtin="GATHER"):
    params: Value
    indices: Value
    axis: int = 0
    batch_dims: int = 0
    symbolic = True

    def result_shape(self) -> Shape:
        return common.gathered_shape(
            self.params.shape, self.indices.shape, self.axis, self.batch_dims
        )

    def compute(self, params: Array, indices: Array) -> Any:
        return common.gather(params, indices, self.axis, self.batch_dims)


class EmbeddingLookup(Movement, name="tfl.embedding_lookup", builtin="EMBEDDING_LOOKUP"):
    """Rows of `table`, by a vector of `ids`."""

    ids: Value
    table: Value

    def result_shape(self) -> Shape:
        return self.ids.shape + self.table.shape[1:]

    def result_element(self) -> Element:
        return self.table.element

    def compute(self, ids: Array, table: Array) -> Any:
        return common.gather(table, ids, 0, 0)


class DynamicUpdateSlice(Movement, name="tfl.dynamic_update_slice", builtin="DYNAMIC_UPDATE_SLICE"):
    """`operand` with `update` written at `start`, which is clamped so that it fits."""

    operand: Value
    update: Value
    start: Value

    def compute(self, operand: Array, update: Array, start: Array) -> Any:
        start = np.clip(start, 0, np.subtract(operand.shape, update.shape))
        result = operand.copy()
        result[tuple(map(slice, start, start + update.shape))] = update
        return result


class ShapeOf(TflOp, common.ShapeOf, name="tfl.shape", builtin="SHAPE"):
    pass


class Rank(TflOp, common.Rank, name="tfl.rank", builtin="RANK"):
    pass


class ZerosLike(TflOp, common.ZerosLike, name="tfl.zeros_like", builtin="ZEROS_LIKE"):
    pass


class Range(TflOp, common.Range, name="tfl.range", builtin="RANGE"):
    pass


class OneHot(TflOp, common.OneHot, name="tfl.one_hot", builtin="ONE_HOT"):
    pass


class Where(TflOp, common.Where, name="tfl.where", builtin="WHERE"):
    pass
