"""Turns subgraphs into blocks, and operators into ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl import conventions
from tensorkiln.errors import ModelError
from tensorkiln.formats.flatbuffer import ARRAY, SCALAR, Malformed, Record
from tensorkiln.formats.tflite import schema
from tensorkiln.frontends.tflite.tensors import Buffers, Tensors, element_coded, pick
from tensorkiln.ir import (
    I32,
    MAX_NESTING,
    Block,
    Declined,
    Op,
    Region,
    Symbol,
    Tensor,
    Type,
    Value,
    attribute_key,
    const,
    join_shapes,
    shapes_agree,
)
from tensorkiln.ir.fields import OPERAND

MAX_REPEATS = 64  # A subgraph is read once for each loop or branch that runs it.
TRIAL_SIZE = 10_080  # For a dynamic dimension. Most strides and block sizes divide it.


class Program:
    """What the subgraphs of one file share."""

    def __init__(self, model: Record) -> None:
        self.model, self.subgraphs = model, model["subgraphs"]
        self.buffers = Buffers(model["buffers"])
        self._taken: set[str] = set()
        self.names = [self.unique_name(each["name"] or "main") for each in self.subgraphs]
        self.referenced: list[int] = []  # Subgraphs that ops name, and that await a function.
        self.used: set[int] = set()  # Those that some op runs.
        self.allowance = MAX_REPEATS * sum(map(_weight, self.subgraphs))

    def unique_name(self, name: str) -> str:
        while name in self._taken:
            name += f"_{len(self._taken)}"
        self._taken.add(name)
        return name

    def refer_to(self, number: int) -> Symbol:
        name = Symbol(pick(self.names, number, "subgraph"))
        self.referenced.append(number)
        self.used.add(number)
        return name

    def facts(self, number: int) -> dict[str, Any]:
        subgraph = self.subgraphs[number]
        facts = {"index": number, "name": subgraph["name"] or ""}
        if (debug := subgraph["debug_metadata_index"]) >= 0:
            facts["debug_metadata_index"] = debug
        return facts


def _weight(subgraph: Record) -> int:
    return 1 + len(subgraph["operators"]) + len(subgraph["tensors"])


class Subgraph:
    """Reads a subgraph into `block`. `given` are its inputs, if they are no arguments."""

    def __init__(
        self, program: Program, number: int, given: Sequence[Value] | None = None, depth: int = 0
    ) -> None:
        self.program, self.depth = program, depth
        self.record = record = pick(program.subgraphs, number, "subgraph")
        program.allowance -= _weight(record)
        if depth >= MAX_NESTING - 1:
            raise Malformed(f"its subgraphs run each other in a circle, or {MAX_NESTING} deep")
        if program.allowance < 0:
            raise Malformed(f"its subgraphs unfold to more than {MAX_REPEATS} times their size")
        self.tensors = Tensors(record, program.buffers)
        self.block = Block()
        self._values: dict[int, Value] = dict(zip(record["inputs"], given or ()))
        for index in record["inputs"] if given is None else ():
            self._define(index, self.block.add_argument(self.tensors.type(index)))
        for operator in record["operators"]:
            self._add(operator)

    def value(self, index: int) -> Value:
        if index not in self._values:
            op = self.block.append(self.tensors.source(index))
            op.loc = self.tensors.name(index)
            self._define(index, op.result)
        return self._values[index]

    def _define(self, index: int, value: Value) -> None:
        value.name, value.details = self.tensors.name(index), self.tensors.details(index) or None
        self._values[index] = value

    def _add(self, operator: Record) -> None:
        code = pick(self.program.model["operator_codes"], operator["opcode_index"], "operator code")
        number = max(code["builtin_code"], code["deprecated_builtin_code"])
        if number not in schema.BUILTINS:
            raise Malformed(f"the builtin {number} is unknown")
        builtin = schema.BUILTINS[number]
        operands = [None if index == -1 else self.value(index) for index in operator["inputs"]]
        types = [self.tensors.type(index) for index in operator["outputs"]]
        table, options = operator["builtin_options"] or operator["builtin_options_2"] or (None, {})
        op: Op | None
        if builtin == "CUSTOM":
            data = operator["custom_options"]
            fields = {
                "custom_code": code["custom_code"] or "",
                "custom_option": b"" if data is None else data.tobytes(),
            }
            op = tfl.Custom.build(operands, fields, types)
        elif (op := self._modelled(builtin, operands, types, table, options)) is None:
            fields = {"builtin_code": builtin}
            if table is not None:
                fields |= {"options_type": table, "builtin_options": self._decoded(table, options)}
            op = tfl.OtherBuiltin.build(operands, fields, types)
        elif unset := next((x for x in op.inputs if isinstance(x.op, tfl.Scratch)), None):
            raise Malformed(f"{builtin} reads '{unset.name}', which nothing computes before it")
        assert isinstance(op, tfl.TflOp)
        self._annotate(op, operator, code["version"])
        self.block.append(op)
        for index, result in zip(operator["outputs"], op.results):
            if index in self._values and isinstance(self._values[index].op, tfl.Stored):
                raise Malformed(f"{builtin} writes '{self.tensors.name(index)}' after it is read")
            self._define(index, result)

    def _annotate(self, op: tfl.TflOp, operator: Record, version: int) -> None:
        op.loc = self.tensors.name(operator["outputs"][0]) if operator["outputs"] else ""
        if version > len(op.kernel.releases):
            op.attributes[conventions.VERSION] = version
        for key in conventions.OPERATOR_FIELDS:
            if operator[key] not in (schema.OPERATOR.defaults[key], ()):
                op.attributes[key] = operator[key]
        if indices := operator["intermediates"]:
            tensors = self.tensors
            op.attributes[conventions.INTERMEDIATES] = tuple(
                {"type": tensors.type(x), "name": tensors.name(x), **tensors.details(x)}
                for x in indices
            )

    def _decoded(self, table: str, options: Record) -> dict[str, Any]:
        """Decodes options: enums by name, element types as such, and subgraphs as symbols."""
        decoded = {}
        for key, field in schema.member(table).fields.items():
            if (value := options.get(key, field.default)) is None:
                continue
            enum = schema.OPTION_ENUMS.get(key) if field.kind == SCALAR else None
            if enum == "TensorType":
                value = element_coded(value)
            elif enum:
                if value not in schema.enum(enum):
                    raise Malformed(f"{value} is no {enum}")
                value = schema.enum(enum)[value]
            elif schema.names_subgraphs(key):
                refer = self.program.refer_to
                value = refer(value) if field.kind == SCALAR else tuple(map(refer, value))
            decoded[key] = value.tobytes() if field.kind == ARRAY else value
        return decoded

    def _modelled(
        self,
        builtin: str,
        operands: list[Value | None],
        types: list[Tensor],
        table: str | None,
        options: Record,
    ) -> Op | None:
        """Returns the op as its class declares it, or None if the class does not cover this use."""
        cls = tfl.BUILTINS.get(builtin)
        if cls is None or any(map(_is_encoded, [*types, *(x.tensor for x in operands if x)])):
            return None
        expected = schema.options_of(builtin)
        if table not in (expected, None) and schema.member(table).fields:
            return None
        if cls.fields.regions:
            return self._structured(cls, operands, types, options)
        decoded = self._decoded(expected, options) if expected else {}
        if any(isinstance(value, bytes) for value in decoded.values()):
            return None  # Opaque options, such as `quant_spec`, may change what it means.
        if "init_subgraph_index" in decoded:
            decoded = {"session_init_function": decoded["init_subgraph_index"]}
        if cls is tfl.Reshape and operands and not _is_shape_vector(operands[1:]):
            operands = [operands[0], _shape_option(decoded.get("new_shape", ()))]
        attributes = {key: decoded[key] for key in cls.fields.attributes if key in decoded}
        if "qtype" in cls.fields.attributes and types:
            attributes["qtype"] = types[0]
        op = cls.build(operands, attributes, types)
        if not self._settle(op):
            return None
        if expected and len(decoded) > len(attributes):
            implied = self._decoded(expected, {}) | op.options()
            for key, value in decoded.items():
                if attribute_key(value) != attribute_key(implied.get(key)):
                    op.attributes[key] = value
        return op

    def _structured(
        self,
        cls: type[tfl.TflOp],
        operands: list[Value | None],
        types: list[Tensor],
        options: Record,
    ) -> Op:
        """Builds a loop, whose regions take its operands, or a branch, which captures them."""
        values, numbers = [x for x in operands if x], list(options.values())
        is_loop = cls is tfl.While
        takes = len(operands) - (not is_loop)
        gives = (1, takes) if is_loop else (len(types), len(types))
        records = [pick(self.program.subgraphs, number, "subgraph") for number in numbers]
        arities = [(len(record["inputs"]), len(record["outputs"])) for record in records]
        if arities != [(takes, n) for n in gives] or None in operands or len(types) != gives[1]:
            raise Malformed(f"the operands of {cls.builtin} do not match its subgraphs")
        regions = []
        for number in numbers:
            inner = Subgraph(self.program, number, None if is_loop else values[1:], self.depth + 1)
            inner.block.append(tfl.Yield([*map(inner.value, inner.record["outputs"])]))
            regions.append(Region(inner.block))
        self.program.used.update(numbers)
        attributes = {conventions.SUBGRAPH: tuple(map(self.program.facts, numbers))}
        op = cls.build(values if is_loop else values[:1], attributes, types, regions)
        self._settle(op)
        return op

    def _settle(self, op: Op) -> bool:
        """Returns whether the op is valid. As in LiteRT, inferred shapes overrule stated ones."""
        inferred, tensors = _inferred_types(op), self.tensors
        is_dynamic = not all(x.tensor.is_static for x in op.inputs)
        if inferred and is_dynamic and tensors.has_dynamic_input and not tensors.states_examples:
            tensors.states_examples = _states_an_example(op)  # Then so may any op after it.
        for result, type in zip(op.results, inferred or ()):
            stated, shape = result.tensor.shape, type.shape if isinstance(type, Tensor) else None
            if stated is None or not shapes_agree(stated, shape):
                result.type = result.tensor.with_shape(shape)
            elif tensors.states_examples and is_dynamic:
                result.type = result.tensor.with_shape(join_shapes(stated, shape or stated))
        return inferred is not None


def _states_an_example(op: Op) -> bool:
    """Returns whether a size that the file fixes for a result follows a dynamic dimension."""
    if op.regions:
        return False
    if isinstance(op, tfl.Reshape) and op.shape.constant is None:
        return op.result.tensor.is_static and not op.input.tensor.is_static

    def fixed(x: Value | None) -> Value | None:
        if x is None or x.tensor.is_static or x.tensor.shape is None:
            return x
        return Value(x.tensor.with_shape([TRIAL_SIZE if n is None else n for n in x.shape]))

    stated = [result.tensor for result in op.results]
    trial = _inferred_types(type(op).build([*map(fixed, op.operands)], op.attributes, stated))
    return any(
        isinstance(found, Tensor) and not shapes_agree(found.shape, claim.shape)
        for found, claim in zip(trial or (), stated)
    )


def _is_encoded(type: Tensor) -> bool:
    return isinstance(type.element, conventions.Encoded)


def _is_shape_vector(rest: list[Value | None]) -> bool:
    match rest:
        case [Value(type=Tensor(shape, element))]:
            return element is I32 and (shape is None or len(shape) == 1)
    return False


def _shape_option(new_shape: tuple[int, ...]) -> Value:
    """Returns an old RESHAPE's shape option as a constant. There, [0] means a scalar."""
    return const(np.array(() if new_shape == (0,) else new_shape, np.int32))


def _inferred_types(op: Op) -> list[Type] | None:
    """Infers the types; None if the operands, options and results do not suit the op's class."""
    fields = op.fields
    if fields.variadic is not None:
        complete = None not in op.operands
    else:
        needed = (
            x for x, name in zip(op.operands, fields.operands) if fields.kinds[name] == OPERAND
        )
        complete = len(op.operands) == len(fields.operands) and None not in needed
    # Inference would make as many types as these options claim.
    claimed = {op.attributes.get(name, len(op.results)) for name in ("num", "num_splits")}
    if not complete or claimed != {len(op.results)}:
        return None
    try:
        inferred = op.inferred_types()
    except (ModelError, Declined):
        return None
    return inferred if len(inferred) == len(op.results) else None
