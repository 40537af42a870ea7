"""Runs the bytecode of one lowered module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkiln.dialects import common, tfrt
from tensorkiln.dialects.func import INITIALIZER_TYPE, Func, functions
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator, execute
from tensorkiln.ir import MALFORMED, OPS, Module, Op, Region
from tensorkiln.runtime import bytecode
from tensorkiln.runtime.kernels import FACTORIES, Kernel
from tensorkiln.runtime.streams import abandon

if TYPE_CHECKING:
    from tensorkiln.runtime.executor import Executor

_MALFORMED = (*MALFORMED, AttributeError, RecursionError)  # Lowered text may be written by hand.


class Interpreter:
    """Variables and tables are the host's. Hoisted values and the ops that fall back are its own.

    Registers belong to a call, so any number of threads may run one function at once.
    """

    def __init__(self, module: Module, host: Executor) -> None:
        self.host, self.state = host, host.state
        self.resources: dict[int, Any] = {}
        self._module, self._code = module, bytecode.Bytecode(module)
        self._ops: dict[int, Op] = {}
        self._linked: dict[str, Kernel] = {}
        has_chains = tfrt.FALLBACK_INIT in self._code.functions  # tfrt has; mlrt has not.
        self._chain = [None] if has_chains else []

    def initialize(self, *, with_state: bool) -> None:
        """Runs the initializers. Only the first of the modules that share state sets it up."""
        for op in self._module.body.block if with_state else ():
            if not isinstance(op, Func):
                execute(op, self, [])
        for function in functions(self._module):
            kind = function.attributes.get(INITIALIZER_TYPE)
            if kind and (with_state or kind in ("fallback_init", "resource_init")):
                self.entry(function.sym_name)()

    def entry(self, name: str) -> Kernel:
        """Returns a function for outside callers: it has no chain, and they own its results."""
        function, chain = self._code.functions[name], self._chain
        try:
            match function.kernels:
                case [only] if self._is_whole_function(only, function):
                    return self._kernel(only)
            linked = self.function(name)
        except _MALFORMED as error:
            raise ModelError(f"the function '{name}' is malformed: {error}") from error

        def enter(*arguments: Any) -> list[Any]:
            try:
                with np.errstate(all="ignore"):
                    results = linked(*chain, *arguments)[len(chain) :]
            except _MALFORMED as error:
                raise ModelError(f"in the function '{name}': {error}") from error
            return [np.array(result, order="C") for result in results]

        return enter

    def _is_whole_function(self, kernel: bytecode.Kernel, function: bytecode.Function) -> bool:
        """Returns whether one native call is all of it, so that callers can have that directly."""
        skip = len(self._chain)
        ends = function.inputs[skip:], function.outputs[skip:]
        is_native = self._code.kernel_names[kernel.code] == tfrt.NativeCall.name
        return is_native and (kernel.arguments, kernel.results) == ends

    def function(self, name: str) -> Kernel:
        if name not in self._linked:
            self._linked[name] = self._link(self._code.functions[name])
        return self._linked[name]

    def op(self, key: int, node: tfrt.NodeDef) -> Op:
        if key not in self._ops:
            op = self._ops[key] = tfrt.op_of(node)
            if isinstance(op, common.Random):
                op.start_sequence()
        return self._ops[key]

    def _kernel(self, kernel: bytecode.Kernel) -> Kernel:
        name = self._code.kernel_names[kernel.code]
        factory = next(filter(None, map(FACTORIES.get, OPS.get(name, Op).__mro__)), None)
        if factory is None:
            raise ModelError(f"{name} is not a kernel, though the module is lowered")
        attributes = {k: self._code.attributes[place] for k, place in kernel.attributes.items()}
        return factory(self, **attributes)

    def _link(self, function: bytecode.Function) -> Kernel:
        _, count, inputs, outputs, kernels = function
        steps = [(self._kernel(x), x.arguments, x.results, _freed_by(x)) for x in kernels]

        def run(*arguments: Any) -> list[Any]:
            registers: list[Any] = [None] * count
            for register, value in zip(inputs, arguments, strict=True):
                registers[register] = value
            try:
                for kernel, read, written, freed in steps:
                    for register, value in zip(written, kernel(*[registers[x] for x in read])):
                        registers[register] = value
                    for register in freed:
                        registers[register] = None
            except BaseException as error:
                abandon(registers, error)
                raise
            return [registers[x] for x in outputs]

        return run

    # What ops that fall back ask of a `Machine`.

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]:
        return self.function(function)(*self._chain, *arguments)[len(self._chain) :]

    def run(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        """Evaluates a region. By now only a composite has one: the definition that it traces."""
        return Evaluator(Module.of()).run(region, arguments)


def _freed_by(kernel: bytecode.Kernel) -> list[int]:
    freed = [x for x, is_last in zip(kernel.arguments, kernel.last_uses) if is_last]
    return [*freed, bytecode.DISCARD] if bytecode.DISCARD in kernel.results else freed
