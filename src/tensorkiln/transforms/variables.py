"""Stored variables become constants, or, where the model writes them, resource variables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from tensorkiln.dialects import tf
from tensorkiln.dialects.func import BOUND_INPUT, EXPORTED_NAMES, Func, Return, functions
from tensorkiln.ir import Module, ShapeAttribute, Value, const
from tensorkiln.rewrite import register_pass
from tensorkiln.transforms.control_flow.liveness import remove_unobserved

Declared = TypeVar("Declared", bound=tf.Declaration)


@register_pass("tf-saved-model-optimize-global-tensors")
def optimize_global_tensors(module: Module) -> None:
    """Remove the globals that nothing uses, and mark those that are only read as immutable."""
    unused = {}
    for variable, arguments in _bindings(module, tf.GlobalTensor).items():
        users = [user for argument in arguments for user in argument.users]
        if EXPORTED_NAMES in variable.attributes:
            continue  # It has users outside the model.
        if not users:
            unused[variable] = arguments
        elif all(isinstance(user, tf.VariableReader) for user in users):
            variable.attributes.pop("is_mutable", None)
    _erase(module, unused)


@register_pass("tf-saved-model-freeze-global-tensors")
def freeze_global_tensors(module: Module, *, allow_mutable_tensors: bool = False) -> None:
    """Replace each read of an immutable global by its value."""
    frozen = {}
    for variable, arguments in _bindings(module, tf.GlobalTensor).items():
        reads = [user for argument in arguments for user in argument.users]
        if not variable.is_mutable and all(isinstance(op, tf.ReadVariableOp) for op in reads):
            frozen[variable] = arguments
            for read in reads:
                read.result.name = variable.loc or read.result.name
                read.replace_with([const(variable.value, variable.type.element)])
        elif not allow_mutable_tensors:
            raise variable.error(f"'{variable.sym_name}' is not only read, so it cannot be frozen")
    _erase(module, frozen)


@register_pass("tf-saved-model-freeze-assets")
def freeze_assets(module: Module) -> None:
    """Replace each argument that is bound to an asset by the file's name."""
    bindings = _bindings(module, tf.Asset)
    for asset, arguments in bindings.items():
        for argument in arguments:
            _define(argument, const(asset.filename.encode()))
    _erase(module, bindings)


@register_pass("tf-saved-model-lower-globals-to-variables")
def lower_globals(module: Module) -> None:
    """Make each global a variable, which the initializer assigns before it does anything else."""
    bindings, writes = _bindings(module, tf.GlobalTensor), []
    for variable, arguments in bindings.items():
        type = variable.type
        handle = tf.VarHandleOp(type.element, ShapeAttribute(type.shape), variable.sym_name)
        writes.append(tf.AssignVariableOp(handle.result, const(variable.value, type.element)))
        handle.loc = writes[-1].loc = variable.loc
        for argument in arguments:
            _define(argument, handle.clone().result)
    if writes:
        block = _initializer(module).body.block
        block.insert(writes, block.first)
    _erase(module, bindings)


@register_pass("tf-saved-model-freeze-variables")
def freeze_variables(module: Module) -> None:
    """Make constants of the globals that are only read, and variables of the others."""
    remove_unobserved(module)
    optimize_global_tensors(module)
    freeze_global_tensors(module, allow_mutable_tensors=True)
    freeze_assets(module)
    lower_globals(module)


def _initializer(module: Module) -> Func:
    for op in module.body.block:
        if isinstance(op, tf.SessionInitializer) and op.initializers:
            function = module.symbols()[op.initializers[0]]
            assert isinstance(function, Func)
            return function
    function = Func.empty(tf.INITIALIZER, ())
    function.body.block.append(Return([]))
    tf.add_initializer(module, function)
    return function


def bound_arguments(function: Func) -> Iterator[tuple[Value, str]]:
    for argument in function.arguments:
        if name := function.argument_attributes(argument.index).get(BOUND_INPUT):
            yield argument, name


def _bindings(module: Module, kind: type[Declared]) -> dict[Declared, list[Value]]:
    """Returns the arguments that are bound to each global of this kind."""
    named = {name: op for name, op in module.symbols().items() if isinstance(op, kind)}
    bindings: dict[Declared, list[Value]] = {op: [] for op in named.values()}
    for function in functions(module):
        for argument, name in bound_arguments(function):
            if name in named:
                bindings[named[name]].append(argument)
    return bindings


def _define(argument: Value, value: Value) -> None:
    """Computes `value` at the start of the argument's function, to use in its place."""
    assert argument.block is not None and value.op is not None
    argument.block.insert([value.op], argument.block.first)
    argument.replace_uses(value)


def _erase(module: Module, bindings: dict[Declared, list[Value]]) -> None:
    for declaration in bindings:
        declaration.erase()
    unbound = {argument for arguments in bindings.values() for argument in arguments}
    for function in functions(module):
        erase_arguments(function, unbound)


def erase_arguments(function: Func, erased: set[Value]) -> None:
    """Erases them all at once, since each erasure would renumber the rest."""
    if not erased.isdisjoint(function.arguments):
        kept = [argument for argument in function.arguments if argument not in erased]
        function.arg_attrs = tuple(function.argument_attributes(x.index) for x in kept)
        function.arguments[:] = kept
        for index, argument in enumerate(kept):
            argument.index = index
