"""Usage: pretrained_runtime.py WORK FOLDER...   The native engine beside its rivals.

Each FOLDER has a `model.pt2`, and `eval.npz` keyed by input name. With a `calibration.npz` it is
also quantized. Files that are in WORK are not made again. XNNPACK and OpenVINO run our .tflite.
ONNX Runtime runs PyTorch's own export, quantized by its own tools. Times are the least of a call,
with the engines taking turns. The cosine is to the float file on LiteRT, over evaluation samples.

Needs `pip install --group benchmark`, PyTorch, and `pip install --no-deps openvino`, which leaves
out its telemetry.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from types import SimpleNamespace

import numpy as np
import onnxruntime
import openvino
from harness import measure, print_table, processor
from onnxruntime import quantization
from pretrained_int8 import load
from timing import Peaks, fastest_calls, peaks

import tensorkiln
from tensorkiln.analysis import multiply_adds
from tensorkiln.frontends.tflite import import_tflite

SAMPLES, SECONDS, LEAST_ROUNDS = 8, 4, 3

LOAD = """
import sys, time, tensorkiln
load, started = tensorkiln.load, time.perf_counter()
load(sys.argv[1])
print(time.perf_counter() - started)
"""

Engine = Callable[[dict[str, np.ndarray]], np.ndarray]


def converted(folder: Path, work: Path, mode: str) -> Path:
    path = work / f"{folder.name}.{mode}.tflite"
    if not path.exists():
        options = {} if mode == "float" else {"quantize": mode}
        if mode == "int8":
            options["calibration"] = folder / "calibration.npz"
        tensorkiln.convert(folder / "model.pt2", **options).save(path)
    return path


def exported(folder: Path, work: Path, mode: str) -> Path:
    path = work / f"{folder.name}.{mode}.onnx"
    if path.exists():
        return path
    if mode == "float":
        import torch

        torch.onnx.export(torch.export.load(folder / "model.pt2"), verbose=False).save(path)
    elif mode == "dynamic":
        source, layers = exported(folder, work, "float"), ["MatMul", "Gemm"]
        quantization.quantize_dynamic(source, path, layers, per_channel=True)
    else:
        source, layers = exported(folder, work, "float"), ["Conv", "MatMul", "Gemm"]
        reader = SimpleNamespace(
            get_next=partial(next, iter(load(folder / "calibration.npz")), None)
        )
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(source, path, reader, op_types_to_quantize=layers, **options)
    return path


def on_tensorkiln(path: Path, name: str, threads: int = 1) -> Engine:
    model = tensorkiln.load(path, engine=name, threads=threads)
    return lambda sample: next(iter(model(**sample).values()))


def on_onnx_runtime(path: Path) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda sample: session.run(None, sample)[0]


def on_openvino(path: Path) -> Engine:
    """Computes floats in float32, where by default it would take bfloat16 if the CPU has that."""
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", settings | {"ENABLE_CPU_PINNING": False})
    request = model.create_infer_request()
    return lambda sample: request.infer(list(sample.values()))[0]


def rows(folder: Path, work: Path, peak: Peaks, leads: list[float]) -> Iterator[list[str]]:
    samples, right = load(folder / "eval.npz")[:SAMPLES], None
    for mode in ["float"] + ["dynamic", "int8"] * (folder / "calibration.npz").exists():
        path = converted(folder, work, mode)
        engines = [on_tensorkiln(path, name) for name in ("native", "litert")]
        engines += on_onnx_runtime(exported(folder, work, mode)), on_openvino(path)
        answers = np.array([[engine(x).ravel() for x in samples] for engine in engines])
        answers /= np.linalg.norm(answers, axis=-1, keepdims=True)
        right = answers[1] if right is None else right
        cosines = " / ".join(f"{x:.4f}" for x in (answers * right).sum(-1).mean(-1))
        calls = [(partial(engine, samples[0]), 1) for engine in engines]
        calls.append((partial(on_tensorkiln(path, "native", 2), samples[0]), 2))
        *times, shared = np.min(
            [fastest_calls(calls, SECONDS / LEAST_ROUNDS) for _ in range(LEAST_ROUNDS)], 0
        )
        rate = sum(map(multiply_adds, import_tflite(path).walk())) / times[0]
        share = rate / (peak.fp32 if mode == "float" else peak.int8)
        leads += [times[1] / times[0]] * (folder / "calibration.npz").exists()
        figures = f"{times[1] / times[0]:.2f}×", f"{share:.0%}", f"{times[0] / shared:.2f}×"
        loading = min(float(measure(sys.executable, "-c", LOAD, path).output) for _ in range(3))
        milliseconds = (f"{1e3 * x:.1f}" for x in times)
        yield [folder.name, mode, *milliseconds, *figures, f"{loading:.2f}", cosines]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    work, *folders = map(Path, sys.argv[1:])
    leads: list[float] = []
    print(processor(), peak := peaks(), sep="\n")
    heads = "Ours, ms", "XNNPACK", "ORT", "OpenVINO", "Over XNNPACK", "Share of peak", "Two threads"
    table = (row for folder in folders for row in rows(folder, work, peak, leads))
    print_table(["Model", "Mode", *heads, "Cached load, s", "Cosines"], table)
    print(
        f"Geometric mean of the models that are quantized too: {geometric_mean(leads or [1]):.2f}×"
    )
