"""Marks each op with the first listed device that runs it, and each function with its cost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorkiln.backends.tflite.devices.costs import op_cost
from tensorkiln.backends.tflite.devices.facts import inference_type
from tensorkiln.backends.tflite.devices.files import UPSTREAM, Spec, find_targets
from tensorkiln.backends.tflite.devices.target import HOST, Target
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import functions
from tensorkiln.ir import Module, Op
from tensorkiln.rewrite import register_pass

UNSUPPORTED = -1.0

DEVICE, INFERENCE_TYPE, INTERFACE = "tac.device", "tac.inference_type", "tac.interface_name"
COST, SKIP = "tac.cost", "tac.skip_target_annotation"


class Devices(dict[str, Target]):
    """The listed targets in order, then the host. Any other name means upstream's constants."""

    def __init__(self, specs: Iterable[Spec]) -> None:
        super().__init__({target.device: target for target in find_targets(specs, UPSTREAM)})
        self[HOST] = self[HOST]

    def __missing__(self, device: str) -> Target:
        return find_targets([device], UPSTREAM)[0]

    def of(self, op: Op) -> Target:
        return self[op.attributes[DEVICE].upper()]


def is_conversion(op: Op) -> bool:
    return isinstance(op, tfl.Quantize | tfl.Dequantize)


def is_work(op: Op) -> bool:
    return isinstance(op, tfl.TflOp)


@register_pass("tfl-target-annotation")
def annotate(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set tac.device to the first listed device that runs an op, or else to CPU."""
    devices = Devices(device_specs)
    for op in module.walk():
        if is_work(op) and not is_conversion(op) and SKIP not in op.attributes:
            able = (device for device, target in devices.items() if target.supports(op))
            op.attributes.setdefault(DEVICE, next(able, HOST))
            op.attributes[INFERENCE_TYPE] = inference_type(op)


@register_pass("tfl-compute-cost")
def compute_costs(module: Module, *, device_specs: Sequence[Spec] = ()) -> None:
    """Set tac.cost on each function that has a device: its ops' sum, less (de)quantizing."""
    devices = Devices(device_specs)
    for function in functions(module):
        if DEVICE in function.attributes:
            ops = (op for op in function.walk() if is_work(op) and not is_conversion(op))
            target = devices.of(function)
            function.attributes[COST] = sum((op_cost(op, target) for op in ops), 0.0)
