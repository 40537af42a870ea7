"""Ops that combine elements along axes."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE
from tensorkiln.ir import I16


class Sum(TflOp, common.Sum, name="tfl.sum", builtin="SUM", quant=ANY_SCALE):
    kernel = Kernel("1.10 1.15:i8", "f32 i32 i64 qi8 qui8 qi16 i8? i16? ui8? f16?", int32="axes")


class Mean(TflOp, common.Mean, name="tfl.mean", builtin="MEAN", quant=ANY_SCALE):
    kernel = Kernel(
        "1.6 1.14:i8 2.4:i16", "f32 i32 i64 qi8 qui8 qi16 i8? i16? ui8? f16?", int32="axes"
    )


class ReduceProd(
    TflOp, common.Prod, name="tfl.reduce_prod", builtin="REDUCE_PROD", quant=ANY_SCALE
):
    kernel = Kernel("1.11 2.6:i8,i16", "f32 i8 i16 i32 i64 ui8 -qui8", int32="axes")


class ReduceMax(TflOp, common.Max, name="tfl.reduce_max", builtin="REDUCE_MAX", quant=SAME_SCALE):
    kernel = Kernel("1.11 1.14:i8 2.5:i16", "f32 i8 i16 i32 i64 ui8 f16?", int32="axes")


class ReduceMin(TflOp, common.Min, name="tfl.reduce_min", builtin="REDUCE_MIN", quant=SAME_SCALE):
    kernel = Kernel("1.11 1.14:i8 2.5:i16", "f32 i8 i16 i32 i64 ui8 f16?", int32="axes")


class ReduceAll(TflOp, common.ReduceAll, name="tfl.reduce_all", builtin="REDUCE_ALL"):
    kernel = Kernel("2.6", "bool", int32="axes")


class ReduceAny(TflOp, common.ReduceAny, name="tfl.reduce_any", builtin="REDUCE_ANY"):
    kernel = Kernel("1.11", "bool", int32="axes")


class Cumsum(TflOp, common.Cumsum, name="tfl.cumsum", builtin="CUMSUM"):
    kernel = Kernel("2.4", "f32 i32 i64", ranks=(1, None), int32="axis")


class ArgMax(TflOp, common.ArgReduction, name="tfl.arg_max", builtin="ARG_MAX", quant=ANY_SCALE):
    function = np.argmax
    kernel = Kernel("1.9 1.14:i8 2.9:bool", "f32 i8 i32 ui8 bool")


class ArgMin(TflOp, common.ArgReduction, name="tfl.arg_min", builtin="ARG_MIN", quant=ANY_SCALE):
    function = np.argmin
    kernel = Kernel("1.9 1.14:i8 2.9:bool", "f32 i8 i32 ui8 bool")


class TopKV2(TflOp, common.TopK, name="tfl.topk_v2", builtin="TOPK_V2", quant=SAME_SCALE):
    kernel = Kernel("1.7 1.14:i8 2.13:i16", "f32 i8 i16 i32 i64 ui8")

    def features(self) -> dict[int, bool]:
        return {3: I16 in (self.k.element, self.results[1].element)}
