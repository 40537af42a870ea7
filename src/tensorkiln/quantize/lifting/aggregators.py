"""`tf.CustomAggregator` marks the values to calibrate, and then holds their ranges."""

from __future__ import annotations

import math

from tensorkiln.dialects import tf
from tensorkiln.dialects.func import CallLike
from tensorkiln.dialects.quant import Stats
from tensorkiln.ir import Module, Value
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.lifting.outline import TRAIT
from tensorkiln.quantize.methods import METHODS, PERCENTILES, method_named
from tensorkiln.quantize.statistics import MAX_BINS, Detail
from tensorkiln.rewrite import register_pass


@register_pass("quant-insert-custom-aggregation-ops")
def insert_aggregators(module: Module, *, calibration_method: str = "min-max") -> None:
    """Watch the computed operands and the result of each call that can be quantized."""
    method = method_named(calibration_method)
    number = 0 if method is None else 1 + list(METHODS.values()).index(method)
    bins = MAX_BINS if method and method.detail is Detail.HISTOGRAM else 0
    percentiles = PERCENTILES if method is METHODS["histogram-percentile"] else (0.0, 0.0)

    def watch(value: Value, name: str) -> None:
        is_watched = any(isinstance(op, tf.CustomAggregator) for op in (value.op, *value.users))
        if is_real(value) and value.constant is None and value.block and not is_watched:
            id = f"{name}_calibration_method_{number}"
            value.pass_through(tf.CustomAggregator(value, id, number, bins, *percentiles))

    for op in reversed(list(module.walk())):  # A value is named after its last reader.
        if isinstance(op, CallLike) and TRAIT in op.attributes:
            for place in range(len(op.inputs)):
                watch(op.inputs[place], f"{op.target}_arg_{place}")
            watch(op.result, op.target)


@register_pass("quant-convert-tf-custom-aggregator-op-to-quant-stats")
def aggregators_to_stats(module: Module) -> None:
    """Replace each aggregator by the range in its `min` and `max`. One without them just goes."""
    for op in module.walk():
        if isinstance(op, tf.CustomAggregator) and not any(x.users for x in op.results[1:]):
            low, high = (op.attributes.get(name, math.nan) for name in ("min", "max"))
            value = Stats.of(op.input, low, high).result if math.isfinite(high - low) else op.input
            op.results[0].replace_uses(value)
            op.erase()
