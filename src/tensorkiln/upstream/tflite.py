"""The flags on tfl ops that only `opt` runs: quantizing by statistics, and placing by name."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensorkiln.backends.tflite.devices.costs import op_cost
from tensorkiln.backends.tflite.devices.files import UPSTREAM, Spec, find_targets
from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.backends.tflite.devices.tac.annotation import (
    COST,
    DEVICE,
    SKIP,
    UNSUPPORTED,
    Devices,
    is_conversion,
    is_work,
)
from tensorkiln.backends.tflite.quantize.passes import (
    FOR_TRAINED_LAYERS,
    LITERT,
    shrink_weights,
)
from tensorkiln.backends.tflite.quantize.weights import MIN_ELEMENTS
from tensorkiln.dialects.func import functions
from tensorkiln.errors import UsageError
from tensorkiln.ir import UNIT, Module
from tensorkiln.quantize.calibration import activations, annotate, take_ranges
from tensorkiln.quantize.prepare import (
    IntegerIO,
    insert_casts,
)
from tensorkiln.quantize.recipe import PRECISIONS
from tensorkiln.rewrite import apply_rules, register_pass

PER_DEVICE_COSTS = "per_device_costs"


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


@register_pass("tfl-tac-filter")
def filter_ops(
    module: Module, *, skip_functions: str = "", include_functions: str = "", skip_ops: str = ""
) -> None:
    """Keep functions, by name, and ops, by location, from being annotated. Each is a regex."""

    def matches(pattern: str, name: str) -> bool:
        try:
            return bool(pattern and re.search(pattern, name))
        except re.error as error:
            raise UsageError(f"--tfl-tac-filter: '{pattern}' is no regex: {error}") from None

    for function in functions(module):
        name = function.sym_name
        is_skipped = matches(skip_functions, name) and not matches(include_functions, name)
        for op in filter(is_work, function.walk()):
            if is_skipped or matches(skip_ops, op.loc):
                op.attributes[SKIP] = UNIT


@register_pass("tfl-get-op-cost")
def get_op_costs(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set tac.cost on each op that has a device."""
    devices = Devices(device_specs)
    for op in module.walk():
        if is_work(op) and not is_conversion(op) and DEVICE in op.attributes:
            op.attributes[COST] = op_cost(op, devices.of(op))


@register_pass("tfl-attach-device-costs")
def attach_device_costs(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set per_device_costs on each op: its cost on every device, or -1 where it does not run."""
    devices = Devices(device_specs)
    for op in filter(is_work, module.walk()):
        op.attributes[PER_DEVICE_COSTS] = {
            device: op_cost(op, target) if target.supports(op) else UNSUPPORTED
            for device, target in devices.items()
        }


@register_pass("tfl-device-transform-gpu")
def transform_for_gpu(module: Module) -> None:
    """Rewrite pack, split, sub, slice, concatenation and dense layers as upstream's GPU prefers."""
    fit(module, *find_targets(["gpu"], UPSTREAM))


@register_pass("tfl-device-transform-nnapi")
def transform_for_nnapi(module: Module) -> None:
    """Rewrite pack, squared_difference and mean as upstream's NNAPI prefers."""
    fit(module, *find_targets(["nnapi"], UPSTREAM))
