"""Usage: pretrained_int8.py RIVAL_PYTHON WORK FOLDER...   Pretrained models in int8, as a table.

Each FOLDER has a `model.*`, and `calibration.npz` and `eval.npz` keyed by input name. Both tools
quantize the same float .tflite on the same samples, and are scored against it on the others.
RIVAL_PYTHON is the interpreter of an environment with ai-edge-quantizer, which runs its static
int8 recipe. Files that are already in WORK are not made again.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

TIMED_CALLS = 15
MATMULS = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"
Samples = list[dict[str, np.ndarray]]


def load(path: Path) -> Samples:
    arrays = dict(np.load(path))
    return [{name: x[None] for name, x in zip(arrays, row)} for row in zip(*arrays.values())]


class Model:
    """A file with one output, on one thread. It takes and gives real numbers."""

    def __init__(self, path: Path) -> None:
        self.interpreter = Interpreter(str(path), num_threads=1)
        self.runner = self.interpreter.get_signature_runner()
        self.inputs = self.runner.get_input_details()
        (self.output,) = self.runner.get_output_details().values()

    def __call__(self, sample: dict[str, np.ndarray]) -> np.ndarray:
        stored = dict(sample)
        for name, detail in self.inputs.items():
            scale, zero_point = detail["quantization"]
            if scale:
                rounded = np.rint(sample[name] / scale + zero_point)
                stored[name] = rounded.clip(-128, 127).astype(np.int8)
        (answer,) = self.runner(**stored).values()
        scale, zero_point = self.output["quantization"]
        return (answer.ravel().astype(np.float64) - zero_point) * (scale or 1)

    def milliseconds(self, sample: dict[str, np.ndarray]) -> float:
        times = []
        for _ in range(TIMED_CALLS):
            started = time.process_time()
            self(sample)
            times.append(time.process_time() - started)
        return 1000 * min(times)

    def int8_share(self) -> float:
        """Returns the share of the multiply-adds whose activations are int8."""
        tensors = {each["index"]: each for each in self.interpreter.get_tensor_details()}
        total = narrow = 0.0
        for op in self.interpreter._get_ops_details():
            if op["op_name"] in MATMULS:
                x, weights, y = (tensors[i] for i in (*op["inputs"][:2], op["outputs"][0]))
                matrix = weights["shape"][-2 if op["op_name"] == "BATCH_MATMUL" else 0 :]
                count = np.prod(matrix, dtype=float) * np.prod(y["shape"][:-1], dtype=float)
                total += count
                narrow += count * (x["dtype"] == np.int8)
        return narrow / total


def rival(model: str, calibration: str, out: str) -> None:
    from ai_edge_quantizer import quantizer, recipe

    (key,) = Interpreter(model).get_signature_list()
    job = quantizer.Quantizer(model, recipe.static_wi8_ai8())
    ranges = job.calibrate({key: load(Path(calibration))})
    Path(out).write_bytes(job.quantize(ranges).quantized_model)


def files(folder: Path, work: Path, rival_python: str) -> dict[str, Path]:
    tools = "float", "ai-edge-quantizer", "tensorkiln"
    paths = {tool: work / f"{folder.name}.{tool}.tflite" for tool in tools}
    plain, theirs, ours = paths.values()
    convert, samples = [sys.executable, "-m", "tensorkiln", "convert"], folder / "calibration.npz"
    commands = {
        plain: [*convert, next(folder.glob("model.*")), "-o", plain],
        theirs: [rival_python, __file__, "--rival", plain, samples, theirs],
        ours: [*convert, plain, "-o", ours, "--quantize", "int8", "--calibration", samples],
    }
    for path, command in commands.items():
        if not path.exists():
            subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return paths


def main(rival_python: str, work: str, *folders: str) -> None:
    Path(work).mkdir(parents=True, exist_ok=True)
    print("| Model | File | Top-1 agreement | Cosine | In int8 | MB | ms |", flush=True)
    print("|---" * 7 + "|")
    for folder in map(Path, folders):
        samples, right = load(folder / "eval.npz"), None
        for tool, path in files(folder, Path(work), rival_python).items():
            if not path.exists():
                print(f"| {folder.name} | {tool} | failed | | | | |", flush=True)
                continue
            model = Model(path)
            got = np.stack([model(sample) for sample in samples])
            right = got if right is None else right
            lengths = np.linalg.norm(got, axis=1) * np.linalg.norm(right, axis=1)
            figures = (
                f"{np.mean(got.argmax(1) == right.argmax(1)):.1%}",
                f"{np.mean((got * right).sum(1) / lengths.clip(1e-30)):.3f}",
                f"{model.int8_share():.0%}",
                f"{path.stat().st_size / 1e6:.1f}",
                f"{model.milliseconds(samples[0]):.1f}",
            )
            print(f"| {folder.name} | {tool} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--rival":
        rival(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
