"""What an op, and a tensor's move between devices, costs under a target's rates."""

from __future__ import annotations

import numpy as np

from tensorkiln.analysis import elements, multiply_adds, size_in_bytes
from tensorkiln.backends.tflite.devices.target import Rates, Target, code_of
from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Tensor, Value


def counts(op: Op) -> Rates:
    outputs = sum(map(elements, op.results))
    biases = outputs if getattr(op, "bias", None) is not None else 0
    return Rates(1, 2 * multiply_adds(op) + biases, sum(map(elements, op.inputs)), outputs)


def op_cost(op: Op, target: Target) -> float:
    costs = target.costs
    rates = costs.ops.get(code_of(op), costs.default)
    if not any(rates[1:]):
        return rates.fixed
    tensors = [x.type for x in (*op.inputs, *op.results) if isinstance(x.type, Tensor)]
    is_integer = target.floats_as != "float32" or any(map(tfl.quantized_element, op.results))
    factor = costs.quantized if is_integer else 1.0
    if costs.open_shape is not None and not all(tensor.is_static for tensor in tensors):
        return costs.open_shape * factor
    work = sum(rate * count for rate, count in zip(rates[1:], counts(op)[1:]))
    return rates.fixed + float(np.float32(factor) * np.float32(work))  # `tac.cost` is an f32.


def transfer_cost(value: Value, source: Target, destination: Target) -> float:
    """Returns the dearer side's cost: a CPU's file says nothing of the bus to an accelerator."""
    if source.device == destination.device:
        return 0.0
    sides = source.costs, destination.costs
    return max(x.transfer_fixed + x.transfer_per_byte * size_in_bytes(value) for x in sides)
