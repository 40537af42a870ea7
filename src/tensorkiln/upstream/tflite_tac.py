"""The passes of target-aware conversion that placing a model does not need."""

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
    Devices,
    is_conversion,
    is_work,
)
from tensorkiln.backends.tflite.devices.tac.costing import UNSUPPORTED
from tensorkiln.dialects.func import functions
from tensorkiln.errors import UsageError
from tensorkiln.ir import UNIT, Module
from tensorkiln.rewrite import register_pass

PER_DEVICE_COSTS = "per_device_costs"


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
