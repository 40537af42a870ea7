"""Quantizes lifted TensorFlow functions from `quantfork.stats`, all at one precision."""

from __future__ import annotations

from tensorkiln.backends.saved_model.quantize.backend import OpSet, TfBackend
from tensorkiln.backends.saved_model.quantize.composites import (
    call_twins,
)
from tensorkiln.errors import UsageError
from tensorkiln.ir import (
    Module,
)
from tensorkiln.quantize.recipe import PRECISIONS
from tensorkiln.rewrite import register_pass

_METHODS = {"ptq": "int8", "qat": "int8", "weight_only": "weight-only"}


@register_pass("quant-quantize-composite-functions")
def quantize_composites(
    module: Module,
    *,
    quantization_method: str = "ptq",
    target_opset: str = "TF",
    enable_per_channel_quantization: bool = False,
) -> None:
    """Choose parameters from statistics and trained ranges, and call the integer twins."""
    if quantization_method not in _METHODS:
        raise UsageError(f"quantization-method takes {', '.join(_METHODS)}")
    precision = PRECISIONS[_METHODS[quantization_method]]
    precision = precision._replace(per_channel=enable_per_channel_quantization)
    backend = TfBackend(module, OpSet.named(target_opset))
    backend.insert_casts(lambda op: precision)
    call_twins(backend)
