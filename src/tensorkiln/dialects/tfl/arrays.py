"""Ops that rearrange, join or make elements without arithmetic on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.tfl.base import Activation, TflOp, exceeds_rank
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE
from tensorkiln.ir import Array, MaybeDims, Value


class Movement(TflOp, quant=SAME_SCALE):
    pass


class Reshape(Movement, common.Reshape, name="tfl.reshape", builtin="RESHAPE"):
    kernel = Kernel("1.5", int32="shape")

    def options(self) -> dict[str, Any]:
        """Old files state the shape twice. The operand is the one that rewrites keep right."""
        stated = "new_shape" in self.attributes and self.shape.constant is not None
        return {"new_shape": self.shape.ints} if stated else {}


class ExpandDims(Movement, common.ExpandDims, name="tfl.expand_dims", builtin="EXPAND_DIMS"):
    kernel = Kernel("1.10")


class Squeeze(Movement, common.Squeeze, name="tfl.squeeze", builtin="SQUEEZE"):
    kernel = Kernel("1.6 2.5:string", ranks=(0, 8))


class Transpose(Movement, common.Transpose, name="tfl.transpose", builtin="TRANSPOSE"):
    kernel = Kernel(
        "1.6 1.14:i8 1.15:bool 2.3 2.4:i16 2.12 2.17:i4 2.22:bf16 2.23:f16",
        "* -c128 -string",
        ranks=(0, 8),
        int32="perm",
    )

    def features(self) -> dict[int, bool]:
        return {
            4: exceeds_rank(4, self.input),
            6: exceeds_rank(5, self.input),
            8: exceeds_rank(6, self.input),
        }


class Tile(Movement, common.Tile, name="tfl.tile", builtin="TILE"):
    kernel = Kernel("1.10.1 2.2:string 2.8:i8", "* -c128")


class BroadcastTo(Movement, common.BroadcastTo, name="tfl.broadcast_to", builtin="BROADCAST_TO"):
    kernel = Kernel("2.5 2.5 2.5:i8,i16 2.23:f8", "* -string")

    def features(self) -> dict[int, bool]:
        return {2: True}  # No runtime has version 1.


class Pad(Movement, common.Pad, name="tfl.pad", builtin="PAD"):
    kernel = Kernel(
        "1.5 1.14:i8 2.4:i16 2.6 2.21:bool 2.23:f8",
        "f32 f16 i8 i16 i32 i64 ui8 bool",
        ranks=(0, 5),
        delegated_rank=6,
    )

    def features(self) -> dict[int, bool]:
        return {4: exceeds_rank(4, self.input)}


class MirrorPad(Movement, common.MirrorPad, name="tfl.mirror_pad", builtin="MIRROR_PAD"):
    kernel = Kernel("1.13.1 2.3:i8 2.14:i16", "* -c128 -string")


class Pack(Movement, common.Pack, name="tfl.pack", builtin="PACK"):
    kernel = Kernel("1.11 1.14:i8 2.3:i16 2.13:ui32 2.23:f8", "f32 i8 i16 i32 i64 ui8 ui32")

    def options(self) -> dict[str, Any]:
        return super().options() | {"values_count": len(self.values)}


class Unpack(Movement, common.Unpack, name="tfl.unpack", builtin="UNPACK"):
    kernel = Kernel(
        "1.11 1.14:i8,ui8 2.2:bool 2.3:i16 2.22:f16,bf16 2.23:f8", "f32 f16 i8 i16 i32 ui8 bool"
    )


class Fill(Movement, common.Fill, name="tfl.fill", builtin="FILL"):
    kernel = Kernel("1.13 2.3:bool,string 2.5:i8,i16 2.12:f16 2.23:f8", "* -c128", operand=1)


class SpaceToDepth(
    Movement, common.SpaceToDepth, name="tfl.space_to_depth", builtin="SPACE_TO_DEPTH"
):
    kernel = Kernel("1.5 1.14:i8", "f32 i8 i32 i64 ui8")


class DepthToSpace(
    Movement, common.DepthToSpace, name="tfl.depth_to_space", builtin="DEPTH_TO_SPACE"
):
    kernel = Kernel("2.1 2.5:i8", "f32 i8 i32 i64 ui8 f16?")


class ResizeBilinear(
    Movement, common.ResizeBilinear, name="tfl.resize_bilinear", builtin="RESIZE_BILINEAR"
):
    kernel = Kernel("1.7 1.14:i8 2.2 2.5:i16", "f32 qi8 qui8 qi16 i8? i16? ui8?", int32="size")

    def features(self) -> dict[int, bool]:
        return {3: self.half_pixel_centers}

    def refusal(self) -> str | None:
        if self.align_corners and self.half_pixel_centers:
            return "it cannot both align corners and use half-pixel centers"
        return super().refusal()


class ResizeNearestNeighbor(
    Movement,
    common.ResizeNearestNeighbor,
    name="tfl.resize_nearest_neighbor",
    builtin="RESIZE_NEAREST_NEIGHBOR",
):
    kernel = Kernel(
        "1.13.1 1.14:i8 2.3 2.4:i16", "f32 f16 i8 i16 i32 ui8 ui16 ui32 bool", int32="size"
    )

    def features(self) -> dict[int, bool]:
        return {3: self.half_pixel_centers or self.align_corners}


class PadV2(Movement, common.PadV2, name="tfl.padv2", builtin="PADV2"):
    kernel = Kernel(
        "1.9 1.14:i8 2.4:i16 2.6 2.21:bool 2.23:f8",
        "f32 f16 i8 i16 i32 i64 ui8 bool",
        ranks=(0, 5),
        delegated_rank=6,
    )

    def features(self) -> dict[int, bool]:
        return {4: exceeds_rank(4, self.input)}


class ReverseV2(Movement, common.Reverse, name="tfl.reverse_v2", builtin="REVERSE_V2"):
    kernel = Kernel(
        "1.14 2.2:bool 2.5:i8 2.23:f8",
        "f32 f16 i8 i16 i32 i64 ui8 bool",
        ranks=(1, 8),
        int32="axes",
    )

    def refusal(self) -> str | None:
        if cause := super().refusal():
            return cause
        axes = sorted(positive_axis(axis, self.input.rank) for axis in self.axes.ints)
        return f"its axes {axes} are not adjacent" if (np.diff(axes) != 1).any() else None


class SpaceToBatchNd(
    Movement, common.SpaceToBatch, name="tfl.space_to_batch_nd", builtin="SPACE_TO_BATCH_ND"
):
    kernel = Kernel(
        "1.6 1.14:i8 2.3 2.14:i16", "* -c128 -string", ranks=(3, 4), int32="block_shape paddings"
    )

    def features(self) -> dict[int, bool]:
        return {3: len(self.input.tensor.shape or ()) != 4}


class BatchToSpaceNd(
    Movement, common.BatchToSpace, name="tfl.batch_to_space_nd", builtin="BATCH_TO_SPACE_ND"
):
    kernel = Kernel(
        "1.6 1.14:i8 2.3 2.14:i16", "* -c128 -string", ranks=(3, 4), int32="block_shape crops"
    )

    def features(self) -> dict[int, bool]:
        return {3: len(self.input.tensor.shape or ()) != 4}


class Split(Movement, common.Split, name="tfl.split", builtin="SPLIT"):
    num_splits: int
    kernel = Kernel(
        "1.5 1.14:i8 1.14:i32 2.3:i16 2.23:f8", "f32 i8 i16 i32 i64 ui8 f16?", operand=1
    )

    @property
    def parts(self) -> int:
        return self.num_splits


class SplitV(Movement, common.SplitV, name="tfl.split_v", builtin="SPLIT_V"):
    num_splits: int
    kernel = Kernel("1.13.1 2.3:i8 2.23:f8", "f32 i8 i16 i32 i64 ui8")

    @property
    def parts(self) -> int:
        return self.num_splits


class Concatenation(Movement, name="tfl.concatenation", builtin="CONCATENATION"):
    values: list[Value]
    axis: int
    fused_activation_function: Activation = Activation.NONE
    symbolic = True
    kernel = Kernel(
        "1.5 1.14:i8 2.3:i16 2.14:ui32 2.21:i4 2.23:f16 2.23:f8",
        "f32 f16 i8 i16 i32 i64 ui8 ui32 bool",
    )

    def result_shape(self) -> MaybeDims | None:
        return common.concatenated_shape(self.values, self.axis)

    def compute(self, values: list[Array]) -> Any:
        return np.concatenate(values, self.axis)


class ShapeOf(TflOp, common.ShapeOf, name="tfl.shape", builtin="SHAPE", quant=ANY_SCALE):
    kernel = Kernel("1.10")


class Rank(TflOp, common.Rank, name="tfl.rank", builtin="RANK"):
    kernel = Kernel("1.14")


class ZerosLike(TflOp, common.ZerosLike, name="tfl.zeros_like", builtin="ZEROS_LIKE"):
    kernel = Kernel("1.12", "f32 i32 i64")


class Range(TflOp, common.Range, name="tfl.range", builtin="RANGE"):
    kernel = Kernel("1.13 2.14:i64", "f32 i32 i64")


class OneHot(TflOp, common.OneHot, name="tfl.one_hot", builtin="ONE_HOT"):
    kernel = Kernel("1.11", "f32 i8 i32 i64 ui8 bool", operand=2)
