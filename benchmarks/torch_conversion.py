"""Conversion of pretrained PyTorch models beside litert-torch and onnx2tf, as whole processes.

Exports and the rivals' results are kept in the folder, so a second run measures only tensorkiln.
Delete a rival's .json file to measure it again.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from conversion import count_ops
from harness import TENSORKILN, WORK, Measurement, measure, print_table, processor

MODELS = "MobileNetV3", "MiniLM", "DINOv2", "Whisper"
WARM_UP = "tiny"  # Converting it first leaves compiled bytecode for all that a converter imports.
TOLERANCE = 1e-3  # Of PyTorch's largest output.

EXPORT = """
import sys
from pathlib import Path
import numpy as np, timm, torch
from transformers import AutoModel

class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
    def forward(self, *inputs):
        return self.model(*inputs)[0]

def build(name):
    image = (torch.randn(1, 3, 224, 224),)
    if name == "MobileNetV3":
        return timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True), image
    if name == "MiniLM":
        model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        ids = torch.randint(1000, 30000, (1, 128), dtype=torch.int32)
        return First(model), (ids, (torch.arange(128) < 100).int()[None])
    if name == "DINOv2":
        return First(AutoModel.from_pretrained("facebook/dinov2-small")), image
    if name == "Whisper":
        model = AutoModel.from_pretrained("openai/whisper-tiny").encoder
        return First(model), (torch.rand(1, 80, 3000) * 2 - 1,)
    return torch.nn.Conv2d(3, 4, 3), image

for folder in map(Path, sys.argv[1:]):
    torch.manual_seed(0)
    model, inputs = build(folder.name)
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(torch.export.export(model.eval(), inputs), folder / "model.pt2")
    with torch.no_grad():
        names = [f"x{i}" for i in range(len(inputs))]
        options = {"input_names": names, "opset_version": 17, "dynamo": False}
        torch.onnx.export(model, inputs, folder / "model.onnx", **options)
        np.savez(folder / "io.npz", *inputs, output=model(*inputs))
"""

LITERT_TORCH = """
import litert_torch, torch
program = torch.export.load("model.pt2")
module = program.module()
litert_torch.convert(module, program.example_inputs[0]).export("litert-torch.tflite")
"""

# onnx2tf downloads this file unless it is there, and probes layouts with it.
ONNX2TF_IMAGES = "calibration_image_sample_data_20x128x128x3_float32.npy"

FILES = {
    "litert-torch": "litert-torch.tflite",
    "onnx2tf": "onnx2tf/model_float32.tflite",
    "ours, .pt2": "pt2.tflite",
    "ours, .onnx": "onnx.tflite",
}


def litert_torch(environment: Path) -> Measurement:
    return measure(environment / "bin/python", "-c", LITERT_TORCH)


def onnx2tf(environment: Path) -> Measurement:
    np.save(ONNX2TF_IMAGES, np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
    Path("simplified.onnx").write_bytes(Path("model.onnx").read_bytes())  # It edits its input.
    path = f"PATH={environment / 'bin'}:{os.environ['PATH']}"  # It runs onnxsim.
    result = measure("env", path, "onnx2tf", "-i", "simplified.onnx", "-o", "onnx2tf", "-n")
    Path("onnx2tf/simplified_float32.tflite").rename(FILES["onnx2tf"])
    return result


def rival(name: str, convert: Callable[[Path], Measurement], environment: Path | None):
    """Returns a rival's measurement in the current folder, or its error. It runs only once."""
    kept = Path(f"{name}.json")
    if not kept.exists():
        if environment is None:
            return "not run"
        try:
            kept.write_text(json.dumps(convert(environment)._replace(output="")))
        except SystemExit as error:
            kept.write_text(json.dumps(str(error)))
    result = json.loads(kept.read_text())
    return "fails" if isinstance(result, str) else Measurement(*result)


def ours(suffix: str, runs: int) -> Measurement:
    command = TENSORKILN, "convert", f"model.{suffix}", "-o", f"{suffix}.tflite"
    return min((measure(*command) for _ in range(runs)), key=lambda run: run.cpu_seconds)


def load(path: Path) -> tuple[Callable[[], None], float]:
    """Returns a call of the file on one thread, and its error relative to PyTorch's output.

    onnx2tf moves channels last, so a tensor of another shape is transposed to match.
    """
    from ai_edge_litert.interpreter import Interpreter

    arrays = np.load("io.npz")
    right, inputs = arrays["output"], [x for name, x in arrays.items() if name != "output"]
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    details = sorted(interpreter.get_input_details(), key=lambda detail: detail["name"])
    for detail, x in zip(details, inputs, strict=True):
        x = x if x.shape == tuple(detail["shape"]) else np.moveaxis(x, 1, -1)
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    (output,) = interpreter.get_output_details()
    got = interpreter.get_tensor(output["index"])
    got = got if got.shape == right.shape else np.moveaxis(got, -1, 1)
    return interpreter.invoke, float(np.abs(got - right).max() / np.abs(right).max())


def on_litert(names: list[str], seconds: float) -> dict[str, list[str]]:
    """Returns each file's ops, error and least time for a call. The files take turns."""
    calls, cells = {}, {}
    for name in names:
        cells[name] = [str(count_ops(Path(FILES[name])))]
        try:
            calls[name], error = load(Path(FILES[name]))
            cells[name].append(f"{error:.0e}" + ("" if error <= TOLERANCE else ", WRONG"))
        except (RuntimeError, ValueError) as refusal:
            cells[name] += [f"does not run: {str(refusal)[:60]}", ""]
    times: dict[str, list[float]] = {name: [] for name in calls}
    while calls and any(len(each) < 3 or sum(each) < seconds for each in times.values()):
        for name, call in calls.items():
            started = time.thread_time()
            call()
            times[name].append(time.thread_time() - started)
    for name, each in times.items():
        cells[name].append(f"{min(each) * 1e3:.1f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exporter", type=Path, help="environment with timm, transformers, onnx")
    parser.add_argument("--litert-torch", type=Path, help="environment with only litert-torch")
    parser.add_argument("--onnx2tf", type=Path, help="environment with only onnx2tf")
    parser.add_argument("--folder", type=Path, default=WORK / "pytorch")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--runs", type=int, default=1, help="of tensorkiln")
    parser.add_argument("--seconds", type=float, default=1, help="to time each file for")
    given = parser.parse_args()
    folders = {name: given.folder.resolve() / name for name in (WARM_UP, *given.models)}
    exporter, for_torch, for_onnx = (
        path and path.resolve() for path in (given.exporter, given.litert_torch, given.onnx2tf)
    )

    if missing := [folder for folder in folders.values() if not (folder / "io.npz").exists()]:
        if exporter is None:
            parser.error("the first run needs --exporter")
        measure(exporter / "bin/python", "-c", EXPORT, *missing)

    # Every conversion comes before any file is loaded: a child's peak starts at its parent's size.
    results = {}
    for model, folder in folders.items():
        os.chdir(folder)
        results[model] = {
            "litert-torch": rival("litert-torch", litert_torch, for_torch),
            "onnx2tf": rival("onnx2tf", onnx2tf, for_onnx),
            "ours, .pt2": ours("pt2", given.runs),
            "ours, .onnx": ours("onnx", given.runs),
        }
    del results[WARM_UP]

    rows = []
    for model, each in results.items():
        os.chdir(folders[model])
        converted = {name: run for name, run in each.items() if isinstance(run, Measurement)}
        cells = on_litert(list(converted), given.seconds)
        for name, run in each.items():
            if name in converted:
                cost = f"{run.cpu_seconds:.1f}", f"{run.seconds:.1f}", f"{run.peak_mb:.0f}"
                rows.append([model, name, *cost, *cells[name]])
            else:
                rows.append([model, name, run, *[""] * 5])
    print(f"{processor()}; load average {os.getloadavg()[1]:.1f}\n")
    heads = "CPU s", "Wall s", "Peak MB", "Ops", "Error", "ms on LiteRT"
    print_table(("Model", "Converter", *heads), rows)

    for theirs, mine in ("litert-torch", "ours, .pt2"), ("onnx2tf", "ours, .onnx"):
        pairs = [(each[theirs], each[mine]) for each in results.values()]
        if pairs := [(a, b) for a, b in pairs if isinstance(a, Measurement)]:
            speed = geometric_mean(a.cpu_seconds / b.cpu_seconds for a, b in pairs)
            memory = geometric_mean(b.peak_mb / a.peak_mb for a, b in pairs)
            print(
                f"Beside {theirs}, geometric mean of {len(pairs)}: {speed:.1f}× faster in CPU "
                f"time, in {memory:.0%} of its memory"
            )


if __name__ == "__main__":
    main()
