"""Errors layer by layer between two tfl modules, both run on LiteRT's own kernels."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.exporters.tflite import export_tflite
from tensorkiln.ir import Array, Handle, Module, Quantized, Tensor, Value
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.runtime.values import Arrays, run_real
from tensorkiln.verify.difference import Difference


class Layers:
    """The named tensors that one signature computes, readable after each call."""

    def __init__(self, module: Module, key: str) -> None:
        file = export_tflite(module)
        self.signature = next(each for each in signatures(module) if each.key == key)
        self.engine = LiteRT(file.to_bytes(), keep_tensors=True)
        self.places = file.tensor_indices()
        outputs = {value: name for name, value in self.signature.outputs.items()}
        self.values = {
            outputs.get(value) or value.name or op.loc: value
            for op in self.signature.function.body.block
            if any(operand.constant is None for operand in op.inputs)
            for value in op.results
            if isinstance(value.type, Tensor) and not isinstance(value.element, Handle)
        }
        self.values.pop("", None)

    def read(self, value: Value) -> Array:
        stored = self.engine.tensor(*self.places[value])
        return value.element.dequantize(stored) if isinstance(value.element, Quantized) else stored


class LayerComparison:
    """Pairs tensors by name. If a module does not run this way, `notes` says so."""

    def __init__(self, right: Module, right_key: str, other: Module, other_key: str) -> None:
        self.differences: dict[str, Difference] = {}
        self.notes: list[str] = []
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
            for name in (name for name in other.values if name in right.values):
                got, wanted = other.read(other.values[name]), right.read(right.values[name])
                if got.shape == wanted.shape:
                    so_far = self.differences.get(name, Difference())
                    self.differences[name] = so_far.merge(Difference.between(got, wanted))
        except ModelError as error:
            self.notes.append(f"layers were not compared: {error}")

    def figures(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "op": op.name, **difference.figures()}
            for name, difference in self.differences.items()
            if (op := self._other.values[name].op)
        ]
