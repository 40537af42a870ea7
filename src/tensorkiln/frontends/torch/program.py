"""Makes a module of an exported program: its inputs, weights, state and outputs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.func import BOUND_INPUT, DEFAULT_SIGNATURE, Func, Return
from tensorkiln.errors import ModelError, warn
from tensorkiln.frontends.naming import unique_names
from tensorkiln.frontends.torch.aliases import Variable
from tensorkiln.frontends.torch.archive import Archive
from tensorkiln.frontends.torch.graph import Graph, Meta, Name, computed_as
from tensorkiln.frontends.torch.names import input_names, output_names
from tensorkiln.frontends.torch.ops.promotion import Number
from tensorkiln.frontends.torch.symbols import evaluate, symbol_in
from tensorkiln.frontends.torch.translate import Progress, Translator
from tensorkiln.ir import I32, I64, UNIT, Module, Shape, Symbol, Tensor, Value, element_of

_STORED = ("parameter", "buffer", "tensor_constant")


def import_program(archive: Archive, shapes: Mapping[str, Shape | None]) -> Module:
    """Imports a program. `shapes` fixes dynamic dimensions of the inputs."""
    graph = Graph(archive.program["graph_module"]["graph"])
    program = _Program(archive, graph, shapes, state=())
    if written := program.written():  # These were read as constants, and are not.
        program = _Program(archive, graph, shapes, state=written)
    return program.finish()


class _Program:
    def __init__(
        self,
        archive: Archive,
        graph: Graph,
        shapes: Mapping[str, Shape | None],
        state: Collection[str],
    ) -> None:
        self.archive, self.graph, self.module = archive, graph, archive.program["graph_module"]
        self.main = Func.empty("main", ())
        self.block = self.main.body.block
        self.translator = Translator(graph, self.block, Progress())
        self.inputs: dict[str, Any] = {}
        self.stored: dict[str, Variable] = {}
        self.state: dict[str, tuple[tf.GlobalTensor, Value]] = {}  # Each with its handle.
        self._tied: dict[Hashable, Variable] = {}

        specs = [next(iter(spec.items())) for spec in self.module["signature"]["input_specs"]]
        pairs = list(zip(specs, graph.inputs, strict=True))
        fed = [x for (kind, _), x in pairs if kind in ("user_input", "constant_input")]
        named = zip(unique_names(input_names(self.module)), fed, strict=True)
        values = self._add_inputs({name: x for name, x in named if isinstance(x, Name)}, shapes)
        for (kind, spec), x in pairs:
            if kind in _STORED:
                values[x] = (
                    self._add_stored(spec[f"{kind}_name"], state) if x in graph.used else None
                )
            elif kind not in ("user_input", "constant_input"):
                raise ModelError(f"it takes a {kind.replace('_', ' ')}, which has no equal here")
        results = self.translator.run(
            [values[x] if isinstance(x, Name) else x for x in graph.inputs]
        )
        self.translator.progress.check()

        self.returned: list[tuple[Any, Any]] = []  # Each as the graph spells it, and its value.
        changes = []
        specs = [next(iter(spec.items())) for spec in self.module["signature"]["output_specs"]]
        for (kind, spec), x, value in zip(specs, graph.outputs, results, strict=True):
            value = self.translator.read(value)
            if kind == "user_output":
                self.returned.append((x, value))
            elif kind == "user_input_mutation":
                changes.append((values[Name(spec["user_input_name"])], value))
            elif kind in ("buffer_mutation", "parameter_mutation"):
                name = spec[kind.replace("mutation", "name")]
                changes.append((self._add_stored(name, state), value))
            else:
                raise ModelError(
                    f"it is a training graph, which returns a {kind.replace('_', ' ')}"
                )
        for variable, value in changes:
            before = variable.read()
            value = b.cast(value, before.element)
            variable.write(
                value if value.shape == before.shape else b.broadcast_to(value, before.sizes)
            )

    def _add_inputs(
        self, inputs: dict[str, Name], shapes: Mapping[str, Shape | None]
    ) -> dict[Name, Any]:
        metas = {name: self.graph.meta(x) for name, x in inputs.items()}
        fixed = _fixed_sizes(metas, shapes, self.archive.program["range_constraints"])
        for name, meta in metas.items():
            sizes = [fixed.get(size, size) for size in meta.sizes] if meta else []
            shape = [None if isinstance(size, str) else size for size in sizes]
            argument = self.block.add_argument(Tensor(shape, meta.element if meta else I64))
            argument.name, x = name, Expr(argument)
            if meta is None:
                self.inputs[name] = Number(self.translator.inserted(b.cast(x, I32)).value)
                continue
            if None in shape:
                names = ((symbol_in(n) or n) if isinstance(n, str) else None for n in sizes)
                argument.dim_names = tuple(names)
            for axis, text in enumerate(meta.sizes):
                if isinstance(text, str):
                    self.translator.sizes.setdefault(text, x.size(axis))
            self.inputs[name] = Variable(b.cast(x, computed_as(meta.element)))
        return {x: self.inputs[name] for name, x in inputs.items()}

    def _add_stored(self, name: str, state: Collection[str]) -> Variable:
        key = self.archive.storage_of(name), self.archive.layout_of(name)
        if key in self._tied:
            return self.stored.setdefault(name, self._tied[key])
        array = self.archive.tensor(name)
        element = computed_as(element_of(array.dtype))
        if name in state:
            array = array.astype(element.dtype)
            declared = tf.GlobalTensor(name, array, Tensor.of(array), UNIT)
            self.state[name] = declared, self.block.add_argument(declared.handle_type)
            value = b.op(tf.ReadVariableOp, self.state[name][1])
        else:
            value = b.cast(b.tensor(array), element)
        value.value.name = name
        self.stored[name] = self._tied[key] = Variable(self.translator.inserted(value, name))
        return self.stored[name]

    def written(self) -> set[str]:
        """Returns the names of the stored tensors that a call changes."""
        written = {name for name, variable in self.stored.items() if variable.version}
        owners = {self.archive.storage_of(name): name for name in written}
        for name, variable in self.stored.items():
            owner = owners.get(self.archive.storage_of(name), name)
            if self.stored[owner] is not variable and variable.value.value.tensor.size:
                raise ModelError(
                    f"it changes '{owner}', which overlaps '{name}'; clone one of them"
                )
        return written

    def finish(self) -> Module:
        for name, value in self.inputs.items():
            if isinstance(value, Variable) and value.version:
                warn(f"forward changes '{name}' in place; the converted model leaves it as it is")
        for name, (_, handle) in self.state.items():
            self.block.append(tf.AssignVariableOp(handle, self.stored[name].read().value))
        named = zip(output_names(self.module), self.returned, strict=True)
        outputs = [(name, self._output(*pair)) for name, pair in named if pair[1] is not None]
        if not outputs:
            raise ModelError("its forward returns nothing")
        self.block.append(Return([value for _, value in outputs]))
        for op in reversed(list(self.block)):
            if op.is_dead:
                op.erase()
        bound = [{BOUND_INPUT: Symbol(declared.sym_name)} for declared, _ in self.state.values()]
        self.main.arg_attrs = (*({} for _ in self.inputs), *bound)
        names = unique_names([name or f"output_{n}" for n, (name, _) in enumerate(outputs)])
        self.main.export(DEFAULT_SIGNATURE, list(self.inputs), names)
        return Module.of(*(declared for declared, _ in self.state.values()), self.main)

    def _output(self, spelled: Any, value: Any) -> Value:
        meta = self.graph.meta(spelled) if isinstance(spelled, Name) else None
        x = b.tensor(value)
        return b.cast(x, meta.element if meta else I64 if x.element is I32 else x.element).value


def _fixed_sizes(
    metas: Mapping[str, Meta | None], shapes: Mapping[str, Shape | None], ranges: Mapping[str, Any]
) -> dict[int | str, int]:
    """Returns the dynamic sizes that the user's shapes fix, on whichever input they appear."""
    given: list[tuple[str, str, int]] = []
    for name, meta in metas.items():
        if meta and (shape := shapes.get(name)) and len(shape) == len(meta.sizes):
            pairs = zip(meta.sizes, shape)
            given += [
                (name, text, n) for text, n in pairs if isinstance(text, str) and n is not None
            ]
    symbols = {symbol: n for _, text, n in given if (symbol := symbol_in(text))}
    fixed: dict[int | str, int] = {text: n for _, text, n in given}
    for text in (x for meta in metas.values() if meta for x in meta.sizes if isinstance(x, str)):
        try:
            fixed[text] = evaluate(text, symbols)
        except KeyError:
            continue
    for name, text, n in given:
        if fixed[text] != n:
            raise ModelError(
                f"'{name}' cannot have the size {n}: the other sizes make it {fixed[text]}"
            )
        limits = ranges.get(symbol_in(text) or "", {})
        low, high = limits.get("min_val") or 0, limits.get("max_val")
        # PyTorch records a least size of 2 for a dimension that may well be 0 or 1.
        if (n < low and low > 2) or (high is not None and n > high):
            span = f"{low} to {high}" if high is not None else f"at least {low}"
            raise ModelError(f"'{name}' cannot have the size {n}: it was exported for {span}")
    return fixed
