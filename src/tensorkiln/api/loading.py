"""`load`: a model that is called like a function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from threading import Lock
from typing import Any

import numpy as np

from tensorkiln.api.source import InputShapes, Model, Source
from tensorkiln.dialects.func import Signature
from tensorkiln.errors import DataError, UsageError
from tensorkiln.evaluate import Evaluator
from tensorkiln.formats.samples import Data, Samples, Slot, converted
from tensorkiln.ir import Array, Quantized, Value, spell_shape
from tensorkiln.runtime.values import Arrays, Engine, slots

ENGINES = "litert", "reference"


class LoadedModel:
    """Takes inputs by keyword, or a lone one by position, and returns a dict of outputs.

    A quantized input takes its stored integers, or floats to be quantized. A quantized output
    gives its stored integers. Variables last from call to call, and the signatures share them.
    """

    def __init__(self, source: Source, engine: Engine, signature: Signature, lock: Lock) -> None:
        self._source, self._engine, self._signature, self._lock = source, engine, signature, lock

    def signature(self, key: str) -> LoadedModel:
        """The same model, called through another signature."""
        return LoadedModel(self._source, self._engine, self._source.signature(key), self._lock)

    def __call__(self, /, *lone: Any, **inputs: Any) -> Arrays:
        signature = self._signature
        if len(lone) == len(signature.inputs) == 1 and not inputs:
            inputs = dict(zip(signature.inputs, lone))
        elif lone or inputs.keys() != signature.inputs.keys():
            raise DataError(
                f"the model takes, by keyword: {', '.join(signature.inputs) or 'nothing'}; "
                f"it was given: {', '.join(inputs) or 'no keyword'}"
            )
        arrays = {name: _checked(name, inputs[name], x) for name, x in signature.inputs.items()}
        with self._lock, self._source.named_in_errors():
            outputs = self._engine(arrays, signature.key)
        return {
            name: np.require(outputs[name], requirements=["C", "W"]) for name in signature.outputs
        }

    def _on_samples(self, data: Data) -> Iterator[Arrays]:
        return (self(**sample) for sample in Samples(data, slots(self._signature)))


def load(
    model: Model,
    *,
    engine: str | None = None,
    threads: int = 1,
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
) -> LoadedModel:
    """`engine` is "litert", which converts first if need be, or "reference", which is NumPy."""
    if engine not in (None, *ENGINES):
        raise UsageError(f"'{engine}' is not an engine; choose from: {', '.join(ENGINES)}")
    if threads < 1:
        raise UsageError(f"threads must be at least 1, not {threads}")
    source = Source(model, (), inputs, output_tensors)
    with source.named_in_errors():
        running = Evaluator(source.module) if engine == "reference" else source.on_litert(threads)
    return LoadedModel(source, running, source.signature(), Lock())


def _checked(name: str, given: Any, argument: Value) -> Array:
    array, element = np.asarray(given), argument.element
    if isinstance(element, Quantized) and array.dtype.kind == "f":
        array = element.quantize(array)
    try:
        array = converted(array, element.dtype)
    except ValueError as error:
        raise DataError(f"the input '{name}' {error}") from None
    if not Slot(argument.tensor.shape, element.dtype).admits(array.shape):
        raise DataError(
            f"the input '{name}' has shape {spell_shape(array.shape)}, "
            f"but the model takes {spell_shape(argument.tensor.shape)}"
        )
    return array
