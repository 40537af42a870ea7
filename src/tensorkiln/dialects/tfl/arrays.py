"""Ops that rearrange, concatenate or make elements without arithmetic on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.tfl.base import Activation, TflOp, exceeds_rank
from tensorkiln.dialects.tfl.kernel import NUMBERS, REALS, SMALL_INTS, Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE
from tensorkiln.ir import Array, MaybeDims, Value


class Movement(TflOp, quant=SAME_SCALE):
    pass


class Reshape(Movement, common.Reshape, name="tfl.reshape"):
    kernel = Kernel(["1.5"], int32=["shape"])

    def options(self) -> dict[str, Any]:
        """Takes `new_shape`, which old files repeat, from the operand, which rewrites maintain."""
        stated = "new_shape" in self.attributes and self.shape.constant is not None
        return {"new_shape": self.shape.ints} if stated else {}


class ExpandDims(Movement, common.ExpandDims, name="tfl.expand_dims"):
    kernel = Kernel(["1.10"])


class Squeeze(Movement, common.Squeeze, name="tfl.squeeze"):
    kernel = Kernel(["1.6", "2.5"], ranks=(0, 8))
    versions = {"string": 2}


class Transpose(Movement, common.Transpose, name="tfl.transpose"):
    kernel = Kernel(
        ["1.6", "1.14", "1.15", "2.3", "2.4", "2.12", "2.17", "2.22", "2.23"],
        never={"c128", "string"},
        ranks=(0, 8),
        int32=["perm"],
    )
    versions = {"i8": 2, "bool": 3, "i16": 5, "i4": 7, "bf16": 8, "f16": 9}

    def features(self) -> dict[int, bool]:
        return {
            4: exceeds_rank(4, self.input),
            6: exceeds_rank(5, self.input),
            8: exceeds_rank(6, self.input),
        }


class Tile(Movement, common.Tile, name="tfl.tile"):
    kernel = Kernel(["1.10.1", "2.2", "2.8"], never={"c128"})
    versions = {"string": 2, "i8": 3}


class BroadcastTo(Movement, common.BroadcastTo, name="tfl.broadcast_to"):
    kernel = Kernel(["2.5", "2.5", "2.5", "2.23"], never={"string"})
    versions = {"i8": 3, "i16": 3, "f8": 4}

    def features(self) -> dict[int, bool]:
        return {2: True}  # No runtime has version 1.


class Pad(Movement, common.Pad, name="tfl.pad"):
    kernel = Kernel(
        ["1.5", "1.14", "2.4", "2.6", "2.21", "2.23"],
        types={"f16", "bool", *NUMBERS},
        ranks=(0, 5),
        delegated_rank=6,
    )
    versions = {"i8": 2, "i16": 3, "bool": 5, "f8": 6}

    def features(self) -> dict[int, bool]:
        return {4: exceeds_rank(4, self.input)}


class MirrorPad(Movement, common.MirrorPad, name="tfl.mirror_pad"):
    kernel = Kernel(["1.13.1", "2.3", "2.14"], never={"c128", "string"})
    versions = {"i8": 2, "i16": 3}


class Pack(Movement, common.Pack, name="tfl.pack"):
    kernel = Kernel(["1.11", "1.14", "2.3", "2.13", "2.23"], types={"ui32", *NUMBERS})
    versions = {"i8": 2, "i16": 3, "ui32": 4, "f8": 5}

    def options(self) -> dict[str, Any]:
        return super().options() | {"values_count": len(self.values)}


class Unpack(Movement, common.Unpack, name="tfl.unpack"):
    kernel = Kernel(
        ["1.11", "1.14", "2.2", "2.3", "2.22", "2.23"],
        types={"f32", "f16", "i32", "bool", *SMALL_INTS},
    )
    versions = {"i8": 2, "ui8": 2, "bool": 3, "i16": 4, "f16": 5, "bf16": 5, "f8": 6}


class Fill(Movement, common.Fill, name="tfl.fill"):
    kernel = Kernel(["1.13", "2.3", "2.5", "2.12", "2.23"], never={"c128"}, operand=1)
    versions = {"bool": 2, "string": 2, "i8": 3, "i16": 3, "f16": 4, "f8": 5}


class SpaceToDepth(Movement, common.SpaceToDepth, name="tfl.space_to_depth"):
    kernel = Kernel(["1.5", "1.14"], types={"f32", "i8", "i32", "i64", "ui8"})
    versions = {"i8": 2}


class DepthToSpace(Movement, common.DepthToSpace, name="tfl.depth_to_space"):
    kernel = Kernel(["2.1", "2.5"], types={"f32", "i8", "i32", "i64", "ui8"}, inexact={"f16"})
    versions = {"i8": 2}


class ResizeBilinear(Movement, common.ResizeBilinear, name="tfl.resize_bilinear"):
    kernel = Kernel(["1.7", "1.14", "2.2", "2.5"], types=REALS, inexact=SMALL_INTS, int32=["size"])
    versions = {"i8": 2, "i16": 4}

    def features(self) -> dict[int, bool]:
        return {3: self.half_pixel_centers}

    def refusal(self) -> str | None:
        if self.align_corners and self.half_pixel_centers:
            return "it cannot both align corners and use half-pixel centers"
        return super().refusal()


class ResizeNearestNeighbor(
    Movement, common.ResizeNearestNeighbor, name="tfl.resize_nearest_neighbor"
):
    kernel = Kernel(
        ["1.13.1", "1.14", "2.3", "2.4"],
        types={"f32", "f16", "i32", "ui16", "ui32", "bool", *SMALL_INTS},
        int32=["size"],
    )
    versions = {"i8": 2, "i16": 4}

    def features(self) -> dict[int, bool]:
        return {3: self.half_pixel_centers or self.align_corners}


class PadV2(Movement, common.PadV2, name="tfl.padv2"):
    kernel = Pad.kernel._replace(releases=["1.9", "1.14", "2.4", "2.6", "2.21", "2.23"])
    versions = Pad.versions

    def features(self) -> dict[int, bool]:
        return {4: exceeds_rank(4, self.input)}


class ReverseV2(Movement, common.Reverse, name="tfl.reverse_v2"):
    kernel = Kernel(
        ["1.14", "2.2", "2.5", "2.23"],
        types={"f16", "bool", *NUMBERS},
        ranks=(1, 8),
        int32=["axes"],
    )
    versions = {"bool": 2, "i8": 3, "f8": 4}

    def refusal(self) -> str | None:
        if cause := super().refusal():
            return cause
        axes = sorted(positive_axis(axis, self.input.rank) for axis in self.axes.ints)
        return f"its axes {axes} are not adjacent" if (np.diff(axes) != 1).any() else None


class SpaceToBatchNd(Movement, common.SpaceToBatch, name="tfl.space_to_batch_nd"):
    kernel = Kernel(
        ["1.6", "1.14", "2.3", "2.14"],
        never={"c128", "string"},
        ranks=(3, 4),
        int32=["block_shape", "paddings"],
    )
    versions = {"i8": 2, "i16": 4}

    def features(self) -> dict[int, bool]:
        return {3: len(self.input.tensor.shape or ()) != 4}


class BatchToSpaceNd(Movement, common.BatchToSpace, name="tfl.batch_to_space_nd"):
    kernel = SpaceToBatchNd.kernel._replace(int32=["block_shape", "crops"])
    versions = {"i8": 2, "i16": 4}

    def features(self) -> dict[int, bool]:
        return {3: len(self.input.tensor.shape or ()) != 4}


class Split(Movement, common.Split, name="tfl.split"):
    num_splits: int
    kernel = Kernel(
        ["1.5", "1.14", "1.14", "2.3", "2.23"], types=NUMBERS, inexact={"f16"}, operand=1
    )
    versions = {"i8": 2, "i32": 3, "i16": 4, "f8": 5}

    @property
    def parts(self) -> int:
        return self.num_splits


class SplitV(Movement, common.SplitV, name="tfl.split_v"):
    num_splits: int
    kernel = Kernel(["1.13.1", "2.3", "2.23"], types=NUMBERS)
    versions = {"i8": 2, "f8": 3}

    @property
    def parts(self) -> int:
        return self.num_splits


class Concatenation(Movement, name="tfl.concatenation"):
    values: list[Value]
    axis: int
    fused_activation_function: Activation = Activation.NONE
    symbolic = True
    kernel = Kernel(
        ["1.5", "1.14", "2.3", "2.14", "2.21", "2.23", "2.23"],
        types={"f16", "ui32", "bool", *NUMBERS},
    )
    versions = {"i8": 2, "i16": 3, "ui32": 4, "i4": 5, "f16": 6, "f8": 7}

    def result_shape(self) -> MaybeDims | None:
        return common.concatenated_shape(self.values, self.axis)

    def compute(self, values: list[Array]) -> Any:
        return np.concatenate(values, self.axis)


class ShapeOf(TflOp, common.ShapeOf, name="tfl.shape", quant=ANY_SCALE):
    kernel = Kernel(["1.10"])


class Rank(TflOp, common.Rank, name="tfl.rank"):
    kernel = Kernel(["1.14"])


class ZerosLike(TflOp, common.ZerosLike, name="tfl.zeros_like"):
    kernel = Kernel(["1.12"], types={"f32", "i32", "i64"})


class Range(TflOp, common.Range, name="tfl.range"):
    kernel = Kernel(["1.13", "2.14"], types={"f32", "i32", "i64"})
    versions = {"i64": 2}


class OneHot(TflOp, common.OneHot, name="tfl.one_hot"):
    kernel = Kernel(["1.11"], types={"f32", "i8", "i32", "i64", "ui8", "bool"}, operand=2)
