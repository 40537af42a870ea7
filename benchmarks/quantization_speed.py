"""Time and memory to quantize MobileNetV2 to int8, as whole cold processes."""

import argparse
import sys
from pathlib import Path

from harness import (
    HERE,
    TENSORKILN,
    WORK,
    fastest,
    generated,
    measure,
    print_table,
    processor,
    tensorflow_python,
)
from quantization import Classifier, microseconds

DRAW = """
import sys, numpy as np
shape = int(sys.argv[2]), 224, 224, 3
np.save(sys.argv[1], np.random.default_rng(0).standard_normal(shape, np.float32))
"""


def samples(count: int) -> Path:
    """Drawn in another process, since this one's peak memory would count as its children's."""
    path = WORK / f"pictures{count}.npy"
    if not path.exists():
        measure(sys.executable, "-c", DRAW, path, count)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1)
    runs = parser.parse_args().runs
    model = generated("MobileNetV2") / "saved_model"
    names = "TFLiteConverter", "min-max", "fitted"
    outs = [WORK / f"{name}.tflite" for name in names]

    def ours(method: str, count: int) -> tuple[object, ...]:
        flags = "--quantize", "int8", "--io-type", "int8", "--calibration-method", method
        out = WORK / f"{method}.tflite"
        return TENSORKILN, "convert", model, "-o", out, "--calibration", samples(count), *flags

    theirs = (
        tensorflow_python(),
        HERE / "quantization_rivals.py",
        names[0],
        model,
        samples(100),
        outs[0],
    )
    few = fastest(runs, theirs, *(ours(method, 100) for method in names[1:]))
    many = [None, *(measure(*ours(method, 1000)) for method in names[1:])]
    latencies = microseconds([*map(Classifier, outs)]) / 1000
    rows = [
        (
            name,
            f"{run.seconds:.1f} s, {few[0].seconds / run.seconds:.1f}×",
            f"{run.cpu_seconds:.1f} s, {few[0].cpu_seconds / run.cpu_seconds:.1f}×",
            f"{run.peak_mb:.0f}",
            f"{longer.peak_mb:.0f}" if longer else "",
            f"{latency:.2f}",
        )
        for name, run, longer, latency in zip(names, few, many, latencies)
    ]
    print(f"{processor()}; 100 samples, the fastest of {runs} runs\n")
    print_table(("Quantizer", "wall", "CPU", "peak MB", "with 1,000 samples", "ms a call"), rows)


if __name__ == "__main__":
    main()
