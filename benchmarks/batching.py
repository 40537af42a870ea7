"""Sends 100,000 calls from 8 threads through the batcher, checks each answer, and watches memory.

python benchmarks/batching.py [MODEL]
"""

from __future__ import annotations

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import HERE, print_table, processor

import tensorkiln

CALLS, THREADS, STAGES, SAMPLES = 100_000, 8, 10, 251
TOLERANCE = 1e-4  # Of the largest output.


def resident_mb() -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(path: str | Path = HERE.parent / "examples/mnist/saved_model") -> None:
    (described,) = next(iter(tensorkiln.inspect(path)["signatures"].values()))["inputs"].values()
    samples = np.random.default_rng(0).random((SAMPLES, 1, *described["shape"][1:]), np.float32)
    litert = tensorkiln.load(path, engine="litert")
    right = np.array([next(iter(litert(sample).values())) for sample in samples])
    limit = TOLERANCE * np.abs(right).max()
    # An answer that went to the wrong caller must not pass for right.
    apart = np.abs(right[:, None] - right).reshape(SAMPLES, SAMPLES, -1).max(-1) > 2 * limit
    print(f"{apart.sum() / (SAMPLES * (SAMPLES - 1)):.1%} of pairs of answers can be told apart")

    model = tensorkiln.load(path, engine="native")
    for rows in (1, 2, 4, 8):  # Each size compiles on its first use.
        model(np.concatenate(samples[:rows]))

    def send(seed: int) -> int:
        picks = np.random.default_rng(seed).integers(SAMPLES, size=CALLS // STAGES // THREADS)
        answers = (next(iter(batched(samples[pick]).values())) for pick in picks)
        return sum(not np.abs(x - right[pick]).max() <= limit for x, pick in zip(answers, picks))

    table, wrong = [], 0
    with model.batched(max_batch_size=THREADS) as batched, ThreadPoolExecutor(THREADS) as threads:
        for stage in range(STAGES):
            started = time.perf_counter()
            wrong += sum(threads.map(send, range(stage * THREADS, (stage + 1) * THREADS)))
            rate = CALLS / STAGES / (time.perf_counter() - started)
            calls = CALLS // STAGES * (stage + 1)
            table.append((f"{calls:,}", wrong, f"{resident_mb():.1f}", f"{rate:,.0f}"))
    print(processor())
    print_table(("calls", "wrong", "memory, MB", "calls a second"), table)
    if wrong:
        raise SystemExit(f"{wrong} answers were wrong")


if __name__ == "__main__":
    main(*sys.argv[1:])
