"""The flags on a SavedModel's ops that only `opt` runs."""

from __future__ import annotations

from tensorkiln.backends.saved_model.quantize.backend import OpSet, TfBackend
from tensorkiln.backends.saved_model.quantize.composites import (
    call_twins,
)
from tensorkiln.dialects.func import functions
from tensorkiln.errors import UsageError
from tensorkiln.ir import (
    Module,
    Value,
)
from tensorkiln.quantize.recipe import PRECISIONS
from tensorkiln.rewrite import register_pass
from tensorkiln.transforms.variables import (
    bound_arguments,
    erase_arguments,
)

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


@register_pass("tf-saved-model-dedup-bound-input-binding-pass")
def merge_bound_inputs(module: Module) -> None:
    """Leave each function one argument for each global."""
    for function in functions(module):
        firsts: dict[str, Value] = {}
        repeats = set()
        for argument, name in bound_arguments(function):
            if firsts.setdefault(name, argument) is not argument:
                argument.replace_uses(firsts[name])
                repeats.add(argument)
        erase_arguments(function, repeats)
