"""Ops as nodes, of the graph itself or of the functions that its loops and branches become."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tensorkiln.backends.saved_model.writer.messages import (
    data_type_of,
    is_splat,
    write_attribute,
    write_tensor,
)
from tensorkiln.backends.saved_model.writer.operators import (
    attributes_of,
    kind_of,
    output_names,
    shapes_of,
)
from tensorkiln.dialects import common
from tensorkiln.errors import ModelError
from tensorkiln.formats.tf_protos import Message, message_class
from tensorkiln.ir import Block, Op, Region, Symbol, Value

MAX_BYTES = 2**31 - 1  # Of a protobuf message.
MAX_COPIED = 64  # Elements of a constant that a function holds. Larger ones are passed to it.


def too_large() -> ModelError:
    return ModelError(
        "its weights pass the 2 GB that saved_model.pb can hold, and no checkpoint is written. "
        "Choose fewer signatures with --signature, or store the weights with --quantize weight-only"
    )


class Graph:
    """What all scopes of one GraphDef share."""

    def __init__(self, proto: Message, strip: bool) -> None:
        self.proto, self.strip = proto, strip
        self.op_counts: Counter[str] = Counter()
        self.constant_bytes = 0


class Scope:
    """The graph's own nodes, or those of `function`.

    Nodes run in any order that their inputs allow, so each effect waits for the one before.
    """

    def __init__(self, graph: Graph, function: Message = None) -> None:
        self._graph, self._function = graph, function
        self._nodes = graph.proto.node if function is None else function.node_def
        self._uses: Counter[str] = Counter()
        self._constants: dict[bytes, str] = {}
        self.tensors: dict[Value, str] = {}
        self.last_effect: list[str] = []  # As a control input, once there is one.

    def unique(self, wanted: str) -> str:
        """Returns a name that TensorFlow takes, and that no other node here has."""
        name = base = re.sub(r"[^\w./-]", "_", wanted, flags=re.ASCII).lstrip("_./-") or "node"
        while name in self._uses:
            self._uses[base] += 1
            name = f"{base}_{self._uses[base]}"
        self._uses[name] = 0
        return name

    def add(
        self, kind: str, name: str, inputs: Sequence[str], attributes: Mapping[str, Any]
    ) -> Message:
        node = self._nodes.add(name=self.unique(name), op=kind, input=inputs)
        for key, value in attributes.items():
            write_attribute(node.attr[key], value)
        return node

    def tensor(self, value: Value) -> str:
        if value not in self.tensors:
            self.tensors[value] = self._constant(value)
        return self.tensors[value]

    def write(self, block: Block) -> list[str]:
        """Writes a block whose arguments are in `tensors`, and returns the tensors it yields."""
        *ops, terminator = block
        for op in ops:
            if op.constant is None:
                try:
                    self._write_op(op)
                except ValueError as error:
                    raise op.error(str(error)) from None
        return [*map(self.tensor, terminator.inputs)]

    def _write_op(self, op: Op) -> None:
        if op.regions:
            kind, operands, attributes = self._functional(op)
            outputs = [f"output:{result.index}" for result in op.results]
        else:
            kind, operands, attributes = kind_of(op), op.inputs, attributes_of(op)
            outputs = output_names(op)
        is_effect = not op.is_pure
        inputs = [*map(self.tensor, operands), *self.last_effect * is_effect]
        name = self.add(kind, self._shown(op.loc) or kind, inputs, attributes).name
        for result in op.results:
            output = result.index if self._function is None else outputs[result.index]
            self.tensors[result] = f"{name}:{output}" if output else name
        if is_effect:
            self.last_effect = [f"^{name}"]
        self._graph.op_counts[kind] += 1

    def _shown(self, name: str) -> str:
        return "" if self._graph.strip else name

    def _constant(self, value: Value) -> str:
        """Returns the name of a constant's node, which equal constants share."""
        array, tensor = value.array, message_class("TensorProto")()
        size = 0 if is_splat(array) else array.nbytes
        if size > MAX_BYTES:
            raise too_large()
        write_tensor(tensor, array, value.element)
        key = hashlib.sha256(tensor.SerializeToString()).digest()
        if key not in self._constants:
            self._graph.constant_bytes += size
            if self._graph.constant_bytes > MAX_BYTES:
                raise too_large()
            node = self.add("Const", self._shown(value.name) or "c", (), {"dtype": value.element})
            node.attr["value"].tensor.CopyFrom(tensor)
            self._constants[key] = node.name + ":output:0" * (self._function is not None)
        return self._constants[key]

    def _functional(self, op: Op) -> tuple[str, list[Value], dict[str, Any]]:
        """Returns the op's functional form. Captures go to all regions, and a loop carries them."""
        used = op.captures()
        passed = [x for x in used if x.constant is None or x.array.size > MAX_COPIED]
        if isinstance(op, common.Loop):
            operands = [*op.initial, *passed]
            return (
                "While",
                operands,
                {
                    "T": [x.element for x in operands],
                    "cond": self._write_function("cond", op.cond, passed, ()),
                    "body": self._write_function("body", op.body, passed, passed),
                    "output_shapes": shapes_of([*op.results, *passed]),
                },
            )
        branches = [self._write_function("branch", region, passed, ()) for region in op.regions]
        attributes: dict[str, Any] = {
            "Tin": [x.element for x in passed],
            "Tout": [x.element for x in op.results],
            "output_shapes": shapes_of(op.results),
        }
        if isinstance(op, common.Case):
            return "Case", [op.index, *passed], attributes | {"branches": branches}
        named = dict(zip(("then_branch", "else_branch"), branches))
        return "If", [*op.inputs, *passed], attributes | named | {"Tcond": op.inputs[0].element}

    def _write_function(
        self, role: str, region: Region, passed: Sequence[Value], passed_on: Sequence[Value]
    ) -> Symbol:
        library = self._graph.proto.library.function
        function = library.add()
        signature, scope = function.signature, Scope(self._graph, function)
        signature.name, signature.is_stateful = f"{role}_{len(library)}", True
        for place, value in enumerate([*region.arguments, *passed]):
            scope.tensors[value] = name = scope.unique(f"argument_{place}")
            signature.input_arg.add(name=name, type=data_type_of(value.element))
        tensors = [*scope.write(region.block), *map(scope.tensor, passed_on)]
        for place, (value, tensor) in enumerate(zip([*region.yielded, *passed_on], tensors)):
            name = scope.unique(f"result_{place}")
            signature.output_arg.add(name=name, type=data_type_of(value.element))
            function.ret[name] = tensor
        for control_input in scope.last_effect:
            signature.control_output.append("effects")
            function.control_ret["effects"] = control_input.removeprefix("^")
        return Symbol(signature.name)
