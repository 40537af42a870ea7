"""Turns functions and regions into subgraphs, without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.backends.tflite.writer.operators import OperatorCodes, options_fields
from tensorkiln.backends.tflite.writer.tensors import Tensors
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Signature, functions
from tensorkiln.dialects.tfl import conventions
from tensorkiln.errors import ModelError
from tensorkiln.formats.flatbuffer import Record
from tensorkiln.formats.tflite import schema
from tensorkiln.formats.tflite.buffers import BufferPool
from tensorkiln.ir import I32, MALFORMED, NONE, Handle, Module, Op, Region, Value, blame, const

ABSENT = -1  # The index of an optional operand that is left out.
_DEBUG = "debug_metadata_index"


class Program:
    """What the subgraphs of one file share."""

    def __init__(self, module: Module, strip: bool) -> None:
        self.strip = strip
        self.buffers, self.codes = BufferPool(), OperatorCodes()
        self.subgraphs: list[Subgraph] = []
        self.unwritable: list[Op] = []
        self._functions = {function.sym_name: function for function in functions(module)}
        self._by_name: dict[str, Subgraph] = {}
        self._pending: list[tuple[Subgraph, Func]] = []

    def add_signature(self, signature: Signature, name: str) -> Subgraph:
        function = signature.function
        if function.sym_name not in self._by_name:
            if len(signature.inputs) != len(function.arguments):
                raise function.error("it still reads variables that are not frozen")
            graph = self._by_name[function.sym_name] = self._start(function, name)
            graph.fill_signature(signature)
        return self._by_name[function.sym_name]

    def refer_to(self, name: str) -> Subgraph:
        """Returns a function's subgraph. `finish` fills it, so callees do not recurse."""
        if name not in self._by_name:
            if name not in self._functions:
                raise ModelError(f"the module has no function '{name}'")
            self._by_name[name] = self._start(self._functions[name], name)
            self._pending.append((self._by_name[name], self._functions[name]))
        return self._by_name[name]

    def finish(self) -> None:
        """Numbers the subgraphs. Imported ones keep theirs, since custom ops may refer to them."""
        for graph, function in self._pending:
            graph.fill(function.body, function.arguments)
            graph.outputs = [*map(graph.index, function.returned)]
        placed = {each.facts["index"]: each for each in self.subgraphs if "index" in each.facts}
        if 0 not in placed:
            first = self.subgraphs[0]
            placed = {0: first} | {n: each for n, each in placed.items() if each is not first}
        kept = set(placed.values())
        self.subgraphs = [each for each in self.subgraphs if each not in kept]
        for number in sorted(placed):
            self.subgraphs.insert(number, placed[number])
        for number, graph in enumerate(self.subgraphs):
            graph.number = number

    def _start(self, function: Func, name: str) -> Subgraph:
        return Subgraph(self, {"name": name, **function.attributes.get(conventions.SUBGRAPH, {})})


class Subgraph:
    """A subgraph, which stands for its own number in options until that number is known."""

    def __init__(self, program: Program, facts: dict[str, Any]) -> None:
        self.program, self.facts, self.number = program, facts, 0
        self.tensors = Tensors(program.buffers, program.strip)
        self.indices: dict[Value, int] = {}
        self.op_indices: dict[Op, int] = {}
        self.captures: Sequence[Value] = ()
        self.inputs: list[int] = []
        self.outputs: list[int] = []
        self.operators: list[Record] = []
        program.subgraphs.append(self)

    def __index__(self) -> int:
        return self.number

    def record(self) -> Record:
        return {
            "name": self.facts["name"],
            "debug_metadata_index": None if self.program.strip else self.facts.get(_DEBUG),
            "tensors": self.tensors.finish(),
            "inputs": self.inputs,
            "outputs": self.outputs,
            "operators": self.operators,
        }

    def index(self, value: Value | None, name: str = "constant") -> int:
        """Returns a value's tensor. A constant gets one at its first use in each subgraph."""
        if value is None:
            return ABSENT
        if (index := self.indices.get(value)) is None:
            if value.type == NONE:
                return ABSENT
            index = self.indices[value] = self.tensors.add_value(value, name)
        return index

    def fill(self, region: Region, inputs: Sequence[Value]) -> None:
        self.inputs = [self.index(x, f"argument_{place}") for place, x in enumerate(inputs)]
        for op in region.block:
            if isinstance(op, tfl.TflOp) and not isinstance(op, tfl.CustomTf):
                self._add(op)
            elif not (op.is_terminator or _is_data(op) or _is_absence(op)):
                self.program.unwritable.append(op)

    def fill_signature(self, signature: Signature) -> None:
        """Fills a signature's subgraph, copying any output that already has another name."""
        function = signature.function
        self.fill(function.body, function.arguments)
        for place, name in enumerate(signature.inputs):
            name = function.argument_attributes(place).get(conventions.TENSOR_NAME, name)
            self.tensors.fix_name(self.inputs[place], name)
        for place, (name, value) in enumerate(signature.outputs.items()):
            name = function.result_attributes(place).get(conventions.TENSOR_NAME, name)
            # Callers of LiteRT bind their own memory to outputs, which a constant cannot take.
            if _is_data(value.op) or not self.tensors.fix_name(self.index(value), name):
                value = self._copy(value)
                self.tensors.fix_name(self.index(value, name), name)
            self.outputs.append(self.index(value))

    def _copy(self, value: Value) -> Value:
        if isinstance(value.element, Handle):
            return value
        if value.tensor.is_static:
            shape = const(value.shape, I32)
        else:
            shape = self._add(tfl.ShapeOf(value)).result
        return self._add(tfl.Reshape.build([value, shape], {}, [value.type], loc="copy")).result

    def _add(self, op: tfl.TflOp) -> Op:
        self.op_indices[op] = len(self.operators)
        try:
            self.operators.append(self._operator(op))
        except (ValueError, OverflowError) as error:
            raise op.error(f"it cannot be written: {error}") from error
        except (*MALFORMED, AttributeError) as error:
            raise blame(op, error, "the writer") from error
        return op

    def _operator(self, op: tfl.TflOp) -> Record:
        name, attributes = op.loc or op.name.partition(".")[2], op.attributes
        roles = (
            op.fields.operands if op.fields.variadic is None else ("operand",) * len(op.operands)
        )
        inputs = [
            self._state(x, f"{name}/{role}")
            if role in op.states
            else self.index(x, f"{name}/{role}")
            for x, role in zip(op.written_operands(), roles)
        ]
        outputs = [self.index(result, name) for result in op.results]
        options = op.options()
        if op.regions:
            options |= self._outline(op, inputs, outputs)
        elif "session_init_function" in options:
            options["init_subgraph_index"] = options["session_init_function"]
        record = {"opcode_index": self.program.codes.add(op), "inputs": inputs, "outputs": outputs}
        record |= options_fields(op, options, self.program.refer_to)
        for key in conventions.OPERATOR_FIELDS:
            if key in attributes and not (key == _DEBUG and self.program.strip):
                record[key] = attributes[key]
        if isinstance(op, tfl.Custom):
            record["custom_options"] = conventions.as_bytes(op.custom_option) or None
        if intermediates := attributes.get(conventions.INTERMEDIATES):
            record["intermediates"] = [
                self.tensors.add(each["type"], each["name"] or f"{name}/intermediate", each)
                for each in intermediates
            ]
        return record

    def _state(self, value: Value | None, name: str) -> int:
        """Returns a state's tensor. In MLIR text it is a constant; each use gets a variable."""
        if value is None or value.constant is None:
            return self.index(value, name)
        if value.array.any():
            raise ValueError("its state must start at zero")
        return self.tensors.add(value.type, name, {"is_variable": True})

    def _outline(self, op: tfl.TflOp, inputs: list[int], outputs: list[int]) -> dict[str, Subgraph]:
        """Returns the regions' subgraphs by option, adding captures to `inputs` and `outputs`."""
        used = op.captures()
        captures = [
            x for x in used if not (x.op and x.op.pure and _is_data(x.op)) and x.type != NONE
        ]
        inputs += map(self.index, captures)
        keys = schema.member(schema.options_of(op.builtin) or "").fields
        known = op.attributes.get(conventions.SUBGRAPH, [{}] * len(op.regions))
        graphs = {}
        for key, region, facts in zip(keys, op.regions, known, strict=True):
            name = f"{op.loc or op.builtin.lower()}_{key.partition('_')[0]}"
            graph = graphs[key] = Subgraph(self.program, {"name": name, **facts})
            graph.captures = captures
            graph.fill(region, [*region.arguments, *captures])
            is_body = isinstance(op, tfl.While) and region is op.body
            graph._yield([*region.yielded, *(captures if is_body else ())], is_body)
        if isinstance(op, tfl.While):
            outputs += (self.tensors.add(x.type, "unchanged", {}) for x in captures)
        return graphs

    def _yield(self, values: Sequence[Value], is_body: bool) -> None:
        """Sets the outputs, with copies where LiteRT's moves onto a loop's inputs spoil a swap."""
        for place, value in enumerate(values):
            index = self.index(value)
            moves = is_body and index in self.inputs and index != self.inputs[place]
            self.outputs.append(
                self.index(self._copy(value)) if moves or index in self.outputs else index
            )


def _is_data(op: Op | None) -> bool:
    return op is not None and (op.constant is not None or isinstance(op, tfl.Stored))


def _is_absence(op: Op) -> bool:
    return len(op.results) == 1 and op.result.type == NONE
