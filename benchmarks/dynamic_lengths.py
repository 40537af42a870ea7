"""Usage: dynamic_lengths.py MODEL.tflite...   The native engine beside LiteRT, as lengths change.

A dynamic first axis is 1, and every other dynamic axis takes each length in turn. Only the first
length should compile. The error is a share of LiteRT's largest output.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import print_table, processor
from timing import fastest_calls

import tensorkiln
from tensorkiln.dialects.func import signatures
from tensorkiln.frontends.tflite import import_tflite
from tensorkiln.ir import Value

LENGTHS = 9, 50, 128, 300


def sample(x: Value, length: int) -> np.ndarray:
    """Integers are 1, which is a valid token, mask and segment."""
    shape = [size or (length if axis else 1) for axis, size in enumerate(x.shape)]
    noise = np.random.default_rng(length).standard_normal(shape)
    return (noise if x.dtype.kind == "f" else np.ones(shape)).astype(x.dtype)


def rows(path: Path) -> Iterator[list[str]]:
    inputs = signatures(import_tflite(path))[0].inputs
    models = [tensorkiln.load(path, engine=name) for name in ("native", "litert")]
    for length in LENGTHS:
        arrays = {name: sample(x, length) for name, x in inputs.items()}
        calls, started = [partial(model, **arrays) for model in models], time.process_time()
        ours, first = calls[0](), time.process_time() - started
        error = max(abs(ours[name] - x).max() / abs(x).max() for name, x in calls[1]().items())
        native, litert = fastest_calls([(call, 1) for call in calls], 2)
        times = (f"{1e3 * seconds:.2f}" for seconds in (first, native, litert))
        yield [path.stem, str(length), *times, f"{litert / native:.2f}×", f"{error:.0e}"]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(processor())
    heads = "Model", "Length", "First call, ms", "Ours", "LiteRT", "Lead", "Error"
    print_table(heads, (row for path in sys.argv[1:] for row in rows(Path(path))))
