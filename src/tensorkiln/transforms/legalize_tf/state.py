"""Variables that the model writes, and the initializer that gives them their first values."""

from __future__ import annotations

from tensorkiln.dialects import tf, tfl
from tensorkiln.dialects.func import EXPORTED_NAMES, INITIALIZER_TYPE, Func, signatures
from tensorkiln.ir import STRING, Module, Op, Symbol
from tensorkiln.rewrite import register_pass, require, rule


@rule
def legalize_handle(op: tf.VarHandleOp) -> Op:
    """tf.VarHandleOp  ->  tfl.var_handle"""
    names = {"container": op.attributes.get("container", ""), "shared_name": op.shared_name}
    return tfl.VarHandle.build((), names, [op.result.type])


@rule
def legalize_read(op: tf.ReadVariableOp) -> Op:
    """tf.ReadVariableOp  ->  tfl.read_variable"""
    require(op.result.tensor.is_static, "a variable that the model writes needs a fixed shape")
    require(op.result.element is not STRING, "LiteRT's variables cannot hold strings")
    return tfl.ReadVariable.build([op.resource], {}, [op.result.type])


@rule
def legalize_assign(op: tf.AssignVariableOp) -> Op:
    """tf.AssignVariableOp  ->  tfl.assign_variable"""
    return tfl.AssignVariable(op.resource, op.value)


@register_pass("tfl-insert-call-once-op")
def insert_call_once(module: Module) -> None:
    """Have each signature start by running the initializers, which LiteRT does only once."""
    symbols = module.symbols()
    for op in module.body.block:
        if not isinstance(op, tf.SessionInitializer):
            continue
        for name in reversed(op.initializers):
            function = symbols.get(name)
            if not isinstance(function, Func) or function.arguments:
                raise op.error(f"'{name}' is not a function without arguments")
            function.sym_visibility = "private"
            function.attributes.pop(EXPORTED_NAMES, None)
            function.attributes.pop(INITIALIZER_TYPE, None)
            if function.body.block.first is function.body.block.last:
                function.erase()
                continue
            for caller in dict.fromkeys(each.function for each in signatures(module)):
                block = caller.body.block
                block.insert([tfl.CallOnce(Symbol(name))], block.first)
        op.erase()
