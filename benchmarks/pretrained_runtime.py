"""Usage: pretrained_runtime.py WORK FOLDER...   The native engine beside XNNPACK, on one thread.

Each FOLDER has a `model.*`, and `calibration.npz` and `eval.npz` keyed by input name. It is
converted to WORK in each mode, unless the file is there. Times are the least CPU time of a call,
with the engines taking turns. The cosine is to the float file on LiteRT, over evaluation samples.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import print_table, processor
from pretrained_int8 import Samples, load

import tensorkiln

MODES = "float", "dynamic", "int8"
SAMPLES = 8


def converted(folder: Path, work: Path, mode: str) -> Path:
    path = work / f"{folder.name}.{mode}.tflite"
    if not path.exists():
        options = {} if mode == "float" else {"quantize": mode}
        if mode == "int8":
            options["calibration"] = folder / "calibration.npz"
        tensorkiln.convert(next(folder.glob("model.*")), **options).save(path)
    return path


def run(path: Path, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Returns each engine's milliseconds, and its answers."""
    models = [tensorkiln.load(path, engine=name) for name in ("native", "litert")]
    seconds, answers = np.zeros((2, len(samples))), [[], []]
    for number, sample in enumerate(samples):
        for place, model in enumerate(models):
            started = time.thread_time()
            (answer,) = model(**sample).values()
            seconds[place, number] = time.thread_time() - started
            answers[place].append(answer.ravel())
    return 1e3 * seconds.min(1), np.array(answers)


def rows(folder: Path, work: Path, leads: list[float]) -> Iterator[list[str]]:
    samples, right = load(folder / "eval.npz")[:SAMPLES], None
    for mode in MODES:
        (ours, theirs), answers = run(converted(folder, work, mode), samples)
        answers /= np.linalg.norm(answers, axis=-1, keepdims=True)
        right = answers[1] if right is None else right
        cosines = " / ".join(f"{x:.4f}" for x in (answers * right).sum(-1).mean(-1))
        leads.append(theirs / ours)
        yield [folder.name, mode, f"{ours:.1f}", f"{theirs:.1f}", f"{leads[-1]:.2f}×", cosines]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    work, *folders = map(Path, sys.argv[1:])
    leads: list[float] = []
    print(processor())
    heads = "Model", "Mode", "Ours, ms", "XNNPACK", "Lead", "Cosine, ours / XNNPACK"
    print_table(heads, [row for folder in folders for row in rows(folder, work, leads)])
    print(f"Geometric mean: {np.exp(np.log(leads).mean()):.2f}×")
