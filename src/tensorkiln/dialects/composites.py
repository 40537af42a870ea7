"""Python functions that define an op in terms of others, and the libraries that hold them."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from tensorkiln.dialects import tfr
from tensorkiln.dialects.builder import Expr, tensor
from tensorkiln.errors import TensorkilnError
from tensorkiln.ir import (
    MALFORMED,
    Block,
    Declined,
    Element,
    Machine,
    Op,
    Tensor,
    Type,
    UnknownOp,
    Value,
    refined_type,
    shapes_agree,
)

Function = TypeVar("Function", bound=Callable[..., Any])

LAYER_DIALECT = "keras"  # Of the ops that stand for custom layers.
_TAKES_ANY_KEYWORD = 0x08  # A flag of code objects.


class Composite:
    """Positional parameters are the op's operands, and keyword-only ones its attributes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def trace(self, op: Op, types: Sequence[Type] | None = None) -> tfr.Func:
        """Traces the definition for this one use, with its types, constants and attributes."""
        block = Block(types or [x.type for x in op.inputs])
        operands = [
            Expr(argument) if x.constant is None else tensor(x.constant, x.element)
            for x, argument in zip(op.inputs, block.arguments)
        ]
        try:
            results = self.call(op, operands)
        except MALFORMED as error:
            raise op.error(str(error)) from error
        return tfr.Func.of(tfr.function_name(op.name), block, (x.value for x in results))

    def call(self, op: Op, operands: list[Expr]) -> list[Expr]:
        returned = self.function(*operands, **self.attributes_of(op))
        return list(returned) if isinstance(returned, list | tuple) else [returned]

    def attributes_of(self, op: Op) -> dict[str, Any]:
        """Returns the attributes that the function asks for."""
        code, attributes = self.function.__code__, op.fields.defaults | op.attributes
        if code.co_flags & _TAKES_ANY_KEYWORD:
            return attributes
        wanted = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        return {name: attributes[name] for name in wanted if name in attributes}

    def expand(self, op: Op) -> list[Value]:
        """Returns detached ops that compute `op`'s results from its operands."""
        body = self.trace(op).body
        mapping = dict(zip(body.arguments, op.inputs))
        *_, end = [inner.clone(mapping) for inner in body.block]
        return end.inputs


class UserComposite(Composite):
    """Whatever goes wrong in a user's function is reported with its file and line."""

    def call(self, op: Op, operands: list[Expr]) -> list[Expr]:
        try:
            results = super().call(op, operands)
        except Declined:
            raise
        except Exception as error:
            raise self._error(op, f"failed: {describe(error)}", error) from error
        if not results or not all(isinstance(x, Expr) for x in results):
            raise self._error(op, "must return a tensor or a list of tensors")
        if not op.name.startswith(f"{LAYER_DIALECT}."):  # A layer's result types are a guess.
            self._check_attributes(op)
            if op.results:  # Else the source states no types.
                self._check_types(op, [x.value.tensor for x in results])
        return results

    def _check_attributes(self, op: Op) -> None:
        """Refuses attributes that the function overlooks: they could change the op's meaning."""
        taken = self.attributes_of(op).keys() | op.fields.kinds.keys()
        if overlooked := [name for name in meaningful_attributes(op) if name not in taken]:
            names = ", ".join(overlooked)
            raise self._error(op, f"lacks keyword-only parameters for the attributes {names}")

    def _check_types(self, op: Op, types: list[Tensor]) -> None:
        stated = [x.tensor for x in op.results]
        if len(types) != len(stated) or not all(
            a.element == b.element and shapes_agree(a.shape, b.shape) for a, b in zip(types, stated)
        ):
            raise self._error(op, f"returns {types}, where the model expects {stated}")

    def _error(self, op: Op, cause: str, error: Exception | None = None) -> TensorkilnError:
        code = self.function.__code__
        line = (error and line_of(error, code.co_filename)) or code.co_firstlineno
        return op.error(f"its composite ({code.co_filename}:{line}) {cause}")


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, TensorkilnError) else f"{type(error).__name__}: {error}"


def line_of(error: BaseException, file: str) -> int | None:
    """Returns the last line of `file` that ran before `error`."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    return lines[-1] if lines else None


def meaningful_attributes(op: Op) -> list[str]:
    """Returns the attributes, less those for placement or the operands' types and number."""

    def is_types(value: Any) -> bool:
        items = value if isinstance(value, tuple) and value else [value]
        return all(isinstance(item, Element) for item in items)

    return [
        name
        for name, value in op.attributes.items()
        if not (name.startswith("_") or name in ("device", "N") or is_types(value))
    ]


class Library(dict[str, Composite]):
    """Composites by the name of the op that they define, without its dialect."""

    def __init__(self, kind: type[Composite] = Composite) -> None:
        self.kind = kind

    def define(self, *names: str) -> Callable[[Function], Function]:
        """Returns a decorator that keeps the function, so definitions can call each other."""

        def register(function: Function) -> Function:
            self.update(dict.fromkeys(names, self.kind(function)))
            return function

        return register

    def find(self, op: Op) -> Composite | None:
        return self.get(op.name.partition(".")[2])


USERS = Library(UserComposite)


def defined_for(op: Op) -> Composite | None:
    """Returns the user's definition. A known op needs its full name: a layer may be `Pad` too."""
    is_foreign = isinstance(op, UnknownOp | Composed) and op.name.startswith("tf.")
    return USERS.get(op.name) or (USERS.find(op) if is_foreign else None)


class Composed(Op):
    """An op without a class, whose types and meaning come from the user's composite."""

    values: list[Value]
    composite: ClassVar[Composite]
    foldable = False

    @staticmethod
    def standing_for(unknown: Op, composite: Composite) -> Composed:
        """Returns the op with a class of its own, so that passes can rebuild it like any other."""
        members = {"name": unknown.name, "composite": composite}
        kind: type[Composed] = type(Composed.__name__, (Composed,), members)
        types = [x.type for x in unknown.results]
        return kind.build(unknown.operands, unknown.attributes, types, loc=unknown.loc)

    def infer(self) -> Sequence[Type]:
        stated = [x.type for x in self.results]
        try:
            return list(map(refined_type, stated, self.composite.trace(self).function_type.results))
        except Declined:
            return stated

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        types = [x.tensor.with_shape(array.shape) for x, array in zip(self.inputs, operands)]
        try:
            return machine.run(self.composite.trace(self, types).body, operands)
        except Declined as reason:
            raise self.error(str(reason)) from None
