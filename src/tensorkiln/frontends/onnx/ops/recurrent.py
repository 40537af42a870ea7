"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn import recurrent
from tensorkiln.dialects.nn.indexing import along
from tensorkiln.dialects.nn.recurrent import Direction, Function
from tensorkiln.frontends.onnx.node import (
    Maybe,
    also_takes,
    choose,
    translates,
    translation_of,
)

# For each activation that a layer may name, the attributes that it takes from the lists.
_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), 1),
    "HardSigmoid": 2,
}


class Layer(NamedTuple):
    """The attributes that the three share."""

    hidden_size: int = 0
    direction: str = "forward"
    layout: int = 0
    clip: float | None = None
    activations: Sequence[str] = ()
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()

    def functions(self, defaults: Sequence[str], count: int) -> list[list[Function]]:
        """Returns the activations of each of `count` directions."""
        known, found = {name.lower(): name for name in _ACTIVATIONS}, []
        lists = {"alpha": list(self.activation_alpha), "beta": list(self.activation_beta)}
        for given in self.activations or [*defaults] * count:
            name = choose("activations", given.lower(), known)
            taken = {
                key: rest.pop(0) for key, rest in [*lists.items()][: _ACTIVATIONS[name]] if rest
            }
            found.append(partial(translation_of(name), **taken))
        return [[*found[n * len(defaults) :][: len(defaults)]] for n in range(count)]

    def clipped(self, function: Function) -> Function:
        limit = self.clip
        return function if limit is None else lambda x: function(b.clip(x, -limit, limit))

    def run(
        self,
        run_one: Callable[..., list[Expr]],
        order: Sequence[int],
        defaults: Sequence[str],
        inputs: tuple[Expr, Expr, Expr, Maybe, Maybe],
        initial: Sequence[Maybe],
    ) -> tuple[Expr, ...]:
        """Runs a recurrent layer. `order` lists ONNX's gates in PyTorch's order."""
        x, kernels, recurrent_kernels, biases, lengths = inputs
        reverses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        directions, units = (
            choose("direction", self.direction, reverses),
            recurrent_kernels.value.dim(2),
        )
        if self.hidden_size not in (0, units):
            raise ValueError(f"its weights have {units} units, but hidden_size={self.hidden_size}")
        x = b.move_axis(x, self.layout, 0)
        known = None if lengths is None else lengths.value.constant
        if known is not None and set(known.flat) == {x.shape[0]}:
            lengths = None

        def reordered(weights: Expr) -> Expr:
            gates = b.split(weights, len(order), 0)
            return b.concat([gates[n] for n in order], 0)

        results = []
        for n, functions in enumerate(self.functions(defaults, len(directions))):
            bias = [None] * 2 if biases is None else list(map(reordered, b.split(biases[n], 2, 0)))
            weights = reordered(kernels[n]), reordered(recurrent_kernels[n])
            direction = Direction(*weights, bias[0], bias[1], directions[n], lengths)
            zeros = b.fill([x.size(1), units], 0, x.element)
            state = [zeros if each is None else along(each, self.layout, n) for each in initial]
            results.append(run_one(n, x, state, direction, *functions))
        outputs, *states = zip(*results)
        y = b.stack(outputs, 1)
        return b.move_axis(y, 2, 0) if self.layout else y, *(
            b.stack(x, self.layout) for x in states
        )


layered = also_takes(Layer._fields)


@translates("RNN")
@layered
def rnn(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    **shared: Any,
) -> tuple[Expr, ...]:
    layer = Layer(**shared)

    def run(_: int, x: Expr, state: list[Expr], direction: Direction, f: Function) -> list[Expr]:
        return recurrent.rnn(x, state[0], direction, layer.clipped(f))

    return layer.run(run, [0], ["Tanh"], (x, w, r, bias, lengths), [h])


@translates("GRU")
@layered
def gru(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    *,
    linear_before_reset: int = 0,
    **shared: Any,
) -> tuple[Expr, ...]:
    layer = Layer(**shared)

    def run(
        _: int, x: Expr, state: list[Expr], direction: Direction, *functions: Function
    ) -> list[Expr]:
        f, g = map(layer.clipped, functions)
        return recurrent.gru(x, state[0], direction, f, g, bool(linear_before_reset))

    return layer.run(run, [1, 0, 2], ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [h])


@translates("LSTM")
@layered
def lstm(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    c: Maybe = None,
    p: Maybe = None,
    *,
    input_forget: int = 0,
    **shared: Any,
) -> tuple[Expr, ...]:
    layer = Layer(**shared)

    def run(
        n: int, x: Expr, state: list[Expr], direction: Direction, *functions: Function
    ) -> list[Expr]:
        f, g, last = functions
        peepholes = [] if p is None else [b.split(p[n], 3, 0)[gate] for gate in (0, 2, 1)]
        gates = layer.clipped(f), layer.clipped(g), last
        return recurrent.lstm(
            x,
            state[0],
            state[1],
            direction,
            *gates,
            peepholes=peepholes,
            coupled=bool(input_forget),
        )

    return layer.run(
        run, [0, 2, 3, 1], ["Sigmoid", "Tanh", "Tanh"], (x, w, r, bias, lengths), [h, c]
    )
