"""Assembles the module: a function for each signature, one for the initializer, and globals."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path

from tensorkiln.dialects import tf
from tensorkiln.dialects.func import BOUND_INPUT, EXPORTED_NAMES, Func, Return
from tensorkiln.errors import ModelError
from tensorkiln.frontends.tensorflow.graph import Graph, Node
from tensorkiln.frontends.tensorflow.library import Library
from tensorkiln.frontends.tensorflow.reference_ops import VARIABLES, variable_handle
from tensorkiln.frontends.tensorflow.translate import Translator
from tensorkiln.ir import (
    RESOURCE,
    UNIT,
    Array,
    Module,
    Symbol,
    Tensor,
    UnknownOp,
    Value,
    const,
    shapes_agree,
)
from tensorkiln.rewrite import erase_if_dead


class ModuleBuilder:
    """Builds the module. `stored` gives variables' values; `constants` replace nodes by name."""

    def __init__(
        self,
        library: Library,
        assets: Path | None = None,
        stored: Callable[[Node], Array | None] = lambda _: None,
        constants: Mapping[str, Array] = {},
    ) -> None:
        self._library, self._assets = library, assets
        self._stored, self._constants = stored, constants
        self._globals: dict[str, tf.GlobalTensor] = {}
        self._signatures: dict[Hashable, Func] = {}
        self.module = Module.of()
        self.module.attributes[tf.SAVED_MODEL_SEMANTICS] = UNIT

    def add_signature(
        self, key: str, graph: Graph, inputs: Sequence[tuple[str, Tensor]], outputs: Sequence[str]
    ) -> None:
        """Adds a signature. A function that Keras exports under two keys is translated once."""
        identity = graph.outline(), tuple(inputs), tuple(outputs)
        if identity in self._signatures:
            self._signatures[identity].attributes[EXPORTED_NAMES] += (key,)
            return
        function = self._signatures[identity] = self.function(key, graph, [x for _, x in inputs])
        function.export(key, [name for name, _ in inputs], outputs)
        for argument, (name, _) in zip(function.arguments, inputs):
            argument.name = name
        self.module.body.block.append(function)

    def add_initializer(self, targets: Sequence[str]) -> None:
        function = self.function(tf.INITIALIZER, self._library.graph((), (), targets), ())
        if function.body.block.first is not function.body.block.last:
            tf.add_initializer(self.module, function)

    def finish(self) -> Module:
        """Refuses a variable that is read, but that nothing ever gives a value."""
        ops = list(self.module.walk())
        if any(isinstance(op, UnknownOp) for op in ops):
            erase_if_dead(ops)  # One that only a print or an assert uses would stop the evaluator.
        handles = [op for op in ops if isinstance(op, tf.VarHandleOp)]
        assigned = {
            handle.shared_name
            for handle in handles
            if any(isinstance(user, tf.AssignVariableOp) for user in handle.result.users)
        }
        for handle in handles:
            if handle.result.users and handle.shared_name not in assigned:
                raise ModelError(
                    f"the variable '{handle.shared_name}' has no value in the file. "
                    "Freeze the graph, or export a SavedModel that tracks the variable."
                )
        return self.module

    def function(self, name: str, graph: Graph, types: Sequence[Tensor]) -> Func:
        """Builds a function, with each variable it uses as a last argument bound to a global."""
        function = Func.empty(name, types)
        block, bound = function.body.block, dict[str, Value]()
        top_level = set(graph.nodes)

        def bind(node: Node) -> Value | None:
            if node not in top_level:
                return None
            if node.name in self._constants and node.get("dtype") is not RESOURCE:
                return self._constant(node, function)
            if (variable := self._global(node)) is None:
                return None
            if variable.sym_name not in bound:
                bound[variable.sym_name] = block.add_argument(variable.handle_type)
            return bound[variable.sym_name]

        translator = Translator(self._library.op_defs, self._assets, bind)
        block.append(Return(translator.translate_function(graph, block)))
        for number, (call, callee) in enumerate(translator.batch_calls):
            callee.sym_name = f"{name}/batch_{number}"
            call.f = Symbol(callee.sym_name)
            self.module.body.block.append(callee)
        function.arg_attrs = (*({} for _ in types), *({BOUND_INPUT: Symbol(x)} for x in bound))
        return function

    def _constant(self, node: Node, function: Func) -> Value:
        value = const(self._constants[node.name])
        assert value.op is not None
        function.body.block.insert([value.op], None, node.name)
        return value

    def _global(self, node: Node) -> tf.GlobalTensor | None:
        if node.op in VARIABLES:
            handle = variable_handle(node)
            name, type = handle.shared_name, tf.variable_type(handle.result)
        elif node.name in self._constants:  # A variable that a live function captured.
            name, type = node.name, Tensor.of(self._constants[node.name])
        else:
            return None
        if name not in self._globals:
            value = self._stored(node) if node.op in VARIABLES else self._constants[name]
            if value is None:
                return None
            if value.dtype != type.element.dtype or not shapes_agree(value.shape, type.shape):
                raise node.error(f"it is a {type}, but the checkpoint's is {Tensor.of(value)}")
            self._globals[name] = tf.GlobalTensor(f"variables/{name}", value, type, UNIT)
            self.module.body.block.insert([self._globals[name]], None, node.name)
        return self._globals[name]
