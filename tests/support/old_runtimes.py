"""Old releases of LiteRT, which .ci/install-runtimes puts under build/runtimes."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

_HOME = Path(__file__).parents[2] / "build/runtimes"
_RUNNER = Path(__file__).with_name("old_runtime_runner.py")

on_each_old_runtime = pytest.mark.parametrize("release", ["2.7", "2.14", "2.19"])
needs_old_runtimes = pytest.mark.skipif(
    not (_HOME.exists() or "CI" in os.environ), reason="run .ci/install-runtimes"
)


def faults_on(release, models, folder):
    """Returns, by name, how each of `models` fails on `release` or differs from today's LiteRT.

    `models` maps names to a file's bytes and its inputs in order.
    """
    (results := folder / "results").mkdir()
    for name, (content, inputs) in models.items():
        (folder / f"{name}.tflite").write_bytes(content)
        np.savez(folder / f"{name}.npz", *inputs)
    files = [folder / f"{name}.tflite" for name in models]
    command = [_HOME / release / "bin/python", "-I", _RUNNER, results, *files]
    subprocess.run(command, check=True, capture_output=True)
    faults = {name: _fault(results / name, *model) for name, model in models.items()}
    return {name: fault for name, fault in faults.items() if fault}


def _fault(result, content, inputs):
    if not (saved := result.with_suffix(".npz")).exists():
        error = result.with_suffix(".txt")
        return error.read_text() if error.exists() else "it aborts"
    today = Interpreter(model_content=content)
    today.allocate_tensors()
    for detail, array in zip(today.get_input_details(), inputs):
        today.set_tensor(detail["index"], array)
    today.invoke()
    with np.load(saved) as outputs:
        for detail, got in zip(today.get_output_details(), outputs.values(), strict=True):
            right = today.get_tensor(detail["index"]).astype(complex)
            # Quantized kernels have changed their rounding, by a few steps of 8 bits.
            slack = 0.03 * np.abs(right).max(initial=0) + 2 * bool(detail["quantization"][0])
            if got.shape != right.shape or not np.allclose(got, right, 0, slack):
                return "it gives other values"
    return None
