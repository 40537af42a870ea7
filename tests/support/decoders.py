"""Small seeded decoders in Hugging Face's layout, written without transformers."""

import json
from pathlib import Path

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from tensorkiln.formats.litertlm import Container
from tensorkiln.runtime.chat.litert import LiteRTEngine

SPECIAL = ["<pad>", "<s>", "</s>", "<turn>"]
VOCABULARY = len(SPECIAL) + 256
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<turn>' + message['role'] + '\n' + message['content'] + eos_token + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<turn>assistant\n' }}{% endif %}"
)
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def write_json(path: Path, table) -> None:
    path.write_text(json.dumps(table), encoding="utf-8")


def edit_json(path: Path, **changes) -> None:
    write_json(path, json.loads(path.read_bytes()) | changes)


def write_tokenizer(folder: Path, template: str | None = TEMPLATE) -> None:
    """Writes a tokenizer of bytes, which puts <s> before a text."""
    level = tokenizers.pre_tokenizers.ByteLevel
    tokens = [*SPECIAL, *sorted(level.alphabet())]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({x: n for n, x in enumerate(tokens)}, [])
    )
    tokenizer.pre_tokenizer = level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    write_json(
        folder / "tokenizer_config.json", settings | {"tokenizer_class": "PreTrainedTokenizerFast"}
    )


def llama_weights(config, outliers: float = 1.0) -> dict[str, np.ndarray]:
    """`outliers` scales a few channels of each layer's input, and leaves the logits as they are."""
    rng, width, inner = np.random.default_rng(0), config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]

    def matrix(rows, columns):
        return rng.normal(0, columns**-0.5, (rows, columns))

    def spikes(size):
        return np.where(np.arange(size) % 16 == 3, outliers, 1)

    weights = {
        "model.embed_tokens.weight": matrix(config["vocab_size"], width),
        "model.norm.weight": rng.uniform(1, 3, width),
    }
    if not config.get("tie_word_embeddings"):
        weights["lm_head.weight"] = matrix(config["vocab_size"], width)
    for n in range(config["num_hidden_layers"]):
        layer = {
            "input_layernorm": rng.uniform(0.5, 1.5, width) * spikes(width),
            "self_attn.q_proj": matrix(width, width) / spikes(width),
            "self_attn.k_proj": matrix(shared, width) / spikes(width),
            "self_attn.v_proj": matrix(shared, width) / spikes(width) * spikes(shared)[:, None],
            "self_attn.o_proj": matrix(width, width) / spikes(width) / 8,
            "post_attention_layernorm": rng.uniform(0.5, 1.5, width) * spikes(width),
            "mlp.gate_proj": matrix(inner, width) / spikes(width),
            "mlp.up_proj": matrix(inner, width) / spikes(width) * spikes(inner)[:, None],
            "mlp.down_proj": matrix(width, inner) / spikes(inner) / 8,
        }
        weights |= {f"model.layers.{n}.{name}.weight": x for name, x in layer.items()}
    return {name: x.astype(np.float32) for name, x in weights.items()}


def write_llama(folder: Path, template=TEMPLATE, outliers=1.0, edit=None, **settings) -> Path:
    """`edit` may change the weights before they are saved."""
    folder.mkdir(exist_ok=True)
    config = {"model_type": "llama", **SIZES, **settings}
    write_json(folder / "config.json", config)
    weights = llama_weights(config, outliers)
    if edit:
        edit(weights)
    save_file(weights, folder / "model.safetensors")
    write_tokenizer(folder, template)
    return folder


def seeded_text(words: int = 3000, seed: int = 0) -> str:
    known = "the a river stone runs falls over under quickly and then it we see".split()  # noqa: SIM905
    return " ".join(np.random.default_rng(seed).choice(known, words))


def decoded_logits(file: Path, tokens, prefilled: int = 0) -> np.ndarray:
    """Returns a .litertlm file's logits for the tokens after those that are prefilled."""
    engine = LiteRTEngine(lambda out: out.write(Container(file).model().data))
    engine.prefill(tokens[:prefilled], 0)
    rows = [engine.decode(tokens[n], n) for n in range(prefilled, len(tokens))]
    engine.close()
    return np.stack(rows)


def mean_kl(right: np.ndarray, got: np.ndarray) -> float:
    p, q = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in np.float64([right, got]))
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def reply_on_litert_lm(file, prompt, tokens):
    import litert_lm

    greedy, cpu = litert_lm.SamplerConfig(top_k=1), litert_lm.Backend.CPU(thread_count=1)
    with (
        litert_lm.Engine(str(file), cpu, cache_dir=":nocache") as engine,
        engine.create_conversation(sampler_config=greedy, max_output_tokens=tokens) as talk,
    ):
        return str(talk.send_message({"role": "user", "content": prompt}))
