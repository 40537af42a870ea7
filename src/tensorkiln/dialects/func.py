"""Functions, calls, and the signatures by which a model is called from outside."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensorkiln.dialects.stated import Stated
from tensorkiln.ir import (
    Block,
    FunctionType,
    Machine,
    Module,
    Op,
    Region,
    Symbol,
    Type,
    Value,
)

DEFAULT_SIGNATURE = "serving_default"
EXPORTED_NAMES = "tf_saved_model.exported_names"
INDEX_PATH = "tf_saved_model.index_path"
BOUND_INPUT = "tf_saved_model.bound_input"
INITIALIZER_TYPE = "tf_saved_model.initializer_type"
ENTRY_FUNCTION = "tf.entry_function"


class Terminator(Op):
    """Ends a block, and hands `values` to the op that owns it."""

    values: list[Value]
    is_terminator = True

    def infer(self) -> Sequence[Type]:
        return ()


class Return(Terminator, name="func.return"): ...


class Func(Op, name="func.func"):
    """A function. Its type follows its body; only a declaration stores `function_type`."""

    sym_name: str
    body: Region
    sym_visibility: str | None = None
    arg_attrs: tuple[dict[str, Any], ...] = ()
    res_attrs: tuple[dict[str, Any], ...] = ()
    pure = False
    is_isolated = True

    @classmethod
    def empty(cls, name: str, argument_types: Iterable[Type], *, private: bool = False) -> Func:
        return cls(name, Region(Block(argument_types)), "private" if private else None)

    def infer(self) -> Sequence[Type]:
        return ()

    @property
    def arguments(self) -> list[Value]:
        return self.body.arguments

    @property
    def returned(self) -> list[Value]:
        return self.body.yielded

    @property
    def type(self) -> FunctionType:
        stated: FunctionType | None = self.attributes.get("function_type")
        if stated is not None and (len(self.body.blocks) != 1 or self.body.block.last is None):
            return stated
        return FunctionType((x.type for x in self.arguments), (x.type for x in self.returned))

    @property
    def is_public(self) -> bool:
        return self.sym_visibility in (None, "public")

    def argument_attributes(self, index: int) -> dict[str, Any]:
        return self.arg_attrs[index] if index < len(self.arg_attrs) else {}

    def result_attributes(self, index: int) -> dict[str, Any]:
        return self.res_attrs[index] if index < len(self.res_attrs) else {}

    def erase_argument(self, index: int) -> None:
        self.body.block.erase_argument(index)
        self.arg_attrs = self.arg_attrs[:index] + self.arg_attrs[index + 1 :]

    def export(self, key: str, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Makes this a signature. Arguments after `inputs` are bound to globals, and stay so."""
        self.attributes.pop("sym_visibility", None)
        self.attributes[EXPORTED_NAMES] = (key,)
        bound = self.arg_attrs[len(inputs) :]
        self.arg_attrs = (*({INDEX_PATH: (name,)} for name in inputs), *bound)
        self.res_attrs = tuple({INDEX_PATH: (name,)} for name in outputs)


class CallLike(Stated):
    """Calls one function of the module with all its operands. `inline` expands these."""

    pure = False

    @property
    def target(self) -> str:
        raise NotImplementedError

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        return machine.call(self.target, operands)


class Call(CallLike, name="func.call"):
    callee: Symbol
    arguments: list[Value]

    @classmethod
    def to(cls, function: Func, arguments: Iterable[Value]) -> Call:
        return cls.build(arguments, {"callee": Symbol(function.sym_name)}, function.type.results)

    @property
    def target(self) -> str:
        return self.callee


class Signature(NamedTuple):
    key: str
    function: Func
    inputs: dict[str, Value]  # In order, without the arguments that are bound to globals.
    outputs: dict[str, Value]


def functions(module: Module) -> list[Func]:
    return [op for op in module.body.block if isinstance(op, Func) and op.body.blocks]


def signatures(module: Module) -> list[Signature]:
    """Returns the exported functions or, if there are none, the public ones, `main` first."""
    callable_ = [f for f in functions(module) if INITIALIZER_TYPE not in f.attributes]
    keyed = [(key, f) for f in callable_ for key in f.attributes.get(EXPORTED_NAMES, ())]
    for key, function in keyed:
        if not isinstance(key, str):
            raise function.error(f"its exported name {key} is not a string")
    if not keyed:
        public = sorted((f for f in callable_ if f.is_public), key=lambda f: f.sym_name != "main")
        keyed = [(f.sym_name if place else DEFAULT_SIGNATURE, f) for place, f in enumerate(public)]
    return [_signature(key, function) for key, function in keyed]


def distinct_signatures(module: Module) -> list[Signature]:
    """Returns one signature for each function, which may be exported under several keys."""
    first: dict[Func, Signature] = {}
    for signature in signatures(module):
        first.setdefault(signature.function, signature)
    return list(first.values())


def signature_of(module: Module, key: str) -> Signature:
    return next(each for each in signatures(module) if each.key == key)


def _signature(key: str, function: Func) -> Signature:
    fed = [
        x for x in function.arguments if BOUND_INPUT not in function.argument_attributes(x.index)
    ]
    listed = function.attributes.get(ENTRY_FUNCTION, {})
    inputs = _names(
        [function.argument_attributes(x.index) for x in fed], listed.get("inputs", ""), "input"
    )
    outputs = _names(
        [function.result_attributes(place) for place in range(len(function.returned))],
        listed.get("outputs", ""),
        "output",
    )
    return Signature(key, function, dict(zip(inputs, fed)), dict(zip(outputs, function.returned)))


def _names(attributes: list[dict[str, Any]], listed: str, kind: str) -> list[str]:
    """Returns names from index paths, else from `tf.entry_function`'s list, else numbers."""
    paths = ["_".join(map(str, each.get(INDEX_PATH, ()))) for each in attributes]
    for names in (paths, [name.strip() for name in listed.split(",")]):
        if all(names) and len(set(names)) == len(attributes):
            return names
    return [f"{kind}_{place}" for place in range(len(attributes))]


def default_signature(module: Module) -> Signature:
    """Returns `serving_default`, or else the first."""
    known = signatures(module)
    return next((each for each in known if each.key == DEFAULT_SIGNATURE), known[0])
