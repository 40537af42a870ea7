"""Each family's logits, and each template's prompt, against transformers."""

import numpy as np
import pytest
import torch
import transformers

import tensorkiln
from support.decoders import (
    SIZES,
    VOCABULARY,
    decoded_logits,
    mean_kl,
    write_json,
    write_llama,
    write_tokenizer,
)
from tensorkiln.api.chatting import decoder_engine
from tensorkiln.formats.litertlm import Container
from tensorkiln.runtime.chat.prompter import Prompter

TOKENS = np.random.default_rng(0).integers(3, VOCABULARY, 60).tolist()
TRAINED = {"original_max_position_embeddings": 64}
SLIDES = {"sliding_window": 7, "use_sliding_window": True, "max_window_layers": 1}
LONGROPE = {"type": "longrope", "short_factor": [1, 1.1, 1.5, 2, 3, 5], "long_factor": [9] * 6}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4}
GEMMA = {"head_dim": 32, "sliding_window": 7, "sliding_window_pattern": 2}
CASES = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
    "llama, tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 4}),
    "llama, linear": ("llama", {"rope_scaling": {"type": "linear", "factor": 3}}),
    "llama, dynamic": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "llama 3": ("llama", {"rope_theta": 500.0, "rope_scaling": LLAMA3 | TRAINED}),
    "llama, yarn": ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 8.0} | TRAINED}),
    "mistral": ("mistral", {"sliding_window": 7, "hidden_act": "gelu"}),
    "qwen2": ("qwen2", SLIDES),
    "qwen2, window off": ("qwen2", SLIDES | {"use_sliding_window": False}),
    "qwen3": ("qwen3", SLIDES | {"head_dim": 32, "num_key_value_heads": 1}),
    "phi3": ("phi3", {"sliding_window": 7, "original_max_position_embeddings": 512}),
    "phi3, longrope": ("phi3", {"rope_scaling": LONGROPE, "partial_rotary_factor": 0.75} | TRAINED),
    "gemma3": ("gemma3_text", GEMMA | {"query_pre_attn_scalar": 24}),
    "gemma3, scaled and capped": (
        "gemma3_text",
        GEMMA
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 100.0}
        | {"final_logit_softcapping": 2.0},
    ),
}


def seeded(folder, kind, settings):
    """Returns the model of a config.json in transformers 4's keys, which `folder` gets too."""
    write_json(folder / "config.json", {"model_type": kind, **SIZES, **settings})
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    torch.manual_seed(0)
    for weight in model.eval().parameters():
        weight.data.normal_(*((0.7, 0.3) if weight.ndim == 1 else (0, 0.15)))
    return model


def converted(folder):
    write_tokenizer(folder)
    tensorkiln.convert(folder, to="litertlm", context=64).save(folder / "model.litertlm")
    return folder / "model.litertlm"


def logits(model):
    with torch.no_grad():
        return model(torch.tensor([TOKENS])).logits[0].numpy()


@pytest.mark.parametrize("case", CASES)
def test_a_family_has_the_logits_of_transformers(case, tmp_path):
    model = seeded(tmp_path, *CASES[case])
    old_keys = (tmp_path / "config.json").read_bytes()
    model.save_pretrained(tmp_path)
    file = converted(tmp_path)
    assert mean_kl(logits(model), decoded_logits(file, TOKENS)) < 1e-6
    assert mean_kl(logits(model)[39:], decoded_logits(file, TOKENS, prefilled=39)) < 1e-6
    engine = decoder_engine(Container(file), "native", 1)
    engine.prefill(TOKENS[:39], 0)
    found = np.stack([engine.decode(token, n) for n, token in enumerate(TOKENS[39:], 39)])
    assert mean_kl(logits(model)[39:], found) < 1e-6

    (tmp_path / "config.json").write_bytes(old_keys)
    again = tensorkiln.convert(tmp_path, to="litertlm", context=64, verify=False)
    assert again.to_bytes() == file.read_bytes()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shards_in_half_precision(dtype, tmp_path):
    model = seeded(tmp_path, "llama", {})
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert mean_kl(logits(model.float()), decoded_logits(converted(tmp_path), TOKENS)) < 1e-6


# Each uses idioms of one family's templates.
TEMPLATES = {
    "whitespace and a start token": """\
{{- bos_token }}
{%- if messages[0]['role'] == 'system' %}
    {%- set system = messages[0]['content'] | trim %}
    {%- set messages = messages[1:] %}
{%- else %}
    {%- set system = "" %}
{%- endif %}
{% if system %}
<turn>rules: {{ system }}
{% endif %}
{% for message in messages %}
    {% if (message['role'] == 'user') != (loop.index0 % 2 == 0) %}
        {{ raise_exception("roles must alternate") }}
    {% endif %}
    {% if message['content'] is string %}
<turn>{{ message['role'] }}: {{ message['content'] | trim + eos_token }}
    {% endif %}
{% endfor %}
{% if add_generation_prompt %}
<turn>assistant:
{%- endif %}
""",
    "methods of strings": """\
{%- set state = namespace(last=-1) %}
{%- for message in messages[::-1] %}
    {%- if state.last < 0 and not message.content.startswith('[tool]') %}
        {%- set state.last = messages | length - 1 - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- for message in messages %}
    {%- set text = message.content.split('[thought]')[-1].lstrip(' ').strip() %}
    {%- generation %}{{ '<turn>' + message.role + ('!' if loop.index0 == state.last else '') }}
    {%- endgeneration %}
    {{- '\\n' + text + '</s>\\n' }}
{%- endfor %}
{%- if add_generation_prompt and not (tools is defined and tools) %}
    {{- '<turn>assistant\\n' }}
{%- endif %}""",
}


@pytest.mark.parametrize("case", TEMPLATES)
def test_both_runtimes_build_the_prompt_of_transformers(case, tmp_path):
    import litert_lm

    folder, file = write_llama(tmp_path / "model", TEMPLATES[case]), tmp_path / "model.litertlm"
    tensorkiln.convert(folder, to="litertlm", context=256, verify=False).save(file)
    turns = {"system": " Be brief. ", "user": "Hi [thought] café"}
    history = [{"role": role, "content": text} for role, text in turns.items()]
    history.append({"role": "assistant", "content": "Hello"})
    question = {"role": "user", "content": "Why?\n"}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"add_generation_prompt": True, "return_dict": False}
    text = tokenizer.apply_chat_template([*history, question], tokenize=False, **options)
    ids = tokenizer.apply_chat_template([*history, question], **options)

    ours = Prompter(Container(file))
    assert ours.tokens([*history, question]) == ids
    cpu = litert_lm.Backend.CPU(thread_count=1)
    with (
        litert_lm.Engine(str(file), cpu, cache_dir=":nocache", enable_benchmark=True) as engine,
        engine.create_conversation(messages=history, max_output_tokens=1) as theirs,
    ):
        assert theirs.render_message_to_string(question) == text
        theirs.send_message(question)
        assert theirs.get_benchmark_info().last_prefill_token_count == len(ids)
