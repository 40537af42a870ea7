"""Usage: decoder_runtime.py TEXT.txt FILE.litertlm...   The native engine beside LiteRT-LM.

Rates are tokens for each CPU second on one thread: the best of rounds in which the engines take
turns. Loads and memory are of new processes: one compiles the file, and three find it cached.
"""

from __future__ import annotations

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import ENVIRONMENT, measure, print_table, processor
from timing import peaks

from tensorkiln.analysis import multiply_adds
from tensorkiln.api.chatting import decoder_engine
from tensorkiln.dialects.func import signatures
from tensorkiln.formats.litertlm import Container
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.runtime.chat.engines import CACHE, DECODE, Engine

ROUNDS = 5
PROMPT = 245  # About what LiteRT-LM is given below, with its template.

LOAD = f"""
import re, sys, time
from pathlib import Path
from tensorkiln.api.chatting import Container, decoder_engine

def resident():
    return 1024 * int(re.search(r"VmRSS:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

started = time.perf_counter()
import tensorkiln.runtime.native.llvm as llvm
llvm.host()
imported = resident()
engine = decoder_engine(Container(Path(sys.argv[1])), "native", 1)
seconds = time.perf_counter() - started
engine.prefill(range({PROMPT}), 0)
token = 0
for position in range({PROMPT}, engine.context):
    token = int(engine.decode(token, position).argmax())
print([seconds, resident(), imported])
"""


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


def report_rates(files: list[Path], text: str) -> None:
    print(peak := peaks(), end="\n\n")
    rows = []
    for file in files:
        engine = decoder_engine(Container(file), "native", 1)
        rounds = [(native_rates(engine), rates(file, text)) for _ in range(ROUNDS)]
        ours, theirs = np.max(rounds, 0)
        known = signatures(import_tflite_bytes(Container(file).model().data))
        longest = max(known, key=lambda each: each.inputs["tokens"].dim(1))
        layers = (op for op in longest.function.body.block if op.name == "tfl.fully_connected")
        work = sum(map(multiply_adds, layers)) / longest.inputs["tokens"].dim(1)
        shares = ours * [work / peak.int8, file.stat().st_size / peak.bandwidth]
        pairs = zip(
            ("{:.0f}", "{:.0f}", "{:.2f}×", "{:.0%}"), (ours, theirs, ours / theirs, shares)
        )
        rows.append([file.name, *(" / ".join(map(form.format, pair)) for form, pair in pairs)])
    heads = "Ours", "LiteRT-LM", "Lead", "Share of int8 peak / of bandwidth"
    print_table(["Prefill / decode", *heads], rows)


def report_loads(files: list[Path]) -> None:
    rows = []
    for file in files:
        with tempfile.TemporaryDirectory() as empty:
            ENVIRONMENT["TENSORKILN_CACHE"] = empty
            runs = [json.loads(measure(sys.executable, "-c", LOAD, file).output) for _ in range(4)]
        seconds, resident, imported = np.median(runs[1:], 0)
        known = signatures(import_tflite_bytes(Container(file).model().data))
        inputs = next(each for each in known if each.key == DECODE).inputs
        cache = sum(4 * x.tensor.size for name, x in inputs.items() if name.startswith(CACHE))
        sizes = file.stat().st_size, cache, resident, resident - imported, runs[0][1]
        loads = f"{runs[0][0]:.1f} / {seconds:.2f}"
        rows.append([file.name, loads, *(f"{size / 1e6:.0f}" for size in sizes)])
    heads = "File, MB", "Cache", "Resident", "Less Python and its imports", "After a first load"
    print_table(["", "First / cached load, s", *heads], rows)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(processor())
    text, *files = map(Path, sys.argv[1:])
    report_loads(files)
    report_rates(files, text.read_text(encoding="utf-8"))
