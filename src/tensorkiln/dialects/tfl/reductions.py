"""Ops that combine elements along axes."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import NUMBERS, REALS, SMALL_INTS, Kernel
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE
from tensorkiln.ir import I16


class Sum(TflOp, common.Sum, name="tfl.sum", quant=ANY_SCALE):
    kernel = Kernel(
        ["1.10", "1.15"], types={"i32", "i64", *REALS}, inexact={"f16", *SMALL_INTS}, int32=["axes"]
    )
    versions = {"i8": 2}


class Mean(TflOp, common.Mean, name="tfl.mean", quant=ANY_SCALE):
    kernel = Kernel(
        ["1.6", "1.14", "2.4"],
        types={"i32", "i64", *REALS},
        inexact={"f16", *SMALL_INTS},
        int32=["axes"],
    )
    versions = {"i8": 2, "i16": 3}


class ReduceProd(TflOp, common.Prod, name="tfl.reduce_prod", quant=ANY_SCALE):
    kernel = Kernel(["1.11", "2.6"], types=NUMBERS, never={"qui8"}, int32=["axes"])
    versions = {"i8": 2, "i16": 2}


class ReduceMax(TflOp, common.Max, name="tfl.reduce_max", quant=SAME_SCALE):
    kernel = Kernel(["1.11", "1.14", "2.5"], types=NUMBERS, inexact={"f16"}, int32=["axes"])
    versions = {"i8": 2, "i16": 3}


class ReduceMin(TflOp, common.Min, name="tfl.reduce_min", quant=SAME_SCALE):
    kernel = Kernel(["1.11", "1.14", "2.5"], types=NUMBERS, inexact={"f16"}, int32=["axes"])
    versions = {"i8": 2, "i16": 3}


class ReduceAll(TflOp, common.ReduceAll, name="tfl.reduce_all"):
    kernel = Kernel(["2.6"], types={"bool"}, int32=["axes"])


class ReduceAny(TflOp, common.ReduceAny, name="tfl.reduce_any"):
    kernel = Kernel(["1.11"], types={"bool"}, int32=["axes"])


class Cumsum(TflOp, common.Cumsum, name="tfl.cumsum"):
    kernel = Kernel(["2.4"], types={"f32", "i32", "i64"}, ranks=(1, None), int32=["axis"])


class ArgMax(TflOp, common.ArgReduction, name="tfl.arg_max", quant=ANY_SCALE):
    function = np.argmax
    kernel = Kernel(["1.9", "1.14", "2.9"], types={"f32", "i8", "i32", "ui8", "bool"})
    versions = {"i8": 2, "bool": 3}


class ArgMin(TflOp, common.ArgReduction, name="tfl.arg_min", quant=ANY_SCALE):
    function = np.argmin
    kernel = Kernel(["1.9", "1.14", "2.9"], types={"f32", "i8", "i32", "ui8", "bool"})
    versions = {"i8": 2, "bool": 3}


class TopKV2(TflOp, common.TopK, name="tfl.topk_v2", quant=SAME_SCALE):
    kernel = Kernel(["1.7", "1.14", "2.13"], types=NUMBERS)
    versions = {"i8": 2, "i16": 3}

    def features(self) -> dict[int, bool]:
        return {3: I16 in (self.k.element, self.results[1].element)}
