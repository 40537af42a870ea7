"""Converts a decoder in each mode, and measures the cost and the KL divergence.

    python benchmarks/language_models.py FOLDER TEST.txt CALIBRATION.txt [MODE | PEER.litertlm]...
    python benchmarks/language_models.py --large

KL is from transformers' float32 logits, on 4 passages of 256 tokens.
`--large` needs 20 GB of disk.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import HERE, TENSORKILN, WORK, measure, print_table, processor

sys.path.append(str(HERE.parent / "tests"))
from support.decoders import decoded_logits, mean_kl, write_json, write_tokenizer
from tensorkiln.api.chatting import decoder_engine
from tensorkiln.formats.litertlm import Container

PASSAGES, LENGTH, CONTEXT = 4, 256, 512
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

    def row(mode: str) -> list[str]:
        file, cost = files[mode]
        engine = decoder_engine(Container(file), "native", 1)
        on_litert = [decoded_logits(file, ids) for ids in passages]
        on_native = [[engine.decode(x, n) for n, x in enumerate(ids)] for ids in passages]
        kls = (np.mean([*map(mean_kl, right, found)]) for found in (on_litert, on_native))
        return [mode, f"{file.stat().st_size / 1e6:.1f}", *cost, *(f"{x:.2g}" for x in kls)]

    heads = "File", "MB", "CPU s", "Peak MiB", "KL", "Native KL"
    print_table(heads, map(row, files))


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
