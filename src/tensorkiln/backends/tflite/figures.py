"""Measures each layer's range and error on LiteRT, for a report's page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.backends.tflite.layers import LayerComparison, Layers
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import Module, Op
from tensorkiln.report.graph import Figures
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.runtime.values import Arrays, run_real
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.reference import Reference


def measured(
    module: Module, key: str, samples: Sequence[Arrays], compared: LayerComparison | None
) -> Figures:
    """Returns each layer's range on LiteRT, and its error from `compared` or against NumPy."""
    figures: Figures = {}
    try:
        layers = Layers(module, key)
        for sample in samples:
            run_real(layers.engine, layers.signature, sample)
            _widen_ranges(layers, figures)
        if compared:
            errors = {op: off for _, op, off in compared.measured()}
        else:
            errors = _against_numpy(module, layers, samples[-1])
    except ModelError:  # The page is drawn without them, and says so.
        return figures
    for op, off in errors.items():
        figures.setdefault(op, {}).update(off.figures())
    return figures


def _widen_ranges(layers: Layers, figures: Figures) -> None:
    for value in layers.values.values():
        if value.op and value.index == 0 and (array := layers.read(value)).dtype.kind in "fiu":
            finite = array[np.isfinite(array)]
            if finite.size:
                row = figures.setdefault(value.op, {})
                ends = [float(finite.min()), float(finite.max()), *row.get("range", ())]
                row["range"] = [min(ends), max(ends)]


def _against_numpy(module: Module, layers: Layers, last: Arrays) -> dict[Op, Difference]:
    errors, readable = {}, set(layers.values.values())

    def observe(op: Op, arrays: list[Any]) -> list[Any]:
        if op.results and (value := op.results[0]) in readable:
            element = tfl.quantized_element(value)
            right = element.dequantize(arrays[0]) if element else np.asarray(arrays[0])
            errors[op] = Difference.between(layers.read(value), right)
        return arrays

    run_real(Evaluator(module, observe), layers.signature, last)
    return errors


def seeded_inputs(module: Module, key: str) -> list[Arrays]:
    """Returns inputs on which the module runs, or none if it is not of builtins."""

    try:
        content = export_tflite(module).to_bytes()
    except ModelError:
        return []
    return Reference(module, (), lambda: LiteRT(content)).inputs_by_key().get(key, [])[:2]
