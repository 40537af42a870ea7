"""Quantizes tfl ops from `quantfork.stats`, where `convert` goes by a recipe and its samples."""

from __future__ import annotations

from tensorkiln.backends.tflite.quantize.passes import (
    FOR_TRAINED_LAYERS,
    LITERT,
    shrink_weights,
)
from tensorkiln.backends.tflite.quantize.weights import MIN_ELEMENTS
from tensorkiln.dialects.func import functions
from tensorkiln.errors import UsageError
from tensorkiln.ir import Module
from tensorkiln.quantize.calibration import activations, annotate, take_ranges
from tensorkiln.quantize.prepare import (
    IntegerIO,
    insert_casts,
)
from tensorkiln.quantize.recipe import PRECISIONS
from tensorkiln.rewrite import apply_rules, register_pass


@register_pass("tfl-default-quant")
def assume_ranges(module: Module, *, default_min: float = -1.0, default_max: float = 1.0) -> None:
    """Give this range to each activation that has no statistics. It serves to time a model."""
    for function in functions(module):
        known = take_ranges(function)
        annotate(dict.fromkeys(activations(function), (default_min, default_max)) | known)


@register_pass("tfl-prepare-quantize")
def prepare_quantize(
    module: Module,
    *,
    activation_number_of_bits: int = 8,
    disable_per_channel: bool = False,
    quantize_signed: bool = True,
    post_training_quantize: bool = True,
) -> None:
    """Turn statistics and trained ranges into quantize/dequantize pairs that the kernels accept.

    Without `post-training-quantize`, statistics are dropped and only trained ranges count.
    """
    if activation_number_of_bits not in (8, 16) or not quantize_signed:
        raise UsageError("--tfl-prepare-quantize writes signed activations of 8 or 16 bits")
    precision = PRECISIONS["int8" if activation_number_of_bits == 8 else "int16x8"]
    precision = precision._replace(per_channel=not disable_per_channel)
    apply_rules(module, FOR_TRAINED_LAYERS, folding=False)
    for function in functions(module):
        if not post_training_quantize:
            take_ranges(function)
        insert_casts(function, LITERT, lambda op: precision, IntegerIO(inputs=True, outputs=True))


@register_pass("tfl-prepare-quantize-dynamic-range")
def prepare_dynamic_range(module: Module, *, min_elements_for_weights: int = MIN_ELEMENTS) -> None:
    """Store large weights as int8, for kernels that quantize their float inputs as they run."""
    shrink_weights(module, LITERT, lambda op: PRECISIONS["dynamic"], min_elements_for_weights)
