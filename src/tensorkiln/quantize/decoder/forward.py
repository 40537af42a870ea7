"""Runs a decoder's uncached graph on a batch, with one layer's weights in memory at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkiln.dialects import nn
from tensorkiln.dialects.func import functions
from tensorkiln.evaluate import execute, schedule
from tensorkiln.ir import Array, Module, Value
from tensorkiln.quantize.parallel import progress

Values = dict[Value, Any]
MAX_NORM = 4  # In medians.


def parameter(value: Value | None) -> nn.Parameter:
    assert value and isinstance(value.op, nn.Parameter)
    return value.op


def linear_layers(module: Module) -> list[nn.Linear]:
    """Returns them in the order that they run. The last is the head."""
    return [op for op in module.walk() if isinstance(op, nn.Linear)]


def apply(op: nn.Linear, x: Array, weights: Array | None = None) -> Array:
    """Returns the layer's result, with its own weights or with others."""
    weights = parameter(op.weight).compute() if weights is None else weights
    result: Array = (x.reshape(-1, x.shape[-1]) @ weights.T).reshape(*x.shape[:-1], -1)
    if op.bias:
        result += parameter(op.bias).compute()
    return result


def run_layers(module: Module, tokens: Array, label: str) -> Iterator[tuple[nn.Linear, Values]]:
    """Yields each linear layer before it runs, with the live values. It stops at the head.

    The caller may set a layer's result among the values, and the layer is then not run.
    """
    (function,), layers = functions(module), linear_layers(module)
    values: Values = {function.arguments[0]: tokens}
    with progress(label, len(layers), unit="matrices") as bar:
        for op, dead in schedule(function.body.block):
            if isinstance(op, nn.Linear):
                yield op, values
                if op is layers[-1]:
                    return
                if op.result not in values:
                    values[op.result] = apply(op, values[op.x])
                bar.update()
            elif isinstance(op, nn.Embedding):
                values[op.result] = nn.widen(parameter(op.table).stored[values[op.ids]])
            elif not (isinstance(op, nn.Parameter) and op.result.rank == 2):
                with np.errstate(all="ignore"):
                    results = execute(op, None, [x and values[x] for x in op.operands])
                values.update(zip(op.results, results))
            for value in dead:
                values.pop(value, None)


def tempered_rows(x: Array) -> Array:
    """Returns the tokens' vectors, with the few huge ones (attention sinks) scaled down.

    They would otherwise make up most of any statistic, though each counts as only one token.
    """
    rows = x.reshape(-1, x.shape[-1])
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows)) + np.float32(1e-20)
    tempered: Array = rows * np.minimum(MAX_NORM * np.median(norms) / norms, 1)[:, None]
    return tempered
