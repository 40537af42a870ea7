"""Writes ops and regions, naming values as MLIR does."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tensorkiln.ir import (
    NONE,
    UNIT,
    Block,
    FunctionType,
    Module,
    Op,
    OpaqueAttribute,
    Region,
    Scalar,
    Tensor,
    Value,
    create_op,
)
from tensorkiln.text.formatting import (
    format_array,
    format_dictionary,
    format_location,
    optional_dictionary,
    stored_type,
)
from tensorkiln.text.numbers import quote
from tensorkiln.text.syntax import NO_VALUE, SUCCESSORS, SYNTAX, Parts, Property, Successors

_WITH_NO_VALUE = "tfl.", "nn."  # Dialects in which an operand before the last may be absent.
_NAMED_CONSTANTS = ("arith.constant", "tf.Const", "stablehlo.constant")


class Printer:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.owners: list[str] = []  # The names of the ops that are being written.
        self._names: dict[Value, str] = {}
        self._counts: dict[str, int] = {}  # Of the names in use, by prefix.
        self._indent = ""

    def module(self, module: Module) -> str:
        return self._operation(module, _parts(module, None)) + "\n"

    def value(self, value: Value) -> str:
        return self._names.get(value, "<<undefined>>")

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def signature(self, parts: Parts) -> str:
        return f" : {FunctionType((x.type for x in parts.operands), parts.types)}"

    def attributes(self, parts: Parts, regions: str = "") -> str:
        """Returns ` <{properties}> (regions) {attributes}`, without the empty parts."""
        properties = {str(k): v for k, v in parts.attributes.items() if isinstance(k, Property)}
        head = f" <{format_dictionary(properties)}>" if properties else ""
        return head + regions + optional_dictionary(parts.others(*properties))

    def argument(self, value: Value, attributes: str = "") -> str:
        location = f" {format_location(value.name)}" if self.locations else ""
        return f"{self.value(value)}: {value.type}{attributes}{location}"

    def region(self, region: Region, *, labelled: bool = True) -> str:
        """Prints a region. Without `labelled`, the caller then prints the entry arguments."""
        counts, indent = self._counts, self._indent
        # MLIR lets names start afresh only in a custom form, such as a function's.
        isolated = region.owner and region.owner.is_isolated and region.owner.name in SYNTAX.writers
        self._counts, self._indent = {} if isolated else dict(counts), indent + "  "
        blocks = [self._name_values(block, region) for block in region.blocks]
        lines = ["{"]
        for place, (block, ops) in enumerate(zip(region.blocks, blocks)):
            if place or (labelled and (block.arguments or not ops)):
                arguments = ", ".join(map(self.argument, block.arguments))
                lines.append(f"{indent}^bb{place}{arguments and f'({arguments})'}:")
            lines += [self._indent + self._operation(op, parts) for op, parts in ops]
        self._counts, self._indent = counts, indent
        return "\n".join([*lines, indent + "}"])

    def _name_values(self, block: Block, region: Region) -> list[tuple[Op, Parts]]:
        for argument in block.arguments:
            self._names[argument] = self._fresh("%arg" if block is region.block else "%")
        ops: list[tuple[Op, Parts]] = []
        absent = None
        for op in block:
            if absent is None and None in op.operands and op.name.startswith(_WITH_NO_VALUE):
                no_value = create_op(NO_VALUE, (), {Property("value"): UNIT}, [NONE])
                ops.append((no_value, _parts(no_value, None)))
                absent = no_value.result
            ops.append((op, _parts(op, absent if op.name.startswith(_WITH_NO_VALUE) else None)))
        for op, parts in ops:
            if len(op.results) == 1:
                constant = parts.name in _NAMED_CONSTANTS
                self._names[op.result] = self._fresh("%cst" if constant else "%")
            elif op.results:
                name = self._fresh("%")
                self._names |= {x: f"{name}#{place}" for place, x in enumerate(op.results)}
        return ops

    def _fresh(self, prefix: str) -> str:
        count = self._counts.get(prefix, 0)
        self._counts[prefix] = count + 1
        if prefix == "%cst":
            return f"%cst_{count - 1}" if count else prefix
        return f"{prefix}{count}"

    def _operation(self, op: Op, parts: Parts) -> str:
        self.owners.append(parts.name)
        writer = SYNTAX.writers.find(parts.name)
        text = (writer and writer(self, parts)) or self._generic(parts)
        self.owners.pop()
        if len(op.results) == 1:
            text = f"{self.value(op.result)} = {text}"
        elif op.results:
            text = f"{self.value(op.results[0]).removesuffix('#0')}:{len(op.results)} = {text}"
        return f"{text} {format_location(op.loc)}" if self.locations else text

    def _generic(self, parts: Parts) -> str:
        head = f"{quote(parts.name)}({self.values(parts.operands)})"
        if isinstance(parts.attributes.get(SUCCESSORS), Successors):
            head += f"[{', '.join(f'^bb{place}' for place in parts.attributes.pop(SUCCESSORS))}]"
        regions = ", ".join(map(self.region, parts.regions))
        return head + self.attributes(parts, regions and f" ({regions})") + self.signature(parts)


def _parts(op: Op, absent: Value | None) -> Parts:
    """Returns the op's parts, with `absent`, or nothing, for each operand that is None."""
    declared = op.fields.attributes
    attributes = {
        Property(name) if name in declared else name: value
        for name, value in op.attributes.items()
        if value is not None
    }
    if op.constant is not None:
        attributes["value"] = np.asarray(op.constant)  # Unpacks a PackedArray.
    operands = filter(None, (x or absent for x in op.operands))
    parts = Parts(op.name, operands, attributes, (x.type for x in op.results), op.regions)
    if translate := SYNTAX.to_text.find(op.name):
        translate(parts)
    match parts.attributes.get("value"), [stored_type(type) for type in parts.types]:
        case np.ndarray() as array, [Tensor(_, Scalar() as element)] if (
            element.dtype == array.dtype
        ):
            parts.attributes["value"] = OpaqueAttribute(format_array(array, element))
    return parts
