"""Which ops stay in float32, weights and all, although the recipe would round them."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tensorkiln.backends.tflite.quantize.ends import End, input_end, output_end
from tensorkiln.backends.tflite.quantize.poles import log_front_end, ops_near_poles
from tensorkiln.backends.tflite.quantize.refinements import Refinements
from tensorkiln.dialects.func import Func
from tensorkiln.ir import F16, I16, Op, Value
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.parameters import Range
from tensorkiln.quantize.prepare import IntegerIO, computes_reals
from tensorkiln.quantize.recipe import FLOAT32, Recipe
from tensorkiln.quantize.statistics import Statistics

AT_INPUT = "one integer scale cannot hold the input's values until they are normalized"
AT_OUTPUT = "one integer scale cannot hold the output's offsets or small columns"
BEFORE_LOGARITHM = "a logarithm magnifies the rounding of its filter bank"
NEAR_POLE = "a logarithm or a root needs small values more exactly than int16 holds them"


class FragileOps:
    """Where the file's inputs or outputs are float, some processor computes in float at that end,
    even if the device cannot. Elsewhere the device decides."""

    def __init__(self, backend: Backend, integer_io: IntegerIO) -> None:
        self._backend, self._integer = backend, integer_io

    def ends_to_try(
        self,
        start: Refinements,
        functions: list[Func],
        seen: Mapping[Value, Statistics],
        stream: Collection[Op],
    ) -> Refinements:
        """Adds the ends that may gain from float and can have it, unless `stream` holds them."""

        def is_worth_trying(end: End, is_integer: bool) -> bool:
            ops = [*end.ops, *(layer.op for layer in end.layers)]
            has_float = not is_integer or all(map(self._runs_in_float, ops))
            is_wide = bool(end.ops) and all(
                op in stream and self._runs_in_float(op) for op in end.ops
            )
            return has_float and not is_wide and end.is_fragile(self._backend, seen)

        inputs = (input_end(function, self._backend) for function in functions)
        outputs = (output_end(function, self._backend) for function in functions)
        return start._replace(
            float_inputs=any(is_worth_trying(end, self._integer.inputs) for end in inputs),
            float_outputs=any(is_worth_trying(end, self._integer.outputs) for end in outputs),
        )

    def find(
        self, function: Func, chosen: Refinements, recipe: Recipe, ranges: Mapping[Value, Range]
    ) -> dict[Op, str]:
        """Returns them with the reason, in the order of the graph."""
        wide = (op for op in function.walk() if recipe(op).activations is I16)
        found = dict.fromkeys(filter(self._runs_in_float, ops_near_poles(wide, ranges)), NEAR_POLE)
        if chosen.float_outputs:
            found |= dict.fromkeys(output_end(function, self._backend).ops, AT_OUTPUT)
        if chosen.float_inputs:
            found |= dict.fromkeys(input_end(function, self._backend).ops, AT_INPUT)
        for op in log_front_end(function):
            if not self._integer.inputs or self._runs_in_float(op):
                found[op] = BEFORE_LOGARITHM
        real = (op for op in function.walk() if op in found and computes_reals(op, self._backend))
        return {op: found[op] for op in real if recipe(op).weights not in (None, F16)}

    def _runs_in_float(self, op: Op) -> bool:
        return not self._backend.veto(op, FLOAT32)
