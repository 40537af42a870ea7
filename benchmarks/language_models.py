"""Converts a decoder in each mode, and measures the cost, the KL divergence and the speed.

    python benchmarks/language_models.py FOLDER TEST.txt CALIBRATION.txt [MODE | PEER.litertlm]...
    python benchmarks/language_models.py --large

KL is from transformers' float32 logits, on 4 passages of 256 tokens. Rates are LiteRT-LM's, in
tokens for each CPU second on one thread, and the native engine's on as many tokens.
`--large` needs 20 GB of disk.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import HERE, TENSORKILN, WORK, measure, print_table, processor

sys.path.append(str(HERE.parent / "tests"))
from support.decoders import decoded_logits, mean_kl, write_json, write_tokenizer
from tensorkiln.api.chatting import decoder_engine
from tensorkiln.formats.litertlm import Container
from tensorkiln.runtime.chat.engines import Engine

PASSAGES, LENGTH, CONTEXT = 4, 256, 512
ROUNDS = 3
PROMPT = 245  # About what LiteRT-LM is given below, with its template.
MODES = {  # The flags, and whether the calibration text is given.
    "float": ([], False),
    "dynamic": (["--quantize", "dynamic"], False),
    "dynamic-calibrated": (["--quantize", "dynamic"], True),
    "int4": (["--quantize", "int4"], False),
    "int4-calibrated": (["--quantize", "int4"], True),
    "auto-108M": (["--quantize", "auto", "--max-size", "108M"], True),
}


def reference(folder: Path, text: str) -> tuple[list[list[int]], np.ndarray]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, starts = AutoTokenizer.from_pretrained(folder), range(PASSAGES)
    spans = (text[n * len(text) // PASSAGES :][: 16 * LENGTH] for n in starts)
    passages = [tokenizer(span).input_ids[:LENGTH] for span in spans]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return passages, model(torch.tensor(passages)).logits.numpy()


def rates(file: Path, text: str) -> tuple[float, float]:
    """Returns the tokens of prefill and of decode for each CPU second."""
    import litert_lm

    cpu, greedy = litert_lm.Backend.CPU(thread_count=1), litert_lm.SamplerConfig(top_k=1)
    with litert_lm.Engine(str(file), cpu, cache_dir=":nocache", enable_benchmark=True) as engine:
        # With the template, the prompt nearly fills two long prefills.
        prompt = "Continue: " + engine.detokenize(engine.tokenize(text[:4096])[:215])

        def timed(tokens: int) -> tuple[float, int, int]:
            with engine.create_conversation(sampler_config=greedy, max_output_tokens=tokens) as x:
                started = time.process_time()
                x.send_message({"role": "user", "content": prompt})
                seconds, counts = time.process_time() - started, x.get_benchmark_info()
            return seconds, counts.last_prefill_token_count, counts.last_decode_token_count

        (short, prefilled, few), (long, _, many) = (min(timed(n), timed(n)) for n in (1, 65))
    each = (long - short) / (many - few)
    return prefilled / (short - few * each), 1 / each


def native_rates(engine: Engine) -> tuple[float, float]:
    started, token = time.process_time(), 0
    engine.prefill(range(PROMPT), 0)
    filled = time.process_time()
    for position in range(PROMPT, PROMPT + 64):
        token = int(engine.decode(token, position).argmax())
    return PROMPT / (filled - started), 64 / (time.process_time() - filled)


def best_rates(files: list[Path], engines: list[Engine], text: str) -> list[list[str]]:
    """Returns each file's rates on LiteRT-LM and on the native engine, which all take turns."""
    rounds = [
        [(rates(file, text), native_rates(engine)) for file, engine in zip(files, engines)]
        for _ in range(ROUNDS)
    ]
    return [["{:.0f} / {:.0f}".format(*pair) for pair in file] for file in np.max(rounds, 0)]


def compare(folder: Path, test: Path, calibration: Path, modes: list[str]) -> None:
    def converted(mode: str) -> tuple[Path, list[str]]:
        file, cost = Path(mode), ["", ""]
        if mode in MODES:
            (flags, is_calibrated), file = MODES[mode], WORK / f"{mode}.litertlm"
            flags = [*flags, *["--calibration", calibration] * is_calibrated, "--context", CONTEXT]
            used = measure(TENSORKILN, "convert", folder, "-o", file, *flags)
            cost = [f"{used.cpu_seconds:.1f}", f"{used.peak_mb:.0f}"]
        return file, cost

    # A child's peak memory starts at its parent's, so all conversions precede loading torch.
    files = {mode: converted(mode) for mode in modes or MODES}
    text = test.read_text(encoding="utf-8")
    passages, right = reference(folder, text)

    paths = [file for file, _ in files.values()]
    engines = [decoder_engine(Container(file), "native", 1) for file in paths]

    def row(mode: str, engine: Engine, speeds: list[str]) -> list[str]:
        file, cost = files[mode]
        on_litert = [decoded_logits(file, ids) for ids in passages]
        on_native = [[engine.decode(x, n) for n, x in enumerate(ids)] for ids in passages]
        kls = (np.mean([*map(mean_kl, right, found)]) for found in (on_litert, on_native))
        return [
            mode,
            f"{file.stat().st_size / 1e6:.1f}",
            *cost,
            *(f"{x:.2g}" for x in kls),
            *speeds,
        ]

    heads = "File", "MB", "CPU s", "Peak MiB", "KL", "Native KL", "LiteRT-LM rates", "Native rates"
    print_table(heads, map(row, files, engines, best_rates(paths, engines, text)))


def write_large(folder: Path) -> int:
    """Writes a seeded bfloat16 Llama 3.2 3B, with a head of its own. Returns its weights."""
    vocabulary, width, inner, shared, layers = 128256, 3072, 8192, 1024, 28
    block = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    block |= {f"self_attn.{x}_proj": [width if x in "qo" else shared, width] for x in "qkvo"}
    block |= {f"mlp.{x}_proj": [inner, width] for x in ("gate", "up")}
    block |= {"mlp.down_proj": [width, inner]}
    shapes = {f"model.layers.{n}.{x}": shape for n in range(layers) for x, shape in block.items()}
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], (vocabulary, width))
    shapes |= {"model.norm": [width]}
    header, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 2 * int(np.prod(shape))]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    rng, text = np.random.default_rng(0), json.dumps(header).encode()
    pool = (rng.normal(0, 0.01, 1 << 24).astype("f4").view("u4") >> 16).astype("u2")
    with (folder / "model.safetensors").open("wb") as file:
        file.write(
            (len(text) + -len(text) % 8).to_bytes(8, "little") + text + b" " * (-len(text) % 8)
        )
        for shape in shapes.values():
            for _ in range(shape[0] // 1024 if len(shape) == 2 else 0):
                file.write(pool[rng.integers(1 << 22) :][: 1024 * shape[1]])
            ones = np.full(width, 0x3F80, "u2")
            file.write(pool[: shape[0] % 1024 * shape[1]] if len(shape) == 2 else ones)
    sizes = {"vocab_size": vocabulary, "hidden_size": width, "intermediate_size": inner}
    sizes |= {"num_hidden_layers": layers, "num_attention_heads": 24, "num_key_value_heads": 8}
    write_json(folder / "config.json", {"model_type": "llama", **sizes})
    write_tokenizer(folder)
    return end // 2


def large() -> None:
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        weights, file = write_large(Path(name)), Path(name, "large.litertlm")
        flags = "--quantize", "int4", "--context", CONTEXT
        used = measure(TENSORKILN, "convert", name, "-o", file, *flags)
        print(*used.output.splitlines()[-3:], sep="\n")
        figures = weights / 1e9, file.stat().st_size / 1e9, used.cpu_seconds, used.anonymous_mb
        heads = "Billion weights", "GB", "CPU s", "Anonymous MiB"
        print_table(heads, [[f"{x:.2f}" for x in figures]])
        measure(TENSORKILN, "run", file, "--prompt", "Hello", "--max-tokens", 2)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    print(processor())
    if sys.argv[1:] == ["--large"]:
        large()
    elif len(sys.argv) > 3:
        compare(*map(Path, sys.argv[1:4]), sys.argv[4:])
    else:
        sys.exit(__doc__)
