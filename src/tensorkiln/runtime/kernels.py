"""What each op of the tfrt and mlrt dialects does.

A factory takes the op's attributes once, and gives a function from its arguments to its results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkiln.dialects import common, mlrt, tfrt
from tensorkiln.dialects.func import Call, Func
from tensorkiln.evaluate import execute
from tensorkiln.ir import Array, Op
from tensorkiln.runtime import native
from tensorkiln.runtime.streams import Handle, Part, Promise

if TYPE_CHECKING:
    from tensorkiln.runtime.interpreter import Interpreter

Kernel = Callable[..., list[Any]]
Factory = Callable[..., Kernel]

SMALL_BYTES = 256
FACTORIES: dict[type[Op], Factory] = {}  # An op has that of its nearest base.


def _kernel_of(*kinds: type[Op]) -> Callable[[Factory], Factory]:
    def register(factory: Factory) -> Factory:
        FACTORIES.update(dict.fromkeys(kinds, factory))
        return factory

    return register


@_kernel_of(tfrt.NativeCall)
def _native_call(machine: Interpreter, callee: Func, **_: Any) -> Kernel:
    program, profile = native.compile_function(callee, machine.host.threads), machine.host.profile
    return program if profile is None else profile.of_native(program)


@_kernel_of(tfrt.CreateOp)
def _create(machine: Interpreter, node_def: tfrt.NodeDef, op_key: int, **_: Any) -> Kernel:
    machine.op(op_key, node_def)
    return lambda chain: [chain]


@_kernel_of(tfrt.Execute)
def _execute(machine: Interpreter, node_def: tfrt.NodeDef, op_key: int, **_: Any) -> Kernel:
    op, profile = machine.op(op_key, node_def), machine.host.profile
    absent = [place for place, operand in enumerate(op.operands) if operand is None]

    def run(*arguments: Any) -> list[Any]:
        operands = list(arguments)
        for place in absent:
            operands.insert(place, None)
        return execute(op, machine, operands)

    return run if profile is None else profile.of_fallback(op, run)


@_kernel_of(tfrt.ExecuteOpSeq)
def _execute_in_order(machine: Interpreter, **attributes: Any) -> Kernel:
    run = _execute(machine, **attributes)
    return lambda chain, *arguments: [chain, *run(*arguments)]


@_kernel_of(tfrt.Constant)
def _constant(machine: Interpreter, value: Array, **_: Any) -> Kernel:
    return lambda: [value]


@_kernel_of(tfrt.Store)
def _store(machine: Interpreter, index: int, **_: Any) -> Kernel:
    def store(value: Any) -> list[Any]:
        machine.resources[index] = value
        return []

    return store


@_kernel_of(tfrt.Fetch)
def _fetch(machine: Interpreter, indices: Sequence[int], **_: Any) -> Kernel:
    return lambda: [machine.resources[index] for index in indices]


@_kernel_of(tfrt.CopyIfSmall)
def _copy_if_small(machine: Interpreter, result_count: int, **_: Any) -> Kernel:
    def copy(value: Any) -> list[Any]:
        is_small = isinstance(value, np.ndarray) and value.nbytes <= SMALL_BYTES
        return [value.copy() if is_small else value for _ in range(result_count)]

    return copy


@_kernel_of(Call, tfrt.Call)
def _call(machine: Interpreter, callee: str, **_: Any) -> Kernel:
    return machine.function(callee)


@_kernel_of(tfrt.Cond)
def _cond(machine: Interpreter, then_branch: str, else_branch: str, **_: Any) -> Kernel:
    then, otherwise = machine.function(then_branch), machine.function(else_branch)
    return lambda test, *arguments: (then if common.is_true(test) else otherwise)(*arguments)


@_kernel_of(tfrt.Switch)
def _switch(machine: Interpreter, branches: Sequence[str], **_: Any) -> Kernel:
    functions = [machine.function(name) for name in branches]
    return lambda index, *arguments: common.picked(functions, index.item())(*arguments)


@_kernel_of(tfrt.Repeat)
def _repeat(machine: Interpreter, cond: str, body: str, **_: Any) -> Kernel:
    test, turn = machine.function(cond), machine.function(body)

    def repeat(*initial: Any) -> list[Any]:
        carried = list(initial)
        while common.is_true(test(*carried)[-1]):
            carried = turn(*carried)
        return carried

    return repeat


@_kernel_of(tfrt.Batched)
def _batch(machine: Interpreter, f: str, **settings: Any) -> Kernel:
    batcher = machine.host.batcher(f, settings)
    if not (segments := settings.get("operandSegmentSizes")):
        return lambda *arguments: batcher(arguments)
    with_rows = segments[0]
    return lambda *arguments: batcher(arguments[:with_rows], arguments[with_rows:])


@_kernel_of(mlrt.BatchFunction)
def _batch_into_futures(machine: Interpreter, result_count: int, **attributes: Any) -> Kernel:
    batch = _batch(machine, **attributes)

    def start(*arguments: Any) -> list[Any]:
        handle = Handle(batch, *arguments)
        return [Part(handle, place) for place in range(result_count)]

    return start


@_kernel_of(mlrt.Async)
def _async(machine: Interpreter, callee: str, **_: Any) -> Kernel:
    stream = machine.function(callee)
    return lambda *arguments: [Handle(stream, *arguments)]


@_kernel_of(mlrt.Allocate)
def _allocate(machine: Interpreter, num_futures: int, **_: Any) -> Kernel:
    def allocate() -> list[Any]:
        promises = [Promise() for _ in range(num_futures)]
        return [*promises, *(promise.future for promise in promises)]

    return allocate


@_kernel_of(mlrt.Fulfil)
def _fulfil(machine: Interpreter, **_: Any) -> Kernel:
    return lambda promise, *value: promise.keep(value)


@_kernel_of(mlrt.Wait)
def _wait(machine: Interpreter, **_: Any) -> Kernel:
    return lambda *futures: [value for future in futures for value in future.result()]
