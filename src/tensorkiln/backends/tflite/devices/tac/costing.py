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

UNSUPPORTED = -1.0


@register_pass("tfl-compute-cost")
def compute_costs(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set tac.cost on each function that has a device: its ops' sum, less (de)quantizing."""
    devices = Devices(device_specs)
    for function in functions(module):
        if DEVICE in function.attributes:
            ops = (op for op in function.walk() if is_work(op) and not is_conversion(op))
            target = devices.of(function)
            function.attributes[COST] = sum((op_cost(op, target) for op in ops), 0.0)
