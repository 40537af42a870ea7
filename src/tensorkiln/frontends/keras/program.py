"""The module that a model's layers are translated into."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.func import BOUND_INPUT, DEFAULT_SIGNATURE, Func, Return
from tensorkiln.errors import ModelError
from tensorkiln.frontends.keras.files import Archive, SavedFile
from tensorkiln.ir import UNIT, Block, Module, Op, Scalar, Symbol, Tensor, Value

MAX_CALLS = 200_000


class Program:
    """The state that the layers of one model share while they are translated."""

    def __init__(self, saved: SavedFile) -> None:
        self.version, self.is_archive = saved.version, isinstance(saved, Archive)
        self.half_pixel_centers = saved.half_pixel_centers
        self.main = Func.empty("main", ())
        self.block = self.main.body.block  # Where ops go at present.
        self.masks: dict[Value, Expr] = {}  # Keras hangs these on the tensors themselves.
        self._calls = 0
        self._variables: list[tf.GlobalTensor] = []
        self._table_imports: list[Op] = []

    def count_call(self) -> None:
        """Counts a call against the limit: nested wrappers and models can double the work."""
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise ModelError(f"the model has over {MAX_CALLS} layers and calls of layers")

    def add_input(self, name: str, type: Tensor) -> Expr:
        argument = self.main.body.block.add_argument(type)
        argument.name = name
        return Expr(argument)

    def add_variable(self, name: str, shape: tuple[int, ...], element: Scalar) -> Value:
        """Returns the handle of a new variable that starts as zeros."""
        zeros = np.broadcast_to(np.zeros((), element.dtype), shape)
        symbol = f"{name}/state_{len(self._variables)}"
        self._variables.append(tf.GlobalTensor(symbol, zeros, Tensor(shape, element), UNIT))
        return self.main.body.block.add_argument(self._variables[-1].handle_type)

    def add_table(self, name: str, keys: Expr, values: Expr) -> Value:
        """Returns the handle of a new table, which is filled when the model is loaded."""
        table = tf.HashTableV2(keys.element, values.element, f"{name}/{len(self._table_imports)}")
        self._table_imports.append(tf.LookupTableImportV2(table.result, keys.value, values.value))
        return table.clone().result

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    def finish(self, outputs: Sequence[Expr], output_names: Sequence[str]) -> Module:
        main, bound = self.main, [{BOUND_INPUT: Symbol(x.sym_name)} for x in self._variables]
        main.body.block.append(Return([y.value for y in outputs]))
        input_names = [x.name for x in main.arguments[: len(main.arguments) - len(bound)]]
        main.arg_attrs = (*({} for _ in input_names), *bound)
        main.export(DEFAULT_SIGNATURE, input_names, output_names)
        module = Module.of(*self._variables, main)
        if self._table_imports:
            initializer = Func.empty(tf.INITIALIZER, ())
            initializer.body.block.insert([*self._table_imports, Return([])], None)
            tf.add_initializer(module, initializer)
        return module
