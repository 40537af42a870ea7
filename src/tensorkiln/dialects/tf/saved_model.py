"""The `tf_saved_model` conventions: stored variables, assets, and functions that run first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects.func import BOUND_INPUT, EXPORTED_NAMES, INITIALIZER_TYPE, Func
from tensorkiln.dialects.tf.state import resource_type
from tensorkiln.ir import Array, Machine, Module, Op, OpaqueAttribute, Symbol, Tensor, Type

SAVED_MODEL_SEMANTICS = "tf_saved_model.semantics"
INITIALIZER = "__tf_saved_model_session_initializer"


class Declaration(Op):
    """An op of the module itself. It takes effect when the model is loaded."""

    pure = False

    def infer(self) -> Sequence[Type]:
        return ()


class GlobalTensor(Declaration, name="tf_saved_model.global_tensor"):
    """A variable and its first value. An argument that is bound to it is its handle."""

    sym_name: str
    value: Array
    type: Tensor
    is_mutable: OpaqueAttribute | None = None

    def infer(self) -> Sequence[Type]:
        if type(self.attributes.get("value")) is OpaqueAttribute:
            raise ValueError("its value is not an array of a known type")
        return ()

    @property
    def handle_type(self) -> Tensor:
        return resource_type(self.type)

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        machine.state[self.sym_name] = self.value
        return []


class Asset(Declaration, name="tf_saved_model.asset"):
    """A file of the model. An argument that is bound to it is its path."""

    sym_name: str
    filename: str

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return []


class SessionInitializer(Declaration, name="tf_saved_model.session_initializer"):
    initializers: tuple[Symbol, ...]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None and isinstance(self.parent, Module)
        symbols = self.parent.symbols()
        for name in self.initializers:
            bound = symbols[name].attributes.get("arg_attrs", ())
            machine.call(name, [str(attributes[BOUND_INPUT]) for attributes in bound])
        return []


def add_initializer(module: Module, function: Func) -> None:
    """Makes `function` run when the model is loaded. The module has no other such function."""
    function.attributes[EXPORTED_NAMES] = (function.sym_name,)
    function.attributes[INITIALIZER_TYPE] = "init_op"
    module.body.block.insert([function, SessionInitializer((Symbol(function.sym_name),))], None)
