"""Recurrent layers and their cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn import recurrent
from tensorkiln.dialects.nn.recurrent import Direction
from tensorkiln.frontends.torch.ops.registry import Training, aten

# From the input, the first states and the weights, to the outputs and the last states.
Layer = Callable[[Expr, Sequence[Expr], Direction, Expr | None], list[Expr]]
_LAYERS: dict[str, Layer] = {
    "lstm": lambda x, s, weights, projection: recurrent.lstm(
        x, s[0], s[1], weights, projection=projection
    ),
    "gru": lambda x, s, weights, _: recurrent.gru(x, s[0], weights),
    "rnn_tanh": lambda x, s, weights, _: recurrent.rnn(x, s[0], weights, b.tanh),
    "rnn_relu": lambda x, s, weights, _: recurrent.rnn(x, s[0], weights, b.relu),
}


def _define(name: str, layer: Layer) -> None:
    @aten(f"{name}.input")
    def stacked(
        x: Expr,
        hx: Expr | list[Expr],
        params: list[Expr],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Expr]:
        if train and dropout and num_layers > 1:
            raise Training("drops values between its layers at random")
        first, directions, last = hx if isinstance(hx, list) else [hx], 1 + bidirectional, []
        count = len(params) // (num_layers * directions)  # Two kernels, two biases, a projection.
        x = b.move_axis(x, int(batch_first), 0)
        for depth in range(num_layers):
            outputs = []
            for n in range(depth * directions, (depth + 1) * directions):
                own = params[n * count : (n + 1) * count]
                biases = (own[2], own[3]) if has_biases else (None, None)
                weights = Direction(own[0], own[1], *biases)._replace(reverse=n % directions == 1)
                y, *states = layer(
                    x, [s[n] for s in first], weights, own[-1] if count % 2 else None
                )
                outputs.append(y)
                last.append(states)
            x = b.concat(outputs, -1)
        return [b.move_axis(x, 0, int(batch_first)), *map(b.stack, zip(*last))]

    @aten(f"{name}_cell")
    def cell(
        x: Expr,
        hx: Expr | list[Expr],
        w_ih: Expr,
        w_hh: Expr,
        b_ih: Expr | None = None,
        b_hh: Expr | None = None,
    ) -> list[Expr]:
        states = hx if isinstance(hx, list) else [hx]
        return layer(b.expand_dims(x, 0), states, Direction(w_ih, w_hh, b_ih, b_hh), None)[1:]


for _name, _layer in _LAYERS.items():
    _define(_name, _layer)
