"""The blocks that decoder families are made of. Each reads its weights by their usual names."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.huggingface.checkpoint import Checkpoint
from tensorkiln.frontends.huggingface.config import Config
from tensorkiln.frontends.huggingface.rope import read_rope
from tensorkiln.ir import F32, Array

SLIDING, FULL = "sliding_attention", "full_attention"
HEADS_FIRST = 0, 2, 1, 3
TABLE, HEAD = "model.embed_tokens.weight", "lm_head.weight"

_tanh_gelu = partial(b.op, nn.Gelu, approximate=True)
ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "silu": partial(b.op, nn.Silu),
    "swish": partial(b.op, nn.Silu),
    "gelu": partial(b.op, nn.Gelu),
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": b.relu,
}


class Decoder:
    """The model that a family describes: its settings, and the blocks outside its layers."""

    def __init__(self, config: Config, checkpoint: Checkpoint, tokens: Expr) -> None:
        self.config, self.checkpoint, self._tokens = config, checkpoint, tokens
        self.vocabulary, self.width = config.get("vocab_size", int), config.get("hidden_size", int)
        self.heads = config.get("num_attention_heads", int)
        self.key_heads = config.get("num_key_value_heads", int, self.heads)
        self.head_size = config.get("head_dim", int, self.width // self.heads)
        self.layer_count = config.get("num_hidden_layers", int)
        if self.heads % self.key_heads:
            raise config.error("num_key_value_heads", "must divide num_attention_heads")
        if self.layer_count > len(checkpoint):
            raise config.error("num_hidden_layers", "is more than the weights have tensors")
        self.gain_offset = 0.0  # What a norm adds to its stored gain.
        self.length = tokens.size(1)
        self._positions = b.cast(b.arange(self.length), F32)
        self._rotations: dict[str, tuple[Expr, Expr, int]] = {}
        self._table = self.parameter(TABLE, self.vocabulary, self.width)

    @property
    def max_context(self) -> int:
        lengths = [length for _, _, length in self._rotations.values()]
        return min(lengths, default=self.config.get("max_position_embeddings", int))

    def parameter(self, name: str, *shape: int) -> Expr:
        return _parameter(name, self.checkpoint.tensor(name, shape))

    def embed(self) -> Expr:
        return _named(b.op(nn.Embedding, self._tokens, self._table), TABLE)

    def layers(self, windows: Sequence[int | None] | int | None = None) -> list[Layer]:
        """Returns the layers, with a sliding window for all or for each."""
        each = windows if isinstance(windows, Sequence) else [windows] * self.layer_count
        return [Layer(self, f"model.layers.{n}", window) for n, window in enumerate(each)]

    def windows(self, size: int | None, slides: Callable[[int], bool]) -> list[int | None]:
        """Returns each layer's window. Without `layer_types`, `slides` tells from its index."""
        usual = [SLIDING if size and slides(n) else FULL for n in range(self.layer_count)]
        kinds = self.config.get("layer_types", list, usual)
        if len(kinds) != len(usual) or any(kind not in (SLIDING, FULL) for kind in kinds):
            raise self.config.error("layer_types", f"must be {SLIDING} or {FULL} for each layer")
        if SLIDING in kinds and not size:
            raise self.config.error("layer_types", "has sliding layers, but there is no window")
        return [size if kind == SLIDING else None for kind in kinds]

    def norm(self, name: str, x: Expr) -> Expr:
        """Returns the RMS norm of `x`, with the gain `name`.weight."""
        gain = nn.widen(self.checkpoint.tensor(f"{name}.weight", (x.value.dim(-1),)))
        parameter = _parameter(f"{name}.weight", gain + np.float32(self.gain_offset))
        return b.op(nn.RmsNorm, x, parameter, epsilon=self.config.get("rms_norm_eps", float))

    def rope_settings(self) -> dict[str, Any]:
        """Returns the rotary settings, from the keys of transformers 4 or of transformers 5."""
        old, new = (self.config.optional(key, dict) for key in ("rope_scaling", "rope_parameters"))
        return {"rope_theta": self.config.get("rope_theta", float, 1e4), **(old or new or {})}

    def rotate(self, x: Expr, settings: Mapping[str, Any]) -> Expr:
        """Returns `x` with rotary embedding. Layers with equal settings share their angles."""
        if (key := json.dumps(settings)) not in self._rotations:
            frequencies, length, gain = read_rope(self.config, settings, self.head_size)
            angles = self._positions[:, None] * frequencies.astype(np.float32)
            self._rotations[key] = b.cos(angles) * gain, b.sin(angles) * gain, length
        return b.op(nn.RotaryEmbedding, x, *self._rotations[key][:2])

    def logits(self, x: Expr) -> Expr:
        """Returns the head's product. A tied head is the table, unless another one was saved."""
        shape, weights = (self.vocabulary, self.width), self.checkpoint
        is_tied = self.config.get("tie_word_embeddings", bool, False)
        if is_tied and HEAD in weights:
            is_tied = np.array_equal(weights.tensor(HEAD, shape), weights.tensor(TABLE, shape))
        head = self._table if is_tied else self.parameter(HEAD, *shape)
        return _named(b.op(nn.Linear, x, head), HEAD)


class Layer:
    """The blocks whose weights are named from `prefix` on."""

    def __init__(self, model: Decoder, prefix: str, window: int | None) -> None:
        self.model, self.prefix, self.window = model, prefix, window

    def norm(self, name: str, x: Expr) -> Expr:
        return self.model.norm(f"{self.prefix}.{name}", x)

    def linear(self, name: str, x: Expr, width: int, bias: bool = False) -> Expr:
        name = f"{self.prefix}.{name}"
        weight = self.model.parameter(f"{name}.weight", width, x.value.dim(-1))
        offset = self.model.parameter(f"{name}.bias", width) if bias else None
        return _named(b.op(nn.Linear, x, weight, offset), name)

    def projections(
        self, block: str, x: Expr, widths: Mapping[str, int], bias: bool, fused: str | None
    ) -> list[Expr]:
        """Returns a linear layer of `x` for each name. The matrix `fused` holds all, stacked."""
        if not fused:
            return [self.linear(f"{block}.{name}", x, n, bias) for name, n in widths.items()]
        shape = sum(widths.values()), x.value.dim(-1)
        stacked = self.model.checkpoint.tensor(f"{self.prefix}.{block}.{fused}.weight", shape)
        parts = np.split(stacked, np.cumsum([*widths.values()])[:-1])
        names = [f"{self.prefix}.{block}.{name}.weight" for name in widths]
        return [
            _named(b.op(nn.Linear, x, _parameter(*pair)), pair[0]) for pair in zip(names, parts)
        ]

    def attention(
        self,
        x: Expr,
        *,
        bias: bool = False,
        output_bias: bool | None = None,
        head_norms: bool = False,
        scale: float | None = None,
        rope: Mapping[str, Any] | None = None,
        fused: str | None = None,
    ) -> Expr:
        """Returns causal self-attention, with rotary embedding and grouped query heads."""
        model, size = self.model, self.model.head_size
        heads = {"q_proj": model.heads, "k_proj": model.key_heads, "v_proj": model.key_heads}
        widths = {name: count * size for name, count in heads.items()}
        query, key, value = (
            b.transpose(b.reshape(flat, [-1, model.length, count, size]), HEADS_FIRST)
            for flat, count in zip(
                self.projections("self_attn", x, widths, bias, fused), heads.values()
            )
        )
        if head_norms:
            query, key = self.norm("self_attn.q_norm", query), self.norm("self_attn.k_norm", key)
        query, key = (model.rotate(each, rope or model.rope_settings()) for each in (query, key))
        scale = scale or size**-0.5
        mixed = b.op(nn.Attention, query, key, value, scale=scale, causal=True, window=self.window)
        flat = b.reshape(b.transpose(mixed, HEADS_FIRST), [-1, model.length, widths["q_proj"]])
        output_bias = bias if output_bias is None else output_bias
        return self.linear("self_attn.o_proj", flat, model.width, output_bias)

    def mlp(
        self,
        x: Expr,
        *,
        bias: bool = False,
        activation: str = "hidden_act",
        fused: str | None = None,
    ) -> Expr:
        """Returns down(f(gate(x)) · up(x)), where the setting `activation` names f."""
        config = self.model.config
        if (name := config.get(activation, str, "silu")) not in ACTIVATIONS:
            raise config.error(
                activation, f"'{name}' is unknown; there are {', '.join(ACTIVATIONS)}"
            )
        widths = dict.fromkeys(("gate_proj", "up_proj"), config.get("intermediate_size", int))
        gate, up = self.projections("mlp", x, widths, bias, fused)
        return self.linear("mlp.down_proj", ACTIVATIONS[name](gate) * up, self.model.width, bias)


def _parameter(name: str, stored: Array) -> Expr:
    return _named(b.op(nn.Parameter, key=name.removesuffix(".weight"), stored=stored), name)


def _named(x: Expr, name: str) -> Expr:
    assert x.value.op
    x.value.op.loc = name.removesuffix(".weight")
    return x
