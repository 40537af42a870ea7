"""Conditions on every rule, so that none has to check them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import exceeds_rank
from tensorkiln.dialects.tfl.kernel import Release
from tensorkiln.dialects.tfl.releases import need_of
from tensorkiln.ir import NotKnown, Op, Scalar, Tensor, Value
from tensorkiln.rewrite import Replacement, Rule
from tensorkiln.transforms.limits import XNNPACK_MAX_RANK
from tensorkiln.transforms.optimize.pairs import Pair
from tensorkiln.transforms.optimize.trained import is_constant


class Guarded(Rule):
    """Sees and makes only plain ops, and only ones that LiteRT runs, in `release` if given."""

    def __init__(self, unguarded: Rule, release: Release | None) -> None:
        super().__init__(unguarded.function)
        self.root, self.release = unguarded.root, release

    def __call__(self, op: Op) -> Replacement:
        replacement = super().__call__(op) if is_plain(op) else None
        if replacement is None or all(map(self.runs, _new_ops(replacement))):
            return replacement
        return None

    def runs(self, op: tfl.TflOp) -> bool:
        if all(operand.constant is not None for operand in op.inputs):
            return True  # It is about to be folded.
        if isinstance(op, Pair) or (isinstance(op, tfl.Dequantize) and is_constant(op.result)):
            return True  # It keeps a range that the model had.
        with suppress(NotKnown):
            if not is_plain(op) or _has_too_many_axes(op) or op.refusal() is not None:
                return False
        return self.release is None or need_of(op).is_met_by(self.release)


class Where(Guarded):
    """Also makes only ops that pass `test`, such as those that a device runs."""

    def __init__(self, test: Callable[[Op], bool], unguarded: Rule) -> None:
        super().__init__(unguarded, None)
        self.test = test

    def runs(self, op: tfl.TflOp) -> bool:
        return super().runs(op) and self.test(op)


def is_plain(op: Op) -> bool:
    """Returns whether all its tensors are ordinary: none quantized, sparse or variable."""
    for value in (*op.operands, *op.results):
        if value is not None and (
            not (isinstance(value.type, Tensor) and isinstance(value.type.element, Scalar))
            or isinstance(value.op, tfl.Stored)
        ):
            return False
    return True


def _has_too_many_axes(op: Op) -> bool:
    values = *op.inputs, *op.results
    return not isinstance(op, tfl.Reshape) and exceeds_rank(XNNPACK_MAX_RANK, *values)


def _new_ops(replacement: Replacement) -> Iterator[tfl.TflOp]:
    if isinstance(replacement, Op):
        replacement = replacement.results
    pending = [replacement] if isinstance(replacement, Value) else list(replacement or ())
    while pending:
        op = pending.pop().op
        if isinstance(op, tfl.TflOp) and op.block is None:
            yield op
            pending += op.inputs
