"""Reads what reports say off a module, as JSON values."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tensorkiln.analysis import live_bytes, multiply_adds, size_in_bytes
from tensorkiln.dialects.func import Func, functions, signatures
from tensorkiln.ir import STRING, Module, Op, Quantized, Value, attribute_key


def interface(module: Module) -> dict[str, Any]:
    return {
        signature.key: {
            "inputs": {name: describe(value) for name, value in signature.inputs.items()},
            "outputs": {name: describe(value) for name, value in signature.outputs.items()},
        }
        for signature in signatures(module)
    }


def describe(value: Value) -> dict[str, Any]:
    shape, element = value.tensor.shape, value.element
    described: dict[str, Any] = {
        "shape": None if shape is None else list(shape),
        "dtype": "string" if element is STRING else element.dtype.name,
    }
    if isinstance(element, Quantized):
        described |= {"scale": element.scales.tolist(), "zero_point": element.zero_points.tolist()}
    return described


def op_counts(module: Module) -> dict[str, int]:
    return dict(Counter(op.name for op in _working_ops(module)).most_common())


def costs(module: Module) -> dict[str, Any]:
    """Returns the costs, counting dynamic dimensions as 1 and a loop's body once."""
    layers = [
        {
            "name": op.loc,
            "op": op.name,
            "outputs": [describe(result) for result in op.results],
            "macs": multiply_adds(op),
            "weight_bytes": sum(size_in_bytes(x) for x in op.inputs if x.constant is not None),
        }
        for op in _working_ops(module)
    ]
    constants = {attribute_key(op.constant): op for op in module.walk() if op.constant is not None}
    live = (size for function in functions(module) for _, size in live_bytes(function.body.block))
    return {
        "macs": sum(map(multiply_adds, _working_ops(module))),
        "weight_bytes": sum(size_in_bytes(op.result) for op in constants.values()),
        "peak_activation_bytes": max(live, default=0),
        "layers": layers,
    }


def _working_ops(module: Module) -> list[Op]:
    return [
        op
        for function in functions(module)
        for op in function.walk()
        if not (isinstance(op, Func) or op.is_terminator or op.constant is not None)
    ]
