"""x @ Wᵀ = (x / s) @ (W · s)ᵀ, where `s` is the root of each input channel's RMS (SmoothQuant).

Kernels round each token's activations to 8 bits of their range, which a few channels stretch.
Dividing by `s` is free, since it folds into whatever scales those channels last.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tensorkiln.dialects import nn, tf
from tensorkiln.ir import Array, Module, Value
from tensorkiln.quantize.decoder.forward import parameter, run_layers, tempered_rows

MAX_FACTOR = 16
HEADS_FIRST = 0, 2, 1, 3


class Smoothing:
    """A factor for the rows and one for the columns of parameters, by key. A vector has rows."""

    def __init__(self) -> None:
        self.rows: dict[str, Array] = defaultdict(lambda: np.ones(1, np.float32))
        self.columns: dict[str, Array] = defaultdict(lambda: np.ones(1, np.float32))

    def factors(self, op: nn.Parameter, rows: slice = slice(None)) -> Array:
        """Returns what these rows of the parameter are multiplied by."""
        down = np.broadcast_to(self.rows[op.key], len(op.stored))[rows]
        if op.stored.ndim == 1:
            return down
        across = self.columns[op.key]
        return down[:, None] * across if self.rows[op.key].size > 1 else across

    def weights(self, op: nn.Parameter, rows: slice = slice(None)) -> Array:
        weights, factors = nn.widen(op.stored[rows]), self.factors(op, rows)
        return weights if factors.size == 1 and factors == 1 else weights * factors


def find_smoothing(module: Module, tokens: Array) -> Smoothing:
    smoothing, seen = Smoothing(), set()
    for op, values in run_layers(module, tokens, "smoothing"):
        if op.x in seen or not (found := _absorbers(op.x)):
            continue
        seen.add(op.x)
        absorbers, channels = found
        power = np.square(tempered_rows(values[op.x])).mean(0)
        logs = np.log(np.bincount(channels, power) / np.bincount(channels) + 1e-30) / 4
        factors = np.exp(logs - np.median(logs)).clip(1 / MAX_FACTOR, MAX_FACTOR).astype("f4")
        smoothing.rows |= {absorber.key: 1 / factors for absorber in absorbers}
        for reader in op.x.users:
            assert isinstance(reader, nn.Linear)
            smoothing.columns[parameter(reader.weight).key] = factors[channels]
    return smoothing


def _absorbers(x: Value) -> tuple[list[nn.Parameter], Array] | None:
    """Returns the parameters whose rows scale the channels of `x`, and each channel's row."""
    if not all(isinstance(op, nn.Linear) and _is_own_weight(op) for op in x.users):
        return None
    channels = np.arange(x.dim(-1))
    match x.op:
        case nn.RmsNorm(_, Value(nn.Parameter() as gain, used_once=True), None):
            return ([gain], channels) if gain.stored.shape == channels.shape else None
        case tf.Mul(_, Value(nn.Linear() as layer, used_once=True)):
            return _rows_of(layer, channels)
        case tf.Reshape(joined) if (mixed := _before_swap(joined)) and mixed.used_once:
            attention = mixed.op
            split = isinstance(attention, nn.Attention) and _before_swap(attention.value)
            match attention, split:
                case nn.Attention(), Value(
                    tf.Reshape(Value(nn.Linear() as layer, used_once=True)), used_once=True
                ):
                    # Query heads that share a value head must share its factors too.
                    heads = np.arange(layer.result.dim(-1)).reshape(-1, mixed.dim(-1))
                    return _rows_of(layer, heads.repeat(mixed.dim(1) // len(heads), 0).ravel())
    return None


def _rows_of(layer: nn.Linear, channels: Array) -> tuple[list[nn.Parameter], Array] | None:
    values = [x for x in (layer.weight, layer.bias) if x]
    if not all(x.used_once for x in values) or layer.result.dim(-1) != channels.max() + 1:
        return None
    return [*map(parameter, values)], channels


def _is_own_weight(op: nn.Linear) -> bool:
    """Returns whether nothing else reads its matrix, but for a lookup, which can undo a factor."""
    return all(user is op or isinstance(user, nn.Embedding) for user in op.weight.users)


def _before_swap(x: Value) -> Value | None:
    """Returns `x` before its axes of heads and tokens were exchanged, if it is used once."""
    match x:
        case Value(tf.Transpose(before, order), used_once=True) if order.ints == HEADS_FIRST:
            return before
    return None
