"""Stored variables become constants, or, where the model writes them, resource variables."""

from __future__ import annotations

from collections.abc import Iterator

from tensorkiln.dialects import tf
from tensorkiln.dialects.func import BOUND_INPUT, EXPORTED_NAMES, Func, Return, functions
from tensorkiln.ir import Module, Op, ShapeAttribute, Value, const
from tensorkiln.passes.control_flow.liveness import remove_unobserved
from tensorkiln.rewrite import register_pass


@register_pass("tf-saved-model-dedup-bound-input-binding-pass")
def merge_bound_inputs(module: Module) -> None:
    """Leave each function one argument for each global."""
    for function in functions(module):
        last: dict[str, Value] = {}
        for argument, name in _bound_arguments(function):
            if name in last:
                last[name].replace_uses(argument)
                function.erase_argument(last[name].index)
            last[name] = argument


@register_pass("tf-saved-model-optimize-global-tensors")
def optimize_global_tensors(module: Module) -> None:
    """Remove the globals that nothing uses, and mark those that are only read as immutable."""
    for variable, bindings in _bindings(module, tf.GlobalTensor).items():
        users = [user for _, argument in bindings for user in argument.users]
        if EXPORTED_NAMES in variable.attributes:
            continue  # Its users are outside the model.
        if not users:
            _erase(variable, bindings)
        elif all(isinstance(user, tf.VariableReader) for user in users):
            variable.attributes.pop("is_mutable", None)


@register_pass("tf-saved-model-freeze-global-tensors")
def freeze_global_tensors(module: Module, *, allow_mutable_tensors: bool = False) -> None:
    """Replace each read of an immutable global by its value."""
    for variable, bindings in _bindings(module, tf.GlobalTensor).items():
        assert isinstance(variable, tf.GlobalTensor)
        reads = [user for _, argument in bindings for user in argument.users]
        if variable.is_mutable or not all(isinstance(op, tf.ReadVariableOp) for op in reads):
            if allow_mutable_tensors:
                continue
            raise variable.error(f"'{variable.sym_name}' is not only read, so it cannot be frozen")
        for read in reads:
            value = const(variable.value, variable.type.element)
            read.replace([value])
            value.name = variable.loc or value.name
        _erase(variable, bindings)


@register_pass("tf-saved-model-freeze-assets")
def freeze_assets(module: Module) -> None:
    """Replace each argument that is bound to an asset by the file's name."""
    for asset, bindings in _bindings(module, tf.Asset).items():
        for _, argument in bindings:
            _define(argument, const(asset.attributes["filename"].encode()))
        _erase(asset, bindings)


@register_pass("tf-saved-model-lower-globals-to-variables")
def lower_globals(module: Module) -> None:
    """Make each global a variable, which the initializer assigns before it does anything else."""
    for variable, bindings in _bindings(module, tf.GlobalTensor).items():
        assert isinstance(variable, tf.GlobalTensor)
        type = variable.type
        handle = tf.VarHandleOp(type.element, ShapeAttribute(type.shape), variable.sym_name)
        for _, argument in bindings:
            _define(argument, handle.clone().result)
        block = _initializer(module).body.block
        first = tf.AssignVariableOp(handle.result, const(variable.value, type.element))
        block.insert([first], block.first, variable.loc)
        _erase(variable, bindings)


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


def _bound_arguments(function: Func) -> Iterator[tuple[Value, str]]:
    """Last first, since erasing an argument renumbers those after it."""
    for argument in function.arguments[::-1]:
        if name := function.argument_attributes(argument.index).get(BOUND_INPUT):
            yield argument, name


def _bindings(module: Module, kind: type[Op]) -> dict[Op, list[tuple[Func, Value]]]:
    """For each global of this kind, last first, the arguments that are bound to it."""
    named = {name: op for name, op in module.symbols().items() if isinstance(op, kind)}
    bindings: dict[Op, list[tuple[Func, Value]]] = {op: [] for op in reversed(named.values())}
    for function in functions(module):
        for argument, name in _bound_arguments(function):
            if name in named:
                bindings[named[name]].append((function, argument))
    return bindings


def _define(argument: Value, value: Value) -> None:
    """Compute `value` at the start of the argument's function, to use in its place."""
    assert argument.block is not None and value.op is not None
    argument.block.insert([value.op], argument.block.first)
    argument.replace_uses(value)


def _erase(declaration: Op, bindings: list[tuple[Func, Value]]) -> None:
    for function, argument in bindings:
        function.erase_argument(argument.index)
    declaration.erase()
