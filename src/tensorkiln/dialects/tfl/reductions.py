"""Ops that combine elements along axes."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.traits import ANY_SCALE, SAME_SCALE


class Sum(TflOp, common.Sum, name="tfl.sum", builtin="SUM", quant=ANY_SCALE):
    pass


class Mean(TflOp, common.Mean, name="tfl.mean", builtin="MEAN", quant=ANY_SCALE):
    pass


class ReduceProd(
    TflOp, common.Prod, name="tfl.reduce_prod", builtin="REDUCE_PROD", quant=ANY_SCALE
):
    pass


class ReduceMax(TflOp, common.Max, name="tfl.reduce_max", builtin="REDUCE_MAX", quant=SAME_SCALE):
    pass


class ReduceMin(TflOp, common.Min, name="tfl.reduce_min", builtin="REDUCE_MIN", quant=SAME_SCALE):
    pass


class ReduceAll(TflOp, common.ReduceAll, name="tfl.reduce_all", builtin="REDUCE_ALL"):
    pass


class ReduceAny(TflOp, common.ReduceAny, name="tfl.reduce_any", builtin="REDUCE_ANY"):
    pass


class Cumsum(TflOp, common.Cumsum, name="tfl.cumsum", builtin="CUMSUM"):
    pass


class ArgMax(TflOp, common.ArgReduction, name="tfl.arg_max", builtin="ARG_MAX", quant=ANY_SCALE):
    function = np.argmax


class ArgMin(TflOp, common.ArgReduction, name="tfl.arg_min", builtin="ARG_MIN", quant=ANY_SCALE):
    function = np.argmin


class TopKV2(TflOp, common.TopK, name="tfl.topk_v2", builtin="TOPK_V2", quant=SAME_SCALE):
    pass
