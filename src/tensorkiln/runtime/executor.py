"""The native engine: a module's functions, each padded or lowered for the shapes of its calls."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from threading import Lock, RLock
from typing import TYPE_CHECKING, Any

from tensorkiln.dialects import common, tfrt
from tensorkiln.dialects.func import Func, Return, Signature, functions, signatures
from tensorkiln.errors import DataError, ModelError
from tensorkiln.ir import Array, Block, Module, Region, Value, format_shape
from tensorkiln.runtime import lowering
from tensorkiln.runtime.interpreter import Interpreter
from tensorkiln.runtime.kernels import Kernel
from tensorkiln.runtime.padding.dispatch import PaddedPrograms, has_dynamic_length
from tensorkiln.runtime.padding.sizes import Shapes
from tensorkiln.runtime.passes.calls import CallGraph
from tensorkiln.runtime.passes.saved_model import lower_saved_model

if TYPE_CHECKING:
    from tensorkiln.runtime.batching import Batcher
    from tensorkiln.runtime.profile import Profile

MAX_SPECIALIZATIONS = 16  # Of one function. Beyond this, the one used longest ago goes.


class Executor:
    """It takes `module` for its own. One that is lowered already runs as it is."""

    def __init__(self, module: Module, threads: int = 1, profile: Profile | None = None) -> None:
        self.state: dict[Any, Any] = {}
        self.threads, self.profile, self._module = threads, profile, module
        self._is_lowered = tfrt.is_lowered(module)
        if self._is_lowered:
            tfrt.check_version(module)
        else:
            lower_saved_model(module)
        self.is_stateful = bool(module.attributes.get(tfrt.IS_STATEFUL))
        self.is_stateful |= not self._is_lowered and CallGraph(module).is_stateful
        self.signatures = {each.key: each for each in _source_signatures(module)}
        self._state_lock, self._compiling = Lock(), RLock()
        self._has_state = False
        self._lowered: Interpreter | None = None
        self._entries: dict[str, Kernel] = {}
        self._batchers: dict[str, Batcher] = {}

    def entry(self, key: str) -> Kernel:
        """Returns a signature as a thread-safe function from arrays to arrays, in order."""
        function = self._function(self.signatures[key].function.sym_name)

        def serialized(*arrays: Array) -> list[Array]:
            with self._state_lock:  # A variable may keep an input, which its owner may then change.
                return function(*[array.copy() for array in arrays])

        return serialized if self.is_stateful else function

    def batcher(self, name: str, settings: Mapping[str, Any]) -> Batcher:
        """Returns the queue that all batch ops of one function share."""
        from tensorkiln.runtime.batching import Batcher, Limits

        if name not in self._batchers:
            self._batchers[name] = Batcher(self._function(name), Limits.of_op(settings))
        return self._batchers[name]

    def _function(self, name: str) -> Kernel:
        with self._compiling:
            if name not in self._entries:
                self._entries[name] = self._compile_or_defer(name)
            return self._entries[name]

    def _compile_or_defer(self, name: str) -> Kernel:
        if self._is_lowered:
            self._lowered = self._lowered or self._loaded(self._module)
            return self._lowered.entry(name)
        function = self._module.symbols()[name]
        assert isinstance(function, Func)
        if all(x.tensor.is_static for x in function.arguments):
            return self._loaded(self._lower(name, ())).entry(name)
        padded = None
        if has_dynamic_length(function) and not self.is_stateful:
            padded = PaddedPrograms(lowering.folded(self._module, name), self.threads)

        @lru_cache(MAX_SPECIALIZATIONS)
        def place_for(*shapes: tuple[int, ...]) -> list[Kernel]:
            """Returns the cache slot for these shapes, which is empty until they are compiled."""
            return []

        def dispatch(*arrays: Array) -> list[Array]:
            shapes = tuple([getattr(array, "shape", ()) for array in arrays])  # A handle is a str.
            if padded and (program := padded.program_for(shapes)):
                return (self.profile.of_native(program) if self.profile else program)(*arrays)
            place = place_for(*shapes)
            if not place:
                with self._compiling:  # Threads that bring the same new shapes compile once.
                    place[:] = place or [self._specialize(name, shapes)]
            return place[0](*arrays)

        return dispatch

    def _specialize(self, name: str, shapes: Shapes) -> Kernel:
        try:
            module = self._lower(name, shapes)
        except ModelError as error:
            if any(isinstance(op, common.Branch) for op in self._module.walk()):
                # The fault may lie in a branch that these inputs never take.
                return self._loaded(self._lower(name, ())).entry(name)
            written = ", ".join(map(format_shape, shapes))
            raise DataError(f"the model cannot take inputs of shape {written}: {error}") from error
        return self._loaded(module).entry(name)

    def _lower(self, name: str, shapes: Shapes) -> Module:
        module = lowering.specialized(self._module, name, shapes)
        lowering.lower(module, threads=self.threads)
        return module

    def _loaded(self, module: Module) -> Interpreter:
        interpreter = Interpreter(module, self)
        interpreter.initialize(with_state=not self._has_state)
        self._has_state = True
        return interpreter


def _source_signatures(module: Module) -> list[Signature]:
    """Returns the signatures with their types from before lowering, and without chains."""
    if not tfrt.is_lowered(module):
        return signatures(module)
    stand_ins = []
    for function in functions(module):
        if (type := function.attributes.get(tfrt.SOURCE_TYPE)) is not None:
            block = Block(type.inputs)
            block.append(Return([*map(Value, type.results)]))
            stand_in = Func.build((), function.attributes, (), [Region(block)])
            chains = len(function.arguments) - len(type.inputs)
            stand_in.arg_attrs = function.arg_attrs[chains:]
            stand_in.res_attrs = function.res_attrs[chains:]
            stand_ins.append(stand_in)
    return signatures(Module.of(*stand_ins))
