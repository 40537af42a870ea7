"""The decoder architectures. To add one, describe it here or in a plugin."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.huggingface.blocks import FULL, SLIDING, Decoder, Layer

Description = Callable[[Decoder], Expr]
FAMILIES: dict[str, tuple[Description, Mapping[str, Any]]] = {}


def family(model_type: str, **defaults: Any) -> Callable[[Description], Description]:
    """Define the decoders of this `model_type`, by a function from a `Decoder` to its logits.

    `defaults` are the settings that config.json may leave out.
    """

    def register(description: Description) -> Description:
        FAMILIES[model_type] = description, {"rms_norm_eps": 1e-6, **defaults}
        return description

    return register


def pre_norm(
    model: Decoder,
    layers: list[Layer],
    attention: Mapping[str, Any] = {},
    mlp: Mapping[str, Any] = {},
) -> Expr:
    """Returns the logits of Llama's stack, whose two blocks take these options."""
    x = model.embed()
    for layer in layers:
        x += layer.attention(layer.norm("input_layernorm", x), **attention)
        x += layer.mlp(layer.norm("post_attention_layernorm", x), **mlp)
    return model.logits(model.norm("model.norm", x))


@family("llama", max_position_embeddings=2048)
def llama(model: Decoder) -> Expr:
    attention = {"bias": model.config.get("attention_bias", bool, False)}
    mlp = {"bias": model.config.get("mlp_bias", bool, False)}
    return pre_norm(model, model.layers(), attention, mlp)


@family("mistral", max_position_embeddings=131072, num_key_value_heads=8, sliding_window=4096)
def mistral(model: Decoder) -> Expr:
    return pre_norm(model, model.layers(model.config.optional("sliding_window", int)))


_QWEN: dict[str, Any] = {
    "max_position_embeddings": 32768,
    "num_key_value_heads": 32,
    "sliding_window": 4096,
}


def _qwen_layers(model: Decoder) -> list[Layer]:
    config = model.config
    size, first = config.optional("sliding_window", int), config.raw("max_window_layers")
    first = 0 if first == 0 else config.get("max_window_layers", int, 28)
    size = size if config.get("use_sliding_window", bool, False) else None
    return model.layers(model.windows(size, lambda index: index >= first))


@family("qwen2", **_QWEN)
def qwen2(model: Decoder) -> Expr:
    return pre_norm(model, _qwen_layers(model), {"bias": True, "output_bias": False})


@family("qwen3", head_dim=128, **_QWEN)
def qwen3(model: Decoder) -> Expr:
    bias = model.config.get("attention_bias", bool, False)
    return pre_norm(model, _qwen_layers(model), {"bias": bias, "head_norms": True})


@family(
    "phi3", rms_norm_eps=1e-5, max_position_embeddings=4096, original_max_position_embeddings=4096
)
def phi3(model: Decoder) -> Expr:
    rope = model.rope_settings()
    if rope.get("rope_type", rope.get("type")) in ("su", "yarn"):  # Its first names for longrope.
        rope["rope_type"] = "longrope"
    layers = model.layers(model.config.optional("sliding_window", int))
    return pre_norm(model, layers, {"fused": "qkv_proj", "rope": rope}, {"fused": "gate_up_proj"})


@family(
    "gemma3_text",
    vocab_size=262208,
    num_attention_heads=8,
    num_key_value_heads=4,
    head_dim=256,
    hidden_activation="gelu_pytorch_tanh",
    max_position_embeddings=131072,
    tie_word_embeddings=True,
    sliding_window=4096,
)
def gemma3(model: Decoder) -> Expr:
    config, model.gain_offset = model.config, 1.0
    period = config.get("sliding_window_pattern", int, 6)
    windows = model.windows(config.get("sliding_window", int), lambda n: (n + 1) % period > 0)
    scale = config.get("query_pre_attn_scalar", float, 256.0) ** -0.5
    bias, ropes = config.get("attention_bias", bool, False), _gemma_ropes(model)

    x = model.embed() * model.width**0.5
    for layer in model.layers(windows):
        rope = ropes[SLIDING if layer.window else FULL]
        y = layer.norm("input_layernorm", x)
        y = layer.attention(y, bias=bias, head_norms=True, scale=scale, rope=rope)
        x += layer.norm("post_attention_layernorm", y)
        y = layer.mlp(layer.norm("pre_feedforward_layernorm", x), activation="hidden_activation")
        x += layer.norm("post_feedforward_layernorm", y)
    logits = model.logits(model.norm("model.norm", x))
    cap = config.optional("final_logit_softcapping", float)
    return b.tanh(logits / cap) * cap if cap else logits


def _gemma_ropes(model: Decoder) -> dict[str, dict[str, Any]]:
    """Returns the rotary settings of both kinds of layer. Only full attention is scaled."""
    config, table = model.config, model.config.table("rope_parameters")
    full = {"rope_theta": config.get("rope_theta", float, 1e6), **table.get(FULL, dict, {})}
    local = config.get("rope_local_base_freq", float, 1e4)
    ropes = {
        FULL: full | config.get("rope_scaling", dict, {}),
        SLIDING: {"rope_theta": local, **table.get(SLIDING, dict, {})},
    }
    table.refuse_unread()
    return ropes
