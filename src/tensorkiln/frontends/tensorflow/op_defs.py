"""What TensorFlow's OpDefs say of an op's outputs, from the file's list or else from a table."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorkiln.formats.tf_protos import Message
from tensorkiln.frontends.tensorflow.attributes import attribute_from, element_for
from tensorkiln.frontends.tensorflow.graph import Node
from tensorkiln.frontends.tensorflow.output_arguments import OUTPUT_ARGUMENTS
from tensorkiln.ir import BOOL, F32, I32, I64, OPS, STRING, Element

_TYPE_ATTRIBUTES = ("out_type", "output_type", "output_types", "Tout", "dtype", "dtypes", "T")

# Text ops never convert. Knowing their results keeps the ops after them from being blamed too.
_TEXT_RESULTS: dict[str, list[Element]] = {
    **{f"StringSplit{version}": [I64, STRING, I64] for version in ("", "V2")},
    **{f"StringToHashBucket{kind}": [I64] for kind in ("", "Fast", "Strong")},
    **{f"{kind}RegexFullMatch": [BOOL] for kind in ("", "Static")},
    "StringLength": [I32],
    "StringNGrams": [STRING, I64],
}


class OpDefs:
    def __init__(self, definitions: Iterable[Message]) -> None:
        self._definitions = {definition.name: definition for definition in definitions}
        self._seen: dict[str, list[str]] = {}  # For other ops, arguments in order of first use.

    def first_output(self, node: Node, argument: str) -> int:
        """Returns where an output argument starts among the node's outputs."""
        if node.op in self._definitions:
            start = 0
            for output in self._definitions[node.op].output_arg:
                if output.name == argument:
                    return start
                start += len(self._elements(node, output))
        elif node.op in OUTPUT_ARGUMENTS:
            if argument in (names := OUTPUT_ARGUMENTS[node.op].split()):
                # A beam search's arguments are lists, with an item for each path.
                return names.index(argument) * int(node.get("top_paths", 1))
        else:
            seen = self._seen.setdefault(node.op, [])
            if argument not in seen:
                seen.append(argument)
            if len(seen) == 1 or f"tf.{node.op}" not in OPS:
                return seen.index(argument)
        raise node.error(f"it has no output that we know as '{argument}'")

    def output_elements(self, node: Node) -> list[Element]:
        """Returns the result types of an undeclared op. Without its OpDef, they are a guess."""
        if node.op in self._definitions:
            outputs = self._definitions[node.op].output_arg
            return [element for output in outputs for element in self._elements(node, output)]
        if node.op in _TEXT_RESULTS:
            return _TEXT_RESULTS[node.op]
        stated = next((node.get(name) for name in _TYPE_ATTRIBUTES if name in node.attr), ())
        otherwise = STRING if "String" in node.op or "Regex" in node.op else F32
        listed = [x for x in _as_tuple(stated) if isinstance(x, Element)] or [otherwise]
        count = max(node.outputs_used, len(_as_tuple(node.get("_output_shapes", ()))))
        return (listed + listed[-1:] * count)[:count]

    def recorded_rank(self, node: Node, index: int) -> int | None:
        """Returns an output's recorded rank. Its sizes would contradict a resized input."""
        recorded = _as_tuple(node.get("_output_shapes", ()))
        order_is_guessed = len(recorded) > 1 and node.op in self._seen
        if order_is_guessed or index >= len(recorded):
            return None
        shape = getattr(recorded[index], "shape", None)
        return None if shape is None else len(shape)

    def is_stateless(self, node: Node) -> bool:
        """Returns whether the op is stateless. Without an OpDef, one with used results is."""
        if node.op in self._definitions:
            return not self._definitions[node.op].is_stateful
        return node.outputs_used > 0 and not node.op.startswith(("Random", "Stateful"))

    def _elements(self, node: Node, output: Message) -> list[Element]:
        try:
            named = output.type_list_attr or output.type_attr
            listed = _as_tuple(self._get(node, named) if named else element_for(output.type))
            count = self._get(node, output.number_attr) if output.number_attr else 1
        except ValueError as error:
            raise node.error(str(error)) from None
        well_formed = isinstance(count, int) and count < 1 << 20
        if not well_formed or not all(isinstance(element, Element) for element in listed):
            raise node.error(f"its attributes do not give the type of its output '{output.name}'")
        return list(listed * count)

    def _get(self, node: Node, name: str) -> Any:
        """Returns an attribute, or its default, which the file leaves out."""
        if name in node.attr:
            return node.get(name)
        declared = (each for each in self._definitions[node.op].attr if each.name == name)
        return next((attribute_from(each.default_value) for each in declared), None)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
