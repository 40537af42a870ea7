"""What a device runs, and what that costs. docs/targets.md gives the file that says so."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, NotKnown, Op, Tensor, Value, spell_shape
from tensorkiln.targets.facts import FACTS, is_weight, type_name

ANY_OP = "*"
HOST = "CPU"  # Runs whatever no other device does, and holds the model's inputs and outputs.


class Between(NamedTuple):
    least: float
    most: float


Allowed = Between | tuple[Any, ...]


class Limits(NamedTuple):
    """One form of an op that a device runs. None is no limit."""

    types: tuple[str, ...] | None = None  # Of computed operands and results.
    weight_types: tuple[str, ...] | None = None  # Of a layer's filter.
    static: bool = False
    constant: tuple[str, ...] = ()  # Operands, by name.
    allowed: Mapping[str, Allowed] = {}  # By the name of an attribute or a fact.
    advice: str = ""  # What to change in the model where they do not hold.


class Rates(NamedTuple):
    """An op costs the sum of these, each times its count."""

    fixed: float = 0.0
    flops: float = 0.0  # Two for each multiply-add, one for each bias that is added.
    inputs: float = 0.0  # Elements.
    outputs: float = 0.0


class Costs(NamedTuple):
    measured: str = ""  # On what, and how. Without it they are estimates.
    default: Rates = Rates()
    ops: Mapping[str, Rates] = {}
    quantized: float = 1.0  # A factor, for ops whose cost follows their size.
    open_shape: float | None = None  # Replaces such a cost. Without it, open sizes count as 1.
    transfer_fixed: float = 0.0  # For each tensor that comes from or goes to another device.
    transfer_per_byte: float = 0.0
    conversion: float = 0.0  # For each element that is quantized, dequantized or requantized.


class Refusal(NamedTuple):
    cause: str
    advice: str = ""


class Target(NamedTuple):
    name: str
    ops: Mapping[str, tuple[Limits, ...]]  # By builtin or custom code; any one form will do.
    costs: Costs = Costs()
    rewrites: tuple[str, ...] = ()  # Tried, in order, on the ops that it refuses.
    preferred_rewrites: tuple[str, ...] = ()  # Tried on every op.
    advice: Mapping[str, str] = {}  # For ops that it lacks altogether.
    has_host: bool = True  # Whether a CPU runs what it refuses. On a microcontroller nothing does.
    floats_as: str = "float32"  # The type that floats will have once the model is quantized.

    @property
    def device(self) -> str:
        """As `tac.device` spells it."""
        return self.name.upper()

    def supports(self, op: Op) -> bool:
        return self.refusal(op) is None

    def refusal(self, op: Op) -> Refusal | None:
        """Why it does not run `op`: of several forms, the one that comes nearest."""
        code = code_of(op)
        forms = self.ops.get(code) or (self.ops.get(ANY_OP) if isinstance(op, tfl.TflOp) else None)
        if not forms:
            return Refusal(f"{self.name} has no {code}", self.advice.get(code, ""))
        tried = []
        for form in forms:
            if not (faults := list(self._faults(op, form))):
                return None
            tried.append((faults, form))
        (first, *_), form = min(tried, key=lambda each: len(each[0]))
        return first._replace(advice=first.advice or form.advice)

    def _faults(self, op: Op, limits: Limits) -> Iterator[Refusal]:
        for value in (*op.inputs, *op.results):
            if isinstance(value.type, Tensor) and not is_weight(value):
                if limits.types is not None and (name := self._type(value)) not in limits.types:
                    yield _wrong_type(f"it has a tensor of {name}", name, limits.types)
                    break
                if limits.static and not value.type.is_static:
                    shape = spell_shape(value.type.shape)
                    yield Refusal(f"its shape {shape} is open", "fix the shapes with --input")
                    break
        if limits.weight_types is not None and (filter := getattr(op, "filter", None)):
            name = self._type(filter)
            if name not in limits.weight_types:
                yield _wrong_type(f"its weights are {name}", name, limits.weight_types)
        for name in limits.constant:
            operand = getattr(op, name, None)
            if isinstance(operand, Value) and not is_weight(operand):
                yield Refusal(f"its {name} is computed, not constant")
        for name, allowed in limits.allowed.items():
            try:
                found = FACTS[name](op) if name in FACTS else getattr(op, name, None)
            except NotKnown as reason:
                yield Refusal(str(reason), "fix the shapes with --input")
                continue
            if found is not None and not _admits(allowed, found):
                yield Refusal(f"its {name.replace('_', ' ')} is {found}, not {_spell(allowed)}")

    def _type(self, value: Value) -> str:
        return self.floats_as if value.element is F32 else type_name(value.element)


def code_of(op: Op) -> str:
    """The op's key in a target file."""
    return op.custom_code if isinstance(op, tfl.Custom) else getattr(op, "builtin", op.name)


def _wrong_type(cause: str, name: str, types: tuple[str, ...]) -> Refusal:
    needs_quantizing = name == "float32" and "int8" in types
    return Refusal(f"{cause}, not {_spell(types)}", "use --quantize int8" * needs_quantizing)


def _admits(allowed: Allowed, found: Any) -> bool:
    if isinstance(allowed, Between):
        return isinstance(found, int | float) and allowed.least <= found <= allowed.most
    return found in allowed


def _spell(allowed: Allowed) -> str:
    if isinstance(allowed, Between):
        least, most = allowed
        return f"at most {most}" if least == float("-inf") else f"from {least} to {most}"
    return " or ".join(map(str, allowed))
