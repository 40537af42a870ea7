"""Readies a source for one of the engines, and gives them all one form."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tensorkiln import pipeline
from tensorkiln.api.source import Source
from tensorkiln.dialects import tfrt
from tensorkiln.dialects.func import Signature, signatures
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import Array, Module
from tensorkiln.runtime import native, values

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
        from tensorkiln.runtime.estimates import native_is_faster
        from tensorkiln.runtime.executor import Executor
        from tensorkiln.runtime.padding.dispatch import has_dynamic_length

        with suppress(_NotExecutable):
            module = _executable(source)
            if not native_is_faster(module):
                with suppress(ModelError):  # The native engine also runs what LiteRT refuses.
                    litert = source.on_litert(threads)
                    if not any(has_dynamic_length(x.function) for x in signatures(module)):
                        litert.prepare()
                    return _OneAtATime(source, litert)
            return Executor(module, threads)
    return _OneAtATime(source, source.on_litert(threads))


class _NotExecutable(ModelError):
    pass


def executor_for(source: Source, threads: int, profile: Profile | None = None) -> Executor:
    from tensorkiln.runtime.executor import Executor

    native.require()
    return Executor(_executable(source), threads, profile)


def _executable(source: Source) -> Module:
    from tensorkiln.runtime.lowering import without_semantics

    module = source.module
    if not (source.file or tfrt.is_lowered(module)):
        module = pipeline.compile_for_runtime(module)
    if unknown := {op.name: op for op in reversed(without_semantics(module))}:
        lines = "".join(f"\n  {op}" for op in reversed(unknown.values()))
        raise _NotExecutable(f"the native engine does not know what these ops compute:{lines}")
    return module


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
