"""Writes costs onto ops and raised functions."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.backends.tflite.devices.costs import op_cost
from tensorkiln.backends.tflite.devices.files import Spec
from tensorkiln.backends.tflite.devices.tac.annotation import (
    COST,
    DEVICE,
    Devices,
    is_conversion,
    is_work,
)
from tensorkiln.dialects.func import functions
from tensorkiln.ir import Module
from tensorkiln.rewrite import register_pass

PER_DEVICE_COSTS = "per_device_costs"
UNSUPPORTED = -1.0


@register_pass("tfl-get-op-cost")
def get_op_costs(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set tac.cost on each op that has a device."""
    devices = Devices(device_specs)
    for op in module.walk():
        if is_work(op) and not is_conversion(op) and DEVICE in op.attributes:
            op.attributes[COST] = op_cost(op, devices.of(op))


@register_pass("tfl-compute-cost")
def compute_costs(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set tac.cost on each function that has a device: its ops' sum, less (de)quantizing."""
    devices = Devices(device_specs)
    for function in functions(module):
        if DEVICE in function.attributes:
            ops = (op for op in function.walk() if is_work(op) and not is_conversion(op))
            target = devices.of(function)
            function.attributes[COST] = sum((op_cost(op, target) for op in ops), 0.0)


@register_pass("tfl-attach-device-costs")
def attach_device_costs(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set per_device_costs on each op: its cost on every device, or -1 where it does not run."""
    devices = Devices(device_specs)
    for op in filter(is_work, module.walk()):
        op.attributes[PER_DEVICE_COSTS] = {
            device: op_cost(op, target) if target.supports(op) else UNSUPPORTED
            for device, target in devices.items()
        }
