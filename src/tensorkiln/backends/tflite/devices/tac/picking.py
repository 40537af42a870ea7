"""Points each call at the twin that makes the whole plan cheapest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tensorkiln.analysis import elements
from tensorkiln.backends.tflite.devices.costs import transfer_cost
from tensorkiln.backends.tflite.devices.files import Spec
from tensorkiln.backends.tflite.devices.tac.annotation import (
    COST,
    DEVICE,
    INFERENCE_TYPE,
    INTERFACE,
    Devices,
    is_conversion,
)
from tensorkiln.backends.tflite.devices.tac.plans import Step, cheapest_plan
from tensorkiln.backends.tflite.devices.target import HOST
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Call, Func, functions
from tensorkiln.ir import Block, Module, Op, Symbol, Value
from tensorkiln.rewrite import register_pass


class Place(NamedTuple):
    device: str
    arithmetic: str | None  # None takes a tensor as it comes.

    @classmethod
    def of(cls, function: Op) -> Place:
        type = function.attributes.get(INFERENCE_TYPE, "FLOAT")
        return cls(function.attributes[DEVICE].upper(), "FLOAT" if type == "HYBRID" else type)


ON_HOST = [(Place(HOST, None), 0.0)]


@register_pass("tfl-pick-subgraphs")
def pick_subgraphs(
    module: Module, *, device_specs: Sequence[Spec] = (), host_io: bool = False
) -> None:
    """Minimize compute, transfer and requantization together. host-io counts the model's I/O."""
    devices = Devices(device_specs)
    twins: dict[str, list[Func]] = defaultdict(list)
    for function in functions(module):
        if INTERFACE in function.attributes:
            if COST not in function.attributes:
                raise function.error(f"'{function.sym_name}' has no cost; run --tfl-compute-cost")
            twins[function.attributes[INTERFACE]].append(function)
    for function in functions(module):
        if INTERFACE not in function.attributes:
            _pick(function.body.block, twins, devices, host_io)


def _pick(block: Block, twins: dict[str, list[Func]], devices: Devices, host_io: bool) -> None:
    steps = [Step(ON_HOST, (), block.arguments if host_io else ())]
    calls: dict[int, Call] = {}
    sources = {value: value for value in steps[0].makes}
    for op in block:
        reads = [sources[x] for x in op.inputs if x in sources]
        if is_conversion(op) and reads:  # It runs on either side; what moves is its operand.
            sources[op.result] = reads[0]
        elif isinstance(op, Call) and (known := twins.get(op.attributes.get(INTERFACE, ""))):
            calls[len(steps)] = op
            steps.append(
                Step([(Place.of(x), x.attributes[COST]) for x in known], reads, op.results)
            )
            sources.update(zip(op.results, op.results))
        elif (host_io or not op.is_terminator) and not any(map(tfl.is_weight, op.results)):
            steps.append(Step(ON_HOST, reads, op.results))
            sources.update(zip(op.results, op.results))

    def move_cost(value: Value, origin: Place, to: Place, reached: frozenset[Place]) -> float:
        cost = 0.0
        if all(place.device != to.device for place in reached):
            cost += transfer_cost(value, devices[origin.device], devices[to.device])
        if to.arithmetic and origin.arithmetic and to.arithmetic != origin.arithmetic:
            cost += devices[to.device].costs.conversion * elements(value)
        return cost

    choices = cheapest_plan(steps, move_cost).choices
    for number, call in calls.items():
        chosen = twins[call.attributes[INTERFACE]][choices[number]]
        call.callee = Symbol(chosen.sym_name)
        call.attributes |= {name: chosen.attributes[name] for name in (DEVICE, INFERENCE_TYPE)}
