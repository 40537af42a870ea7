"""One pass over a prepared graph that fits each layer to the quantized layers before it.

Every sample runs twice, an op at a time: exactly, and with each quantize/dequantize pair taking
its toll. At a layer, the second run's inputs are fitted to the first run's results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tensorkiln.dialects.func import Signature
from tensorkiln.evaluate import schedule
from tensorkiln.ir import MALFORMED, Array, Op, Quantized, Region, Scalar, Value, const
from tensorkiln.ir.weights import weight_format
from tensorkiln.quantize.backend import Backend, Layer, replace_operand
from tensorkiln.quantize.parallel import progress
from tensorkiln.quantize.parameters import (
    bias_type,
    least_weight_scales,
    range_of,
    round_trip,
)
from tensorkiln.quantize.prepare import VOLATILE
from tensorkiln.quantize.rounding import Fit, Grid, fit_weights
from tensorkiln.runtime.values import Arrays

MIN_SAMPLES = 4
HELD_OUT = 5  # One sample in this many judges the fit.
PATCH_ELEMENTS = 1 << 21  # Of a layer's patches and targets, unless that leaves too few rows.
ROWS_FOR_EACH_INPUT, MAX_ROWS = 16, 1 << 14


class _Run:
    """One sample's values. It is the `Machine` of the loops that it meets."""

    def __init__(self, backend: Backend, noisy: bool, constants: dict[Value, Any]) -> None:
        self.backend, self.noisy = backend, noisy
        self.constants = constants  # Shared by all runs of its kind, so computed once.
        self.values: dict[Value, Any] = {}
        self.state: dict[Any, Any] = {}

    def __getitem__(self, value: Value) -> Any:
        return self.constants[value] if value in self.constants else self.values[value]

    def step(self, op: Op) -> None:
        if op.results and op.results[0] in self.constants:
            return
        results = operands = [None if x is None else self[x] for x in op.operands]
        if isinstance(op, self.backend.quantize_op):
            if self.noisy or VOLATILE not in op.attributes:
                results = [round_trip(self[op.inputs[0]], _element(op.result))]
            elif op.inputs[0].op is None:  # What an input's range cuts off was found not to matter.
                results = [np.clip(self[op.inputs[0]], *range_of(_element(op.result)))]
        elif not isinstance(op, self.backend.dequantize_op) or op.inputs[0].constant is not None:
            results = op.execute(self, operands)
        is_constant = op.pure and not op.regions and all(x in self.constants for x in op.inputs)
        (self.constants if is_constant else self.values).update(zip(op.results, results))

    def run(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        self.values.update(zip(region.arguments, arguments))
        *ops, terminator = region.block
        for op in ops:
            self.step(op)
        return [self[value] for value in terminator.inputs]

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]:
        callee = _Run(self.backend, self.noisy, self.constants)
        return callee.run(self.backend.body_of(function), arguments)


def fit_layers(signature: Signature, backend: Backend, samples: Sequence[Arrays]) -> None:
    """Fits each layer, except inside loops and after an op that cannot be evaluated."""
    exact, noisy = (_runs(signature, backend, samples, kind) for kind in (False, True))
    layers = [layer for layer in _layers(signature, backend) if _is_free(layer, backend)]
    ready = _advance(signature, layers, [*exact, *noisy])
    for layer in progress("fitting", len(layers), ready, "layers"):
        _fit_in_place(layer, backend, exact, noisy)


def fit_alone(
    signature: Signature, backend: Backend, samples: Sequence[Arrays], storage: Scalar
) -> Iterator[tuple[Layer, dict[int, Array]]]:
    """Yields each float layer, with its operands as they would be if it alone were rounded."""
    runs = _runs(signature, backend, samples, noisy=False)
    layers = [x for x in _layers(signature, backend) if x.operand(x.weight).constant is not None]
    for layer in progress("ranking", len(layers), _advance(signature, layers, runs), "layers"):
        if fit := _fit(layer, runs, runs, Grid(weight_format(storage).limits)):
            yield layer, _fitted_operands(layer, fit, runs[0])


def _layers(signature: Signature, backend: Backend) -> list[Layer]:
    layers = map(backend.layer, signature.function.body.block)
    return [layer for layer in layers if layer and layer.has_patches]


def _runs(
    signature: Signature, backend: Backend, samples: Sequence[Arrays], noisy: bool
) -> list[_Run]:
    constants: dict[Value, Any] = {}
    runs = [_Run(backend, noisy, constants) for _ in samples]
    for run, sample in zip(runs, samples):
        run.values = {value: sample[name] for name, value in signature.inputs.items()}
    return runs if len(runs) >= MIN_SAMPLES else []


def _advance(signature: Signature, layers: list[Layer], runs: list[_Run]) -> Iterator[Layer]:
    """Advances the runs, and yields each of `layers` when all runs have its operands."""
    waiting = {layer.op: layer for layer in layers if runs}
    # The matmuls are many and small: BLAS's threads would mostly wait for each other, and could
    # make the file depend on the number of cores.
    with threadpool_limits(1, "blas"):
        for op, last_used in schedule(signature.function.body.block):
            if op in waiting:
                yield waiting.pop(op)
            if not (waiting and _step_all(runs, op, last_used)):
                return


def _step_all(runs: list[_Run], op: Op, last_used: list[Value]) -> bool:
    """Returns whether `op` could be evaluated."""
    try:
        with np.errstate(all="ignore"):
            for run in runs:
                run.step(op)
                for value in last_used:
                    run.values.pop(value, None)
    except (NotImplementedError, *MALFORMED):
        return False
    return True


def _is_free(layer: Layer, backend: Backend) -> bool:
    """Returns whether its weights may be refitted: not if trained for their scales, or shared."""
    weights = layer.operand(layer.weight)
    if not (isinstance(weights.op, backend.dequantize_op) and weights.used_once):
        return False
    stored = _source(weights)
    if stored.op is None or VOLATILE not in stored.op.attributes:
        return False
    return _source(stored).constant is not None and _source(stored).used_once


def _fit(layer: Layer, exact: list[_Run], noisy: list[_Run], grid: Grid) -> Fit | None:
    input = layer.operand(layer.input)
    matrices = layer.to_matrices(exact[0][layer.operand(layer.weight)])
    groups, outputs, depth = matrices.shape
    rows = min(PATCH_ELEMENTS // (groups * (depth + outputs)), MAX_ROWS)
    rows = max(rows, ROWS_FOR_EACH_INPUT * min(depth, 1024))

    def patches(runs: list[_Run]) -> tuple[Array, int]:
        most = -(-rows // len(runs))
        parts = [layer.patches(run[input], depth, most, seed) for seed, run in enumerate(runs)]
        held_out = sum(map(len, parts[-max(len(parts) // HELD_OUT, 1) :]))
        return np.concatenate([part.swapaxes(0, 1) for part in parts], 1), held_out

    inputs, held_out = patches(noisy)
    targets = (inputs if exact is noisy else patches(exact)[0]) @ matrices.mT
    if not (0 < held_out < inputs.shape[1] and np.isfinite(targets).all()):
        return None
    if layer.clamp != (None, None):  # An error that the activation hides is not worth mending.
        bias = (
            0 if layer.bias is None else exact[0][layer.operand(layer.bias)].reshape(groups, 1, -1)
        )
        plain = inputs @ matrices.mT
        targets = plain + (targets + bias).clip(*layer.clamp) - (plain + bias).clip(*layer.clamp)
    return fit_weights(matrices, inputs, targets, held_out, grid, layer.bias is not None)


def _fitted_operands(layer: Layer, fit: Fit, exact: _Run) -> dict[int, Array]:
    shape = exact[layer.operand(layer.weight)].shape
    operands = {layer.weight: layer.from_matrices(fit.weights, shape)}
    if layer.bias is not None:
        operands[layer.bias] = exact[layer.operand(layer.bias)] + fit.shift.ravel()
    return operands


def _fit_in_place(layer: Layer, backend: Backend, exact: list[_Run], noisy: list[_Run]) -> None:
    input, nearest = (_element(_source(layer.operand(x))) for x in (layer.input, layer.weight))
    result = _element(next(iter(layer.op.result.users)).result)
    bias = None if layer.bias is None else exact[0][layer.operand(layer.bias)]
    least = least_weight_scales(bias, input, result)
    least = least if bias is None else least.reshape(layer.groups, -1)
    fit = _fit(layer, exact, noisy, Grid(nearest.limits, least, not nearest.is_per_tensor))
    if fit is None:
        return
    scales = fit.scales.flat[0] if nearest.is_per_tensor else fit.scales.ravel()
    weight = Quantized(nearest.storage, scales, axis=nearest.axis, limits=nearest.limits)
    for place, fitted in _fitted_operands(layer, fit, exact[0]).items():
        element = weight if place == layer.weight else bias_type(input, weight)
        old, source = layer.operand(place), const(fitted)
        source.name = _source(_source(old)).name
        new = backend.dequantize(backend.quantize(source, element))
        exact[0].constants[new], noisy[0].constants[new] = exact[0][old], fitted
        replace_operand(layer.op, place, new)


def _source(cast: Value) -> Value:
    assert cast.op is not None
    return cast.op.inputs[0]


def _element(stored: Value) -> Quantized:
    assert isinstance(stored.element, Quantized)
    return stored.element
