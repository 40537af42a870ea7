"""Readies a source for one of the engines, and gives them all one form."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tensorkiln import pipeline
from tensorkiln.api.source import Source
from tensorkiln.dialects import common, tfl, tfrt
from tensorkiln.dialects.func import Signature, signatures
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import Array, Module, Op
from tensorkiln.runtime import native, values
from tensorkiln.runtime.native.support.layers import widens_weights

if TYPE_CHECKING:
    from tensorkiln.runtime.executor import Executor
    from tensorkiln.runtime.profile import Profile

ENGINES = "native", "litert", "reference"
Kernel = Callable[..., list[Array]]


class Engine(Protocol):
    signatures: dict[str, Signature]

    @property
    def is_stateful(self) -> bool: ...

    def entry(self, key: str) -> Kernel:
        """Returns a signature as a thread-safe function from arrays to new arrays, in order."""


def engine_for(source: Source, name: str | None, threads: int) -> Engine:
    if name == "native" or tfrt.is_lowered(source.module):
        if name not in (None, "native"):
            raise UsageError(
                f"{source.name} is lowered for the native engine, and runs on no other"
            )
        return executor_for(source, threads)
    if name == "reference":
        return _OneAtATime(source, Evaluator(source.module))
    if name is None and native.is_available():
        if _suits_litert(source.module):
            with suppress(ModelError):  # The native engine also runs what does not convert.
                return _OneAtATime(source, source.on_litert(threads))
        with suppress(_NotExecutable):
            return executor_for(source, threads)
    return _OneAtATime(source, source.on_litert(threads))


def _suits_litert(module: Module) -> bool:
    """Returns whether to prefer LiteRT, as for a dynamic length, each of which would compile."""
    shapes = (x.tensor.shape for each in signatures(module) for x in each.inputs.values())
    has_dynamic_length = any(shape is None or None in shape[1:] for shape in shapes)
    return has_dynamic_length or any(map(_is_better_on_litert, module.walk()))


def _is_better_on_litert(op: Op) -> bool:
    """Returns whether it is a loop or recurrent layer, faster there, or a hybrid one
    that the native engine would compute in floats.
    """
    if isinstance(op, tfl.Linear):
        return widens_weights(op)
    is_loop = isinstance(op, common.Loop) or op.name == "tf.While"
    return is_loop or (isinstance(op, tfl.TflOp) and bool(op.states))


class _NotExecutable(ModelError):
    pass


def executor_for(source: Source, threads: int, profile: Profile | None = None) -> Executor:
    from tensorkiln.runtime.executor import Executor
    from tensorkiln.runtime.lowering import without_semantics

    native.require()
    module = source.module
    if not (source.file or tfrt.is_lowered(module)):
        module = pipeline.compile_for_runtime(module)
    if unknown := {op.name: op for op in reversed(without_semantics(module))}:
        lines = "".join(f"\n  {op}" for op in reversed(unknown.values()))
        raise _NotExecutable(f"the native engine does not know what these ops compute:{lines}")
    return Executor(module, threads, profile)


class _OneAtATime:
    """An engine that takes and gives dicts, and has one set of buffers."""

    def __init__(self, source: Source, engine: values.Engine) -> None:
        self._source, self._engine, self._lock = source, engine, Lock()
        self.signatures = {each.key: each for each in signatures(source.module)}

    @property
    def is_stateful(self) -> bool:
        from tensorkiln.runtime.passes.calls import CallGraph
        from tensorkiln.runtime.passes.saved_model import lower_saved_model

        module = self._source.module.clone()
        lower_saved_model(module)
        return CallGraph(module).is_stateful

    def entry(self, key: str) -> Kernel:
        signature = self.signatures[key]

        def run(*arrays: Array) -> list[Array]:
            with self._lock:
                outputs = self._engine(dict(zip(signature.inputs, arrays)), key)
            return [np.require(outputs[x], requirements=["C", "W"]) for x in signature.outputs]

        return run
