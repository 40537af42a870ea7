"""Which activations share a scale, and what it is."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tensorkiln.dialects.common import Loop, ShapeOf
from tensorkiln.dialects.func import Func
from tensorkiln.ir import I8, Op, Quantized, Scalar, Value
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.calibration import activations, is_real
from tensorkiln.quantize.parameters import (
    Range,
    activation_type,
    range_of,
    span,
    union,
    with_storage,
)

Use = tuple[Op, int]  # An op, and the place of one of its operands.

MAX_WIDENING = 2  # Past this, a value with other users keeps its scale and is requantized.


def producer_of(value: Value) -> Op | None:
    """Returns its op, or for an argument the function or loop that passes it in."""
    return value.op if value.argument_of is None else value.argument_of.owner


class _Group:
    __slots__ = ("members", "pinned", "range", "storage")

    def __init__(self, member: Value, storage: Scalar, range: Range | None) -> None:
        self.members, self.storage, self.range = [member], storage, range
        self.pinned: Quantized | None = None  # Dictated by a kernel, or learned in training.

    def admits(self, other: _Group) -> bool:
        """Returns whether the other's values lose nothing but resolution under this one's pin."""
        if self.pinned is None:
            return True
        if other.pinned is not None or other.range is None:
            return other.pinned in (None, self.pinned)
        (low, high), slack = range_of(self.pinned), 2 * float(self.pinned.scales)
        return low - slack <= other.range[0] and other.range[1] <= high + slack


class Scales:
    """The activations' scales. `storages` has the type of each op that computes in integers."""

    def __init__(
        self,
        function: Func,
        backend: Backend,
        storages: Mapping[Op, Scalar],
        ranges: Mapping[Value, Range],
    ) -> None:
        self._backend, self._storages = backend, storages
        self._groups = {
            x: _Group(x, self._storage_of(x), ranges.get(x)) for x in activations(function)
        }
        self._tied: dict[Use, Value] = {}  # Operands that must have this value's parameters.
        for op in function.walk():
            self._pin_results(op)
        for op in storages:
            for values, uses in self._ties(op):
                self._tie(values, uses)
        for op in function.walk():
            self._pin_trained_operand(op)
        for op in storages:
            self._widen_result(op)

    def of(self, value: Value) -> Quantized | None:
        group = self._groups.get(value)
        if group is None:
            return None
        return group.pinned or (group.range and activation_type(group.range, group.storage))

    def of_use(self, op: Op, place: int, storage: Scalar) -> Quantized | None:
        """Returns the type that `op` needs there, which differs where a requantize is due."""
        value = op.operands[place]
        assert value is not None
        if (op, place) in self._tied:
            return self.of(self._tied[op, place])
        if value.constant is not None:
            return activation_type(_constant_range(value), storage)
        element = self.of(value)
        return element and with_storage(element, storage)

    def _storage_of(self, value: Value) -> Scalar:
        producer = producer_of(value)
        if producer is not None and producer in self._storages:
            return self._storages[producer]
        wanted = [self._storages[user] for user in value.users if user in self._storages]
        return max(wanted, key=lambda storage: storage.bits, default=I8)

    def _pin_results(self, op: Op) -> None:
        for result in filter(is_real, op.results):
            if op in self._storages:
                self._groups[result].pinned = self._backend.fixed_result(op, self._storages[op])
            elif isinstance(op, self._backend.dequantize_op):
                self._pin(result, op.inputs[0])

    def _pin_trained_operand(self, op: Op) -> None:
        if isinstance(op, self._backend.quantize_op):
            value = op.inputs[0]
            readers = [user for user in value.users if not isinstance(user, ShapeOf)]
            if value in self._groups and readers == [op] and not self._groups[value].pinned:
                self._pin(value, op.result)

    def _pin(self, value: Value, like: Value) -> None:
        element = like.element
        if isinstance(element, Quantized) and element.is_per_tensor and element.storage.bits >= 8:
            self._groups[value].pinned = with_storage(element, self._groups[value].storage)

    def _ties(self, op: Op) -> Iterator[tuple[list[Value], list[Use]]]:
        """Yields values that always have one scale, and the operands that must match them."""
        if isinstance(op, Loop):
            for place, result in enumerate(op.results):
                if is_real(result):
                    carried = [result, op.cond.arguments[place], op.body.arguments[place]]
                    yield carried, [(op, place), (op.body.block.terminator, place)]
        elif self._backend.shares_scale(op) and (results := list(filter(is_real, op.results))):
            yield results, [(op, place) for place in self._backend.real_operands(op)]

    def _tie(self, values: list[Value], uses: list[Use]) -> None:
        for value in values[1:]:
            self._merge(values[0], value)
        self._tied |= dict.fromkeys(uses, values[0])
        operands = [x for op, place in uses if (x := op.operands[place])]
        computed = [x for x in operands if x in self._groups]
        group = self._groups[values[0]]
        # A table's range is all of it, not just the rows that the samples happened to pick.
        if not computed:
            group.range = union(*map(_constant_range, operands))
        if group.range is None:
            known = [range_of(element) for x in computed if (element := self.of(x))]
            if len(known) == len(computed) > 1:
                group.range = union(*known)
        for operand in computed:
            if self._may_merge(operand, values[0], has_others=len(computed) > 1):
                self._merge(values[0], operand)

    def _may_merge(self, operand: Value, result: Value, has_others: bool) -> bool:
        source, target = self._groups[operand], self._groups[result]
        if source.storage is not target.storage:
            return False
        if has_others and source.range and target.range:
            is_shared = any(len(member.users) > 1 for member in source.members)
            if is_shared and span(target.range) > MAX_WIDENING * span(source.range):
                return False
        return source.admits(target) and target.admits(source)

    def _merge(self, a: Value, b: Value) -> None:
        small, large = sorted((self._groups[a], self._groups[b]), key=lambda g: len(g.members))
        if small is not large:
            known = [group.range for group in (small, large) if group.range]
            large.range = union(*known) if known else None
            large.pinned = large.pinned or small.pinned
            large.members += small.members
            self._groups |= dict.fromkeys(small.members, large)

    def _widen_result(self, op: Op) -> None:
        """Widens a result that is all but zero, whose multiplier no kernel could have."""
        if len(op.results) != 1 or (result := self.of(op.result)) is None:
            return
        places = self._backend.real_operands(op)
        operands = {place: self.of_use(op, place, result.storage) for place in places}
        scales = {place: float(element.scales) for place, element in operands.items() if element}
        if places and len(scales) == len(places):
            factor = self._backend.least_result_scale(op, scales) / float(result.scales)
            if factor > 1:
                low, high = range_of(result)
                self._groups[op.result].range = low * factor, high * factor


def _constant_range(value: Value) -> Range:
    return float(value.array.min(initial=0)), float(value.array.max(initial=0))
