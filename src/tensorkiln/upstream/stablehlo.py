"""Quantizes lifted StableHLO functions from `quantfork.stats` and their calls' attributes."""

from __future__ import annotations

from functools import partial

from tensorkiln.backends.stablehlo.quantize.backend import HloBackend
from tensorkiln.backends.stablehlo.quantize.composites import (
    call_twins,
    merge_each,
)
from tensorkiln.dialects.func import Call
from tensorkiln.ir import Module, Op, Symbol
from tensorkiln.quantize.lifting.outline import TRAIT
from tensorkiln.quantize.recipe import PRECISIONS, Precision
from tensorkiln.rewrite import register_pass

METHOD = "_quantization_method"  # On a call: "weight_only_ptq { }" or "no_quantization { }".


@register_pass("stablehlo-quantize-composite-functions")
def quantize_composites(
    module: Module,
    *,
    enable_per_channel_quantized_weight: bool = True,
    enable_weight_only: bool = False,
    merge_fusion_with_dequantize: bool = False,
) -> None:
    """Put the composite functions on quantized types, by the ranges in `quantfork.stats`."""
    _call_entries(module)
    backend = HloBackend(module)
    backend.insert_casts(partial(_wanted, enable_weight_only, enable_per_channel_quantized_weight))
    call_twins(backend)
    if merge_fusion_with_dequantize:
        merge_with_dequantize(module)


def _call_entries(module: Module) -> None:
    """Turns each `tf.XlaCallModule` without a module into a call of the lifted function."""
    for op in module.walk():
        if op.name == "tf.XlaCallModule" and (callee := op.attributes.get("_entry_function")):
            kept = {name: op.attributes[name] for name in (TRAIT, METHOD) if name in op.attributes}
            types = [result.type for result in op.results]
            op.replace_with(Call.build(op.inputs, {"callee": Symbol(callee), **kept}, types))


def _wanted(is_weight_only: bool, per_channel: bool, call: Op) -> Precision:
    method = str(call.attributes.get(METHOD, ""))
    if method.startswith("no_quantization"):
        return PRECISIONS["float32"]
    name = "weight-only" if is_weight_only or method.startswith("weight_only") else "int8"
    return PRECISIONS[name]._replace(per_channel=per_channel)


@register_pass("stablehlo-merge-fusion-with-dequantize")
def merge_with_dequantize(module: Module) -> None:
    """Let a quantized function return floats, where its result is only ever dequantized."""
    merge_each([op for op in module.walk() if isinstance(op, Call)], module)
