"""A classifier's accuracy, size and latency in each mode, beside the other quantizers'.

DATA is an .npz with x_calib, x_eval and y_eval; the model's input is x · scale + offset.
`auto` is given the first half of the evaluation samples and scored on the second.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from harness import HERE, TENSORKILN, WORK, measure, print_table, processor, python_with

OURS = {
    "int8, min-max": ("int8", "--calibration-method", "min-max"),
    "int8": ("int8",),
    "int16x8": ("int16x8", "--io-type", "int16"),
    "int4": ("int4",),
    "auto, 1 point": ("auto", "--eval", WORK / "eval.npy", "--labels", WORK / "labels.npy"),
}
TIMING_ROUNDS, CALLS_IN_A_ROUND = 20, 10


class Classifier:
    def __init__(self, path: Path) -> None:
        self.size, self.interpreter = path.stat().st_size, Interpreter(str(path), num_threads=1)
        self.interpreter.allocate_tensors()
        (self.input,) = self.interpreter.get_input_details()
        (self.output,) = self.interpreter.get_output_details()

    def __call__(self, x: np.ndarray) -> np.ndarray:
        scale, zero_point = self.input["quantization"]
        if scale:
            limits = np.iinfo(self.input["dtype"])
            x = np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max)
        self.interpreter.set_tensor(self.input["index"], x[None].astype(self.input["dtype"]))
        self.interpreter.invoke()
        scale, zero_point = self.output["quantization"]
        return (self.interpreter.get_tensor(self.output["index"])[0] - float(zero_point)) * (
            scale or 1
        )

    def seconds(self) -> float:
        started = time.thread_time()
        for _ in range(CALLS_IN_A_ROUND):
            self.interpreter.invoke()
        return (time.thread_time() - started) / CALLS_IN_A_ROUND


def microseconds(models: list[Classifier]) -> np.ndarray:
    """The models take turns, so that a slow spell hits all alike."""
    return 1e6 * np.min([[x.seconds() for x in models] for _ in range(TIMING_ROUNDS)], 0)


def convert_all(model: Path, cut: list[str]) -> dict[str, Classifier]:
    plain, out, calibration = WORK / "float.tflite", WORK / "small.tflite", WORK / "calibration.npy"
    convert = [
        TENSORKILN,
        "convert",
        model,
        *(("--input", cut[0], "--output-tensor", cut[1]) if cut else ()),
    ]
    measure(*convert, "-o", plain)
    quantizer, rivals = (
        python_with("litert-quantizer", "litert-quantizer==0.11.*"),
        HERE / "quantization_rivals.py",
    )
    commands = {
        "TFLiteConverter int8": (
            sys.executable,
            rivals,
            "TFLiteConverter",
            model,
            calibration,
            out,
            *cut,
        ),
        **{
            f"litert-quantizer {bits}": (
                quantizer,
                rivals,
                f"litert-quantizer-{bits}",
                plain,
                calibration,
                out,
            )
            for bits in ("int8", "int4")
        },
    }
    common = "-o", out, "--calibration", calibration, "--io-type", "int8", "--strip", "--quantize"
    commands |= {f"tensorkiln {name}": (*convert, *common, *flags) for name, flags in OURS.items()}
    models = {"float": Classifier(plain)}
    for number, (name, command) in enumerate(commands.items()):
        measure(*command)
        models[name] = Classifier(out.replace(WORK / f"small{number}.tflite"))
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cut", nargs=2, default=[], metavar=("INPUT:SHAPE", "OUTPUT"))
    given = parser.parse_args()

    with np.load(given.data) as data:
        calibration, x = (
            np.float32(data[k] * np.float32(data["scale"]) + data["offset"])
            for k in ("x_calib", "x_eval")
        )
        labels = data["y_eval"]
    half = len(x) // 2
    WORK.mkdir(parents=True, exist_ok=True)
    for name, array in ("calibration", calibration), ("eval", x[:half]), ("labels", labels[:half]):
        np.save(WORK / f"{name}.npy", array)

    models = convert_all(given.model, given.cut)
    answers = {name: np.array([*map(model, x)]) for name, model in models.items()}
    rows = []
    for (name, model), latency in zip(models.items(), microseconds([*models.values()])):
        scored = slice(half if "auto" in name else 0, None)
        got, right = answers[name][scored], answers["float"][scored]
        top_1, float_top_1 = (100 * np.mean(y.argmax(1) == labels[scored]) for y in (got, right))
        noise = np.square(got - right).sum()
        decibels = f"{10 * np.log10(np.square(right).sum() / noise):.1f}" if noise else ""
        share = model.size / models["TFLiteConverter int8"].size
        accuracy = f"{top_1:.2f} ({top_1 - float_top_1:+.2f})"
        rows.append((name, accuracy, decibels, f"{model.size:,} ({share:.0%})", f"{latency:.0f}"))
    print(f"{given.model.name}, {len(x)} samples; {processor()}\n")
    print_table(("File", "top-1", "dB", "bytes", "µs"), rows)


if __name__ == "__main__":
    main()
