"""What a device runs, and what that costs. docs/targets.md gives the file that says so."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorkiln.analysis import type_name
from tensorkiln.backends.tflite.devices.facts import FACTS, attribute_fact
from tensorkiln.backends.tflite.devices.tensors import activations, weights_of
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, NotKnown, Op, Value, format_shape

ANY_OP = "*"
HOST = "CPU"  # Runs whatever no other device does, and holds the model's inputs and outputs.

_FIX_SHAPES = "fix the shapes with --input"
_REPLACE = "use another op, or do that step outside the model"


class Between(NamedTuple):
    least: float
    most: float


Allowed = Between | tuple[Any, ...]


class Limits(NamedTuple):
    """One form of an op that a device runs. None is no limit."""

    types: tuple[str, ...] | None = None  # Of computed operands and results.
    weight_types: tuple[str, ...] | None = None  # Of a layer's filter, or a lookup's table.
    static: bool = False
    constant: tuple[str, ...] = ()  # Operands, by name.
    computed: tuple[str, ...] = ()  # Operands that must not be constants.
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
    # Replaces such a cost. Without it, dynamic dimensions count as 1.
    open_shape: float | None = None
    transfer_fixed: float = 0.0  # For each tensor that comes from or goes to another device.
    transfer_per_byte: float = 0.0
    conversion: float = 0.0  # For each element that is quantized, dequantized or requantized.


class Refusal(NamedTuple):
    cause: str  # A sentence about the op, which names the device.
    advice: str = ""  # What to change.


class Target(NamedTuple):
    name: str
    ops: Mapping[str, tuple[Limits, ...]]  # By builtin or custom code; any one form will do.
    costs: Costs = Costs()
    rewrites: tuple[str, ...] = ()  # Tried, in order, on the ops that it refuses.
    preferred_rewrites: tuple[str, ...] = ()  # Tried on every op.
    advice: Mapping[str, str] = {}  # For ops that it lacks altogether.
    has_host: bool = True  # Whether a CPU runs what it refuses. On a microcontroller nothing does.
    half_precision: bool = False  # Whether it computes float32 ops in float16.
    max_partitions: int | None = None  # Its delegate takes only so many, the largest first.
    floats_as: str = "float32"  # The type that floats will have once the model is quantized.

    @property
    def device(self) -> str:
        """Returns its name as `tac.device` has it."""
        return self.name.upper()

    @property
    def needs_fixed_shapes(self) -> bool:
        return any(form.static for forms in self.ops.values() for form in forms)

    def supports(self, op: Op) -> bool:
        return self.refusal(op) is None

    def refusal(self, op: Op) -> Refusal | None:
        """Returns why it does not run `op`, for the nearest of its forms, or None."""
        code = code_of(op)
        forms = self.ops.get(code) or (self.ops.get(ANY_OP) if isinstance(op, tfl.TflOp) else None)
        if not forms:
            return Refusal(f"{self.name} has no {code}", self.advice.get(code, _REPLACE))
        ranked = []
        for form in forms:
            of_types = list(self._type_faults(op, form))
            if not (faults := [*of_types, *self._form_faults(op, form)]):
                return None
            ranked.append(((len(of_types), len(faults)), faults[0]))
        return min(ranked, key=lambda each: each[0])[1]

    def _type_faults(self, op: Op, limits: Limits) -> Iterator[Refusal]:
        for value in activations(op):
            if limits.types is not None and self._type(value) not in limits.types:
                yield self._wrong_type("it works on", value, limits.types, limits.advice)
                break
            if limits.static and not value.tensor.is_static:
                shape = format_shape(value.tensor.shape)
                cause = f"its shape {shape} is dynamic, and {self.name} needs fixed shapes"
                yield Refusal(cause, _FIX_SHAPES)
                break
        weights, types = weights_of(op), limits.weight_types
        # Layers with int16 activations have int8 weights.
        judge = self._replace(floats_as="int8") if self.floats_as == "int16" else self
        if weights and types is not None and judge._type(weights) not in types:
            yield judge._wrong_type("its weights are", weights, types, limits.advice)

    def _wrong_type(self, says: str, value: Value, types: tuple[str, ...], advice: str) -> Refusal:
        name = self._type(value)
        if name == "float32" and "int8" in types:
            advice = "use --quantize int8"
        elif value.element is F32 or tfl.quantized_element(value):
            advice = advice or "choose another --quantize, or give the layer another in a --recipe"
        cause = f"{says} {name}, and {self.name} takes {_format(types)} for this op"
        return Refusal(cause, advice or "compute it in such a type, or outside the model")

    def _form_faults(self, op: Op, limits: Limits) -> Iterator[Refusal]:
        for name in limits.constant:
            operand = getattr(op, name, None)
            if isinstance(operand, Value) and not tfl.is_weight(operand):
                cause = f"its operand '{name}' is computed, and {self.name} needs a constant"
                yield Refusal(cause, limits.advice or "make it a constant of the model")
        for name in limits.computed:
            operand = getattr(op, name, None)
            if isinstance(operand, Value) and tfl.is_weight(operand):
                cause = f"its operand '{name}' is a constant, which {self.name} does not take"
                yield Refusal(cause, limits.advice or "make it an input of the model")
        for name, allowed in limits.allowed.items():
            fact = FACTS.get(name) or attribute_fact(name)
            try:
                found = fact.measure(op)
            except NotKnown as reason:
                yield Refusal(str(reason), _FIX_SHAPES)
                continue
            if found is None or _admits(allowed, found):
                continue
            if isinstance(fact.says, str):
                cause = (
                    f"{fact.says.format(_word(found))}, and {self.name} takes {_format(allowed)}"
                )
            else:
                cause = f"{fact.says[found]}, which {self.name} does not take"
            yield Refusal(cause, limits.advice or fact.advice)

    def _type(self, value: Value) -> str:
        return self.floats_as if value.element is F32 else type_name(value.element)


def code_of(op: Op) -> str:
    """Returns the op's key in a target file."""
    return op.custom_code if isinstance(op, tfl.Custom) else getattr(op, "builtin", op.name)


def _admits(allowed: Allowed, found: Any) -> bool:
    if isinstance(allowed, Between):
        return isinstance(found, int | float) and allowed.least <= found <= allowed.most
    return found in allowed


def _format(allowed: Allowed) -> str:
    match allowed:
        case Between(least, math.inf):
            return f"at least {least}"
        case Between(least, most):
            return f"at most {most}" if least == -math.inf else f"{least} to {most}"
        case (*others, last) if others:
            return f"{', '.join(map(_word, others))} or {_word(last)}"
    return f"only {_word(allowed[0])}" if allowed else "none"


def _word(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
