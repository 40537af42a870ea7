"""Errors layer by layer between two tfl modules, both run on LiteRT's own kernels."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.dialects.quant import RESCALED
from tensorkiln.errors import ModelError
from tensorkiln.ir import Array, Handle, Module, Op, Quantized, Tensor, Value
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.runtime.values import Arrays, run_real
from tensorkiln.verify.difference import Difference

WORST_LAYERS = 5
MAX_SAMPLES = 3  # Comparing every layer is slow.


class Layers:
    """The named tensors that one signature computes, readable after each call."""

    def __init__(self, module: Module, key: str) -> None:
        file = export_tflite(module)
        self.signature = signature_of(module, key)
        self.engine = LiteRT(file.to_bytes(), keep_tensors=True)
        self.places = file.tensor_indices()
        outputs = {value: name for name, value in self.signature.outputs.items()}
        self.values: dict[str, Value] = {}
        for op in self.signature.function.body.block:
            is_computed = any(operand.constant is None for operand in op.inputs)
            for value in filter(_is_array, op.results) if is_computed else ():
                if not (name := outputs.get(value) or value.name or op.loc):
                    continue
                # Of the ops of one layer, the last has its name, and the others their kind too.
                if (earlier := self.values.pop(name, None)) and earlier.op:
                    self.values[f"{name} ({earlier.op.name})"] = earlier
                self.values[name] = value

    def read(self, value: Value) -> Array:
        stored = self.engine.tensor(*self.places[value])
        return value.element.dequantize(stored) if isinstance(value.element, Quantized) else stored


def _is_array(value: Value) -> bool:
    return isinstance(value.type, Tensor) and not isinstance(value.element, Handle)


class LayerComparison:
    """Pairs tensors by name. If a module does not run this way, `notes` says so."""

    def __init__(self, right: Module, right_key: str, other: Module, other_key: str) -> None:
        self.differences: dict[str, Difference] = {}
        self.notes: list[str] = []
        self._gain_sums: dict[str, Array] = {}
        try:
            self._right, self._other = Layers(right, right_key), Layers(other, other_key)
        except ModelError as error:
            self.notes.append(f"layers were not compared: {error}")

    def add(self, right_inputs: Arrays, other_inputs: Arrays) -> None:
        if self.notes:
            return
        right, other = self._right, self._other
        try:
            run_real(right.engine, right.signature, right_inputs)
            run_real(other.engine, other.signature, other_inputs)
            for name, value in other.values.items():
                source = right.values.get(name) or right.values.get(name.replace(RESCALED, ""))
                if source is None:
                    continue
                got, wanted = other.read(value), right.read(source)
                if got.shape == wanted.shape:
                    if name not in right.values:
                        got = got / self._gains(name, got, wanted)
                    so_far = self.differences.get(name, Difference())
                    self.differences[name] = so_far.merge(Difference.between(got, wanted))
        except ModelError as error:
            self.notes.append(f"layers were not compared: {error}")

    def measured(self) -> list[tuple[str, Op, Difference]]:
        return [
            (name, op, difference)
            for name, difference in self.differences.items()
            if (op := self._other.values[name].op)
        ]

    def figures(self) -> list[dict[str, Any]]:
        return [{"name": name, "op": op.name, **off.figures()} for name, op, off in self.measured()]

    def _gains(self, name: str, got: Array, wanted: Array) -> Array:
        """Returns the least-squares estimate of what the quantizer multiplied each channel by."""
        got, wanted = (x.reshape(-1, x.shape[-1]) for x in (got, wanted))
        sums = np.stack([np.einsum("rc,rc->c", x, wanted) for x in (got, wanted)])
        sums = self._gain_sums[name] = sums + self._gain_sums.get(name, 0)
        gains: Array = np.maximum(sums[0] / sums[1].clip(1e-30), np.float32(1))
        return gains


def noisiest_layers(
    plain: Module, quantized: Module, samples: Mapping[str, Iterable[Arrays]]
) -> list[dict[str, Any]]:
    """Returns the layers that add the most noise, by the names that a recipe selects.

    An op adds what its share of noise exceeds that of its noisiest input by. A layer may be several
    ops, and answers for the rounding of its float inputs too.
    """
    names, layers = {op.loc for op in plain.walk()} - {""}, dict[str, dict[str, Any]]()
    for key, inputs in samples.items():
        comparison = LayerComparison(plain, key, quantized, key)
        for sample in islice(inputs, MAX_SAMPLES):
            comparison.add(sample, sample)
        shares: dict[Op | None, float] = defaultdict(float)
        measured = {op: off for _, op, off in comparison.measured()}
        for op in signature_of(quantized, key).function.body.block:
            shares[op] = inherited = max((shares[x.op] for x in op.inputs), default=0.0)
            off, maker = measured.get(op), _computing(op)
            if off and off.signal and math.isfinite(off.noise) and maker and maker.loc in names:
                shares[op] = off.noise / off.signal
                if (added := shares[op] - inherited) > 0:
                    layer = layers.setdefault(maker.loc, {"name": maker.loc, "added_noise": 0.0})
                    if added > layer["added_noise"]:
                        layer |= {"op": maker.name, **off.figures()}
                    layer["added_noise"] += added
    return sorted(layers.values(), key=lambda layer: -layer["added_noise"])[:WORST_LAYERS]


def _computing(op: Op | None) -> Op | None:
    """Returns the op whose values `op` only moves, or None if they come from a cast or an input."""
    while isinstance(op, tfl.Reshape | tfl.Transpose | tfl.Squeeze | tfl.ExpandDims):
        op = op.inputs[0].op
    return None if isinstance(op, tfl.Quantize | tfl.Dequantize) else op
