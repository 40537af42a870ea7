"""Recurrent layers, written as loops over time.

`x` is [time, batch, features] and a state is [batch, units]. Weights are [gates · units, inputs],
with the gates in PyTorch's order. Each layer returns its outputs, [time, batch, units], and then
its last states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.loops import Body, for_loop, with_row
from tensorkiln.ir import I32

Function = Callable[[Expr], Expr]


class Direction(NamedTuple):
    """One pass over a sequence. Past a row's length, its outputs are zeros and its state stays."""

    kernel: Expr
    recurrent_kernel: Expr
    bias: Expr | None = None
    recurrent_bias: Expr | None = None
    reverse: bool = False
    lengths: Expr | None = None

    def projected(self, x: Expr) -> Expr:
        """Returns `x @ kernelᵀ` plus both biases, for all time steps at once."""
        biases = [bias for bias in (self.bias, self.recurrent_bias) if bias is not None]
        return _dense(x, self.kernel, sum(biases[1:], biases[0]) if biases else None)

    def run(self, cell: Body, inputs: Expr, initial: Sequence[Expr]) -> list[Expr]:
        """Loops `state = cell(inputs[t], *state)`. The first state is the output."""
        count = inputs.size(0)

        def step(index: Expr, outputs: Expr, *state: Expr) -> list[Expr]:
            time = (count - 1) - index if self.reverse else index
            updated = cell(b.gather(inputs, time), *state)
            output = updated[0]
            if self.lengths is not None:
                is_live = (time < b.cast(self.lengths, I32))[:, None]
                updated = [b.where(is_live, new, old) for new, old in zip(updated, state)]
                output = b.where(is_live, output, 0)
            return [with_row(outputs, time, output), *updated]

        if inputs.shape[0] == 1 and self.lengths is None:  # A streaming model needs no loop.
            last = cell(b.squeeze(inputs, 0), *initial)
            return [b.expand_dims(last[0], 0), *last]
        empty = b.fill([count, inputs.size(1), initial[0].size(1)], 0, inputs.element)
        return for_loop(count, step, [empty, *initial])


def _dense(x: Expr, kernel: Expr, bias: Expr | None = None) -> Expr:
    y = b.op(tf.BatchMatMulV2, x, kernel, adj_y=True)
    return y if bias is None else y + bias


def rnn(x: Expr, h: Expr, direction: Direction, activation: Function = b.tanh) -> list[Expr]:
    """Runs `h = activation(W·x + R·h + bias)`."""

    def cell(projected: Expr, h: Expr) -> list[Expr]:
        return [activation(projected + _dense(h, direction.recurrent_kernel))]

    return direction.run(cell, direction.projected(x), [h])


def gru(
    x: Expr,
    h: Expr,
    direction: Direction,
    gate: Function = b.sigmoid,
    activation: Function = b.tanh,
    reset_after: bool = True,
) -> list[Expr]:
    """Runs a GRU with gates reset, update, new. `reset_after` resets `R·h`, as PyTorch does."""
    kernel, units = direction.recurrent_kernel, h.size(1)

    def cell(projected: Expr, h: Expr) -> list[Expr]:
        reset, update, new = b.split(projected, 3, 1)
        if reset_after:
            parts = b.split(_dense(h, kernel, direction.recurrent_bias), 3, 1)
            new += gate(reset + parts[0]) * parts[2]
        else:
            parts = b.split(_dense(h, kernel[: 2 * units]), 2, 1)
            new += _dense(gate(reset + parts[0]) * h, kernel[2 * units :])
        new = activation(new)
        return [new + gate(update + parts[1]) * (h - new)]

    outside = direction._replace(recurrent_bias=None) if reset_after else direction
    return direction.run(cell, outside.projected(x), [h])


def lstm(
    x: Expr,
    h: Expr,
    c: Expr,
    direction: Direction,
    gate: Function = b.sigmoid,
    activation: Function = b.tanh,
    output_activation: Function = b.tanh,
    *,
    peepholes: Sequence[Expr] = (),
    projection: Expr | None = None,
    coupled: bool = False,
) -> list[Expr]:
    """Runs an LSTM with gates input, forget, cell and output.

    `peepholes` weigh `c` for the input, forget and output gates. `projection` is a last kernel
    for `h`. With `coupled`, the forget gate is one minus the input gate.
    """

    def cell(projected: Expr, h: Expr, c: Expr) -> list[Expr]:
        i, f, g, o = b.split(projected + _dense(h, direction.recurrent_kernel), 4, 1)
        if peepholes:
            i, f = i + peepholes[0] * c, f + peepholes[1] * c
        i = gate(i)
        c = (1 - i if coupled else gate(f)) * c + i * activation(g)
        h = gate(o + peepholes[2] * c if peepholes else o) * output_activation(c)
        return [h if projection is None else _dense(h, projection), c]

    return direction.run(cell, direction.projected(x), [h, c])
