"""The residual stream of a transformer, with its norms, activations and softmaxes.

A few channels of the stream are hundreds of times larger than the others, and a norm magnifies
whatever rounding does to the rest. So these ops compute in a wider type, and only the matmuls
between them in int8.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tensorkiln.backends.tflite.quantize.norms import PRESCALED
from tensorkiln.backends.tflite.quantize.weights import is_layer
from tensorkiln.dialects import nn, tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Op, Value, const
from tensorkiln.quantize.backend import Backend, replace_operand
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.prepare import computes_reals
from tensorkiln.transforms.raising import recognize

BALANCED = " (balanced)"  # Ends the name of a tensor that the float model does not have.
_RESHAPING = tfl.Reshape, tfl.Transpose, tfl.Squeeze, tfl.ExpandDims


class Island(NamedTuple):
    """Ops that are connected without passing through a matmul or a convolution."""

    ops: list[Op]
    values: list[Value]  # All that they read or write, but for constants.

    @property
    def has_norm(self) -> bool:
        if not any(isinstance(op, tfl.Rsqrt | tfl.Sqrt) for op in self.ops):
            return False
        if any(value.name.endswith(PRESCALED) for value in self.values):
            return True
        return any(isinstance(recognize(op), nn.LayerNorm | nn.RmsNorm) for op in self.ops)

    @property
    def has_attention(self) -> bool:
        readers = (user for value in self.values for user in value.users)
        has_softmax = any(isinstance(op, tfl.Softmax) for op in self.ops)
        return has_softmax and any(isinstance(user, tfl.BatchMatMul) for user in readers)


def stream_of(function: Func, backend: Backend) -> list[Island]:
    """Returns the islands with a norm or an attention, and those that are one matmul later."""
    islands = list(_islands(function, backend))
    seeds = [each.has_norm or each.has_attention for each in islands]
    wide = {x for each, is_seed in zip(islands, seeds) if is_seed for x in each.values}

    def follows(island: Island) -> bool:
        if all(isinstance(op, _RESHAPING) for op in island.ops):
            return False
        return any(x.op and not wide.isdisjoint(x.op.inputs) for x in island.values)

    return [each for each, is_seed in zip(islands, seeds) if is_seed or follows(each)]


def _islands(function: Func, backend: Backend) -> Iterator[Island]:
    between = [op for op in function.body.block if computes_reals(op, backend) and not is_layer(op)]
    unvisited = set(between)
    for start in filter(unvisited.__contains__, between):
        unvisited.remove(start)
        ops, values = [start], dict[Value, None]()
        for op in ops:  # It grows as we go.
            for value in filter(is_real, (*op.inputs, *op.results)):
                if value.constant is None and value not in values:
                    values[value] = None
                    found = [x for x in (value.op, *value.users) if x and x in unvisited]
                    unvisited.difference_update(found)
                    ops += found
        yield Island(ops, list(values))


def balance_softmaxes(function: Func) -> None:
    """p @ v  ->  ((p · g) @ v) / g, where g = 1 / √max(p) for each row of a softmax p

    Over a long sequence, most probabilities are below one int8 step. Dividing them by their maximum
    would only move the problem to the matmul's result, so each side takes half.
    """
    for op in list(function.body.block):
        if (place := _probabilities(op)) is None:
            continue
        p, result = op.inputs[place], op.result
        gain = tfl.Rsqrt(tfl.ReduceMax(p, const([p.rank - 1]), keep_dims=True).result).result
        replace_operand(op, place, tfl.Mul(p, gain).result)
        if place == 1:
            order = [*range(p.rank - 2), p.rank - 1, p.rank - 2]
            gain = tfl.Transpose(gain, const(order)).result
        restored = tfl.Div(result, gain)
        result.pass_through(restored)
        restored.loc, restored.result.name = op.loc, result.name
        result.name = (result.name or op.loc) + BALANCED
        op.inputs[place].name = (p.name or op.loc) + " weights" + BALANCED


def _probabilities(op: Op) -> int | None:
    """Returns the index of a matmul's operand that is a softmax along the contracted axis."""
    if isinstance(op, tfl.BatchMatMul) and op.x is not op.y:
        for place, is_along in enumerate((not op.adj_x, op.adj_y)):
            if is_along and isinstance(op.inputs[place].op, tfl.Softmax):
                return place
    return None
