"""Runs a .tflite file on stock LiteRT."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.dialects.func import DEFAULT_SIGNATURE
from tensorkiln.errors import ModelError
from tensorkiln.ir import Array

_STDERR_LOCK = threading.RLock()  # Else one thread could restore what another had redirected.


class LiteRTRefusal(ModelError):
    @property
    def lacks_custom_op(self) -> bool:
        return "unresolved custom op" in str(self) or "Flex" in str(self)


class LiteRT:
    """Stored values in and out: quantized tensors are integers here.

    A file without signatures takes its inputs in order, and gives outputs named `output_names`.
    """

    def __init__(
        self,
        file: Path | bytes,
        *,
        threads: int = 1,
        xnnpack: bool = True,
        keep_tensors: bool = False,
        output_names: Sequence[str] = (),
    ) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        is_content = isinstance(file, bytes)
        source = {"model_content": file} if is_content else {"model_path": os.fsencode(file)}
        resolver = (
            "BUILTIN" if xnnpack and not keep_tensors else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        )
        with refusals(), quiet():
            self.interpreter = Interpreter(
                **source,
                num_threads=threads,
                experimental_op_resolver_type=OpResolverType[resolver],
                experimental_preserve_all_tensors=keep_tensors,
            )
            keys = list(self.interpreter.get_signature_list())
        self._default = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in keys else next(iter(keys), None)
        self._output_names = output_names
        self._runners: dict[str | None, Any] = {}
        self._shapes: list[tuple[int, ...]] | None = None

    def __call__(self, inputs: Mapping[str, Array], key: str | None = None) -> dict[str, Array]:
        key = self._default and (key or self._default)
        arrays = {name: np.asarray(array, order="C") for name, array in inputs.items()}
        with refusals():
            if key in self._runners:
                outputs = self._run(self._runners[key], arrays)
            else:
                with quiet():  # The first call applies the delegate, which announces itself.
                    runner = self.interpreter.get_signature_runner(key) if key else self._in_order
                    outputs = self._run(runner, arrays)
                self._runners[key] = runner
        return {name: _from_litert(array) for name, array in outputs.items()}

    def prepare(self) -> None:
        """Raises now what it would refuse in the first call."""
        with refusals(), quiet():
            self.interpreter.allocate_tensors()

    def tensor(self, subgraph: int, index: int) -> Array:
        """Returns an intermediate tensor after a call, given `keep_tensors`."""
        with refusals():
            return _from_litert(self.interpreter.get_tensor(index, subgraph))

    def _run(self, runner: Any, inputs: dict[str, Array]) -> dict[str, Array]:
        """Runs a signature, fetching by hand the empty outputs on which its runner fails."""
        try:
            return dict(runner(**inputs))
        except ValueError as error:
            if "Invalid tensor size" not in str(error):
                raise
        details = runner.get_output_details().items()
        return {name: self._output(detail, runner._subgraph_index) for name, detail in details}

    def _output(self, detail: dict[str, Any], subgraph: int = 0) -> Any:
        if 0 in detail["shape"]:
            return np.empty(detail["shape"], detail["dtype"])
        return self.interpreter.get_tensor(detail["index"], subgraph)

    def _in_order(self, /, **inputs: Array) -> dict[str, Array]:
        interpreter = self.interpreter
        slots = [detail["index"] for detail in interpreter.get_input_details()]
        if self._shapes != (shapes := [array.shape for array in inputs.values()]):
            for slot, shape in zip(slots, shapes, strict=True):
                interpreter.resize_tensor_input(slot, shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for slot, array in zip(slots, inputs.values()):
            interpreter.set_tensor(slot, array)
        interpreter.invoke()
        details = interpreter.get_output_details()
        names = self._output_names or [detail["name"] for detail in details]
        return dict(zip(names, map(self._output, details)))


def _from_litert(array: Any) -> Array:
    result = np.asarray(array)
    return result.astype(object) if result.dtype.kind == "S" else result


@contextmanager
def refusals() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise LiteRTRefusal(f"LiteRT says: {' '.join(str(error).split())[:400]}") from error


@contextmanager
def quiet() -> Iterator[None]:
    """Silences stderr, where LiteRT logs without a switch. Its errors are also raised."""
    with _STDERR_LOCK, Path(os.devnull).open("wb") as nowhere:
        saved = os.dup(2)
        try:
            with warnings.catch_warnings(action="ignore"):
                os.dup2(nowhere.fileno(), 2)
                yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
