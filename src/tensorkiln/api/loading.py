"""`load`: a model that is called like a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tensorkiln.api.engines import ENGINES, Engine, Kernel, engine_for
from tensorkiln.api.scopes import collector_paused
from tensorkiln.api.source import InputShapes, Model, Source
from tensorkiln.errors import DataError, ModelError, UsageError, reports_bugs
from tensorkiln.formats.samples import Data, Samples, Slot, converted
from tensorkiln.ir import Array, Quantized, Value, format_shape
from tensorkiln.runtime.values import Arrays, slots

if TYPE_CHECKING:
    from tensorkiln.dialects.func import Signature
    from tensorkiln.runtime.batching import Batcher

MAX_THREADS = 1024


class _Input:
    """Checks what is given for one input. An array like the last that passed is quick."""

    __slots__ = ("_dtype", "_element", "_passed", "_slot", "name")

    def __init__(self, name: str, argument: Value) -> None:
        self.name, self._element, self._dtype = name, argument.element, argument.dtype
        self._slot = Slot(argument.tensor.shape, argument.dtype)
        self._passed: tuple[int, ...] | None = None

    def checked(self, given: Any) -> Array:
        if type(given) is np.ndarray and given.shape == self._passed and given.dtype is self._dtype:
            return given
        try:
            array = np.asarray(given)
            if isinstance(self._element, Quantized) and array.dtype.kind == "f":
                array = self._element.quantize(array)
            array = converted(array, self._dtype)
        except (TypeError, ValueError) as error:
            raise DataError(f"the input '{self.name}' {error}") from None
        if not self._slot.admits(array.shape):
            raise DataError(
                f"the input '{self.name}' has shape {format_shape(array.shape)}, "
                f"but the model takes {format_shape(self._slot.shape)}"
            )
        if array.dtype != object:  # Text is checked item by item.
            self._passed = array.shape
        return array


class _Callable:
    def __init__(self, source: Source, signature: Signature, run: Kernel) -> None:
        self._source, self._signature, self._run = source, signature, run
        self._inputs = [_Input(*named) for named in signature.inputs.items()]
        self._names, self._outputs = signature.inputs.keys(), tuple(signature.outputs)

    @reports_bugs
    def __call__(self, /, *lone: Any, **inputs: Any) -> Arrays:
        if not lone and inputs.keys() == self._names:
            arrays = [each.checked(inputs[each.name]) for each in self._inputs]
        elif len(lone) == len(self._inputs) == 1 and not inputs:
            arrays = [self._inputs[0].checked(lone[0])]
        else:
            raise DataError(
                f"the model takes, by keyword: {', '.join(self._names) or 'nothing'}; "
                f"it was given: {', '.join(inputs) or 'no keyword'}"
            )
        try:
            return dict(zip(self._outputs, self._run(*arrays)))
        except ModelError:
            with self._source.named_in_errors():
                raise


class LoadedModel(_Callable):
    """Takes inputs by keyword, or a lone one by position, and returns a dict of outputs.

    A quantized input takes its stored integers, or floats to be quantized. A quantized output
    gives its stored integers. Variables last from call to call, and the signatures share them.
    Any number of threads may call it.
    """

    def __init__(self, source: Source, engine: Engine, key: str | None = None) -> None:
        signature, self._engine = engine.signatures[source.signature(key).key], engine
        with source.named_in_errors(), collector_paused():
            super().__init__(source, signature, engine.entry(signature.key))

    def signature(self, key: str) -> LoadedModel:
        """Returns the same model, called through another signature."""
        return LoadedModel(self._source, self._engine, key)

    def batched(
        self,
        *,
        max_batch_size: int = 32,
        allowed_batch_sizes: Sequence[int] = (),
        timeout: float = 0.001,
        max_queued: int = 1024,
    ) -> BatchedModel:
        """Returns this model, with concurrent calls run as one batch.

        A call waits up to `timeout` seconds for others. A batch is padded up to an allowed size,
        by default a power of two. A call raises `queue.Full` if `max_queued` are waiting.
        """
        from tensorkiln.runtime.batching import Batcher, Limits

        limits = Limits.of(max_batch_size, allowed_batch_sizes, timeout, max_queued)
        shapes = {name: x.tensor.shape for name, x in self._signature.inputs.items()}
        fixed = [
            name for name, shape in shapes.items() if shape is not None and shape[:1] != (None,)
        ]
        if fixed or not shapes:
            cause = f"the first axis of '{fixed[0]}' is not dynamic" if fixed else "it has no input"
            raise UsageError(f"{self._source.name} cannot be batched: {cause}")
        if self._engine.is_stateful:
            raise UsageError(f"{self._source.name} cannot be batched: its calls change its state")
        return BatchedModel(self._source, self._signature, Batcher(self._run, limits))


class BatchedModel(_Callable):
    """A model whose calls are batched. As a context manager, it closes at the end of the block."""

    def __init__(self, source: Source, signature: Signature, batcher: Batcher) -> None:
        super().__init__(source, signature, lambda *arrays: batcher(arrays))
        self._batcher = batcher

    def close(self) -> None:
        """Refuses new calls, and returns when all others have their answers."""
        self._batcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@reports_bugs
def load(
    model: Model,
    *,
    engine: str | None = None,
    threads: int = 1,
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
) -> LoadedModel:
    """Loads a model on an `engine`: "native", "litert", or "reference" (NumPy, no rewrites).

    By default it is native, if that is installed and suits the model; else litert.
    """
    if engine not in (None, *ENGINES):
        raise UsageError(f"'{engine}' is not an engine; choose from: {', '.join(ENGINES)}")
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise UsageError(f"threads must be at least 1 and at most {MAX_THREADS}, not {threads}")
    with collector_paused():
        source = Source(model, (), inputs, output_tensors)
        with source.named_in_errors():
            return LoadedModel(source, engine_for(source, engine, threads))


def answers_on(model: LoadedModel, data: Data) -> list[Arrays]:
    """Calls the model on each sample in turn, for `run`."""
    return [model(**sample) for sample in Samples(data, slots(model._signature))]
