"""The native engine beside LiteRT (XNNPACK) and ONNX Runtime: speed, values and load times.

Needs `pip install --group benchmark`. The corpus has MLPerf Tiny's models and their data.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from harness import ENVIRONMENT, TENSORKILN, WORK, generated, measure, print_table, processor
from onnx_models import as_input, to_onnx
from timing import Call, fastest_calls, peaks

import tensorkiln
from tensorkiln.analysis import multiply_adds
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects.func import Func, signatures
from tensorkiln.dialects.tfl.base import as_held
from tensorkiln.frontends.tflite import import_tflite

SMALL = {
    "ResNet-8": ("resnet8_cifar10/pretrainedResnet.h5", "cifar10"),
    "DS-CNN": ("dscnn_kws/kws_ref_model", "kws_mlperf"),
    "MobileNet-VWW": ("mobilenet_vww/vww_96.h5", "vww"),
}
LARGE = "MobileNetV2", "ResNet50"
LONGER = {"MobileNetV2": 2, "ResNet50": 6}  # Times as long as a small model is timed for.
PRECISIONS = "fp32", "int8"

LOAD = """
import sys, time, tensorkiln
load = tensorkiln.load
for _ in range(2):
    started = time.process_time()
    load(sys.argv[1], engine="native")
    print(time.process_time() - started)
"""


class Times(NamedTuple):
    ours: float
    xnnpack: float
    onnx: float

    def cells(self) -> list[str]:
        leads = (f"{peer / self.ours:.2f}×" for peer in (self.xnnpack, self.onnx))
        return [*(f"{seconds * 1e3:.3f}" for seconds in self), *leads]


class Case:
    """One model at one precision, with a batch of one."""

    def __init__(self, corpus: Path, name: str, precision: str) -> None:
        self.name, self.precision = name, precision
        self.path = WORK / "runtime" / f"{name}-{precision}.tflite"
        if name in SMALL:
            source, data = SMALL[name]
            arrays = np.load(corpus / "data" / f"{data}.npz")
            calibration, samples = (
                np.float32(np.float32(arrays[part]) * arrays["scale"] + arrays["offset"])
                for part in ("x_calib", "x_eval")
            )
        else:  # Untrained, and fitted to noise.
            noise = np.random.default_rng(0).standard_normal((8, 224, 224, 3), np.float32)
            calibration, samples = np.split(noise, 2)
        if not self.path.exists():
            model = corpus / "models" / source if name in SMALL else generated(name) / "saved_model"
            self._convert(model, calibration)
        self.function = signatures(import_tflite(self.path))[0].function
        element = self.function.arguments[0].element
        self.samples = (element.quantize(samples) if precision == "int8" else samples)[:, None]

    def _convert(self, model: Path, calibration: np.ndarray) -> None:
        facts = json.loads(measure(TENSORKILN, "inspect", model, "--json").output)
        (name,) = facts["signatures"]["serving_default"]["inputs"]
        shape = ",".join(map(str, (1, *calibration.shape[1:])))
        with tempfile.NamedTemporaryFile(suffix=".npy") as data:
            np.save(data.name, calibration)
            int8 = "--quantize", "int8", "--io-type", "int8", "--calibration", data.name
            options = (*int8, "--calibration-method", "min-max") if self.precision == "int8" else ()
            command = "convert", model, "-o", self.path, "--input", f"{name}:{shape}", "--no-verify"
            measure(TENSORKILN, *command, *options)

    def contenders(self, threads: int) -> list[Call]:
        """Ours, LiteRT and ONNX Runtime, each through its fastest public call."""
        x = self.samples[0]
        ours = tensorkiln.load(self.path, engine="native", threads=threads)
        theirs = litert(self.path.read_bytes(), threads)
        return [lambda: ours(x), lambda: theirs(x), self.on_onnx_runtime(threads)]

    def on_onnx_runtime(self, threads: int, *, exact: bool = False) -> Call:
        """Its default int8 kernels saturate without VNNI. They are faster, so they are timed."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Between calls.
        options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
        session = onnxruntime.InferenceSession(to_onnx(self.function), options)
        feed = {"x": as_input(self.samples[0])}
        return lambda: session.run(None, feed)


def litert(file: bytes, threads: int = 1) -> Callable[[np.ndarray], list[np.ndarray]]:
    interpreter = Interpreter(model_content=file, num_threads=threads)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def call(x: np.ndarray) -> list[np.ndarray]:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return [interpreter.get_tensor(result) for result in results]

    return call


def report_speed(cases: list[Case], seconds: float) -> None:
    peak = peaks()
    print(f"{peak} Times are ms.\n")
    rows_of_one, rows_of_two, leads = [], [], []
    for case in cases:
        calls = [(call, threads) for threads in (1, 2) for call in case.contenders(threads)]
        times = fastest_calls(calls, seconds * LONGER.get(case.name, 1))
        one, two = Times(*times[:3]), Times(*times[3:])
        share = sum(map(multiply_adds, case.function.body.block)) / one.ours
        share /= getattr(peak, case.precision)
        rows_of_one.append([case.name, case.precision, *one.cells(), f"{share:.0%}"])
        rows_of_two.append([case.name, case.precision, *two.cells(), f"{one.ours / two.ours:.2f}×"])
        leads.append((one.xnnpack / one.ours, min(one.xnnpack, one.onnx) / one.ours))
    heads = "Type", "Ours", "XNNPACK", "ORT", "Over XNNPACK", "Over ORT"
    print_table(["One thread", *heads, "Share of peak"], rows_of_one)
    over_xnnpack, over_faster = map(geometric_mean, zip(*leads))
    print(f"Geometric mean: {over_xnnpack:.2f}× XNNPACK, {over_faster:.2f}× the faster peer.\n")
    print_table(["Two threads", *heads, "Over our one"], rows_of_two)


def with_every_layer(case: Case) -> bytes:
    module = import_tflite(case.path)
    function: Func = signatures(module)[0].function
    layers = [x for op in function.body.block if op.constant is None for x in op.results]
    function.body.block.terminator.set_operands(layers)
    function.export("serving_default", ["x"], [f"y{place:03}" for place in range(len(layers))])
    return export_tflite(module).to_bytes()


def difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    """In steps, or for floats as a share of the largest value."""
    error = np.abs(np.float64(ours) - theirs).max()
    return error / np.abs(theirs).max() if theirs.dtype.kind == "f" else error


def report_values(cases: list[Case]) -> None:
    rows = []
    for case in cases:
        model, oracle = tensorkiln.load(case.path, engine="native"), litert(case.path.read_bytes())
        pairs = [(*model(x).values(), *oracle(x)) for x in case.samples]
        agreed = sum(ours.argmax() == theirs.argmax() for ours, theirs in pairs)
        with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
            Path(file.name).write_bytes(exposed := with_every_layer(case))
            model, oracle = tensorkiln.load(file.name, engine="native"), litert(exposed)
            layers = (zip(model(x).values(), oracle(x), strict=True) for x in case.samples[:100])
            inner = max(difference(*pair) for pairs in layers for pair in pairs)
        errors = [max(difference(*pair) for pair in pairs), inner]
        for exact in False, True:
            (onnx,) = case.on_onnx_runtime(1, exact=exact)()
            stored = as_held(case.function.returned[0], onnx)
            errors.append(difference(stored, pairs[0][1]))
        rows.append(
            [case.name, case.precision, f"{agreed}/{len(pairs)}", *(f"{e:.2g}" for e in errors)]
        )
    print("Largest differences from XNNPACK: steps in int8, shares of the largest value in fp32.\n")
    print_table(["Model", "Type", "Same top-1", "Output", "Any layer", "ORT", "ORT, exact"], rows)


def report_loads(cases: list[Case]) -> None:
    rows = []
    for case in cases:
        with tempfile.TemporaryDirectory() as empty:
            ENVIRONMENT["TENSORKILN_CACHE"] = empty
            runs = [measure(sys.executable, "-c", LOAD, case.path).output.split() for _ in range(6)]
        seconds = np.array(runs, float)
        times = seconds[0, 0], seconds[1:, 0].min(), seconds[:, 1].min()
        rows.append([case.name, case.precision, *(f"{each:.3f}" for each in times)])
    heads = "First load", "Cached, in a new process", "Cached, after the imports"
    print_table(["CPU seconds", "Type", *heads], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--models", nargs="+", default=[*SMALL, *LARGE], choices=[*SMALL, *LARGE])
    parser.add_argument("--seconds", type=float, default=3, help="of timing for a small model")
    arguments = parser.parse_args()
    cases = [Case(arguments.corpus, name, kind) for kind in PRECISIONS for name in arguments.models]
    print(processor())
    report_speed(cases, arguments.seconds)
    report_values(cases)
    report_loads([case for case in cases if case.name == "MobileNetV2"])


if __name__ == "__main__":
    main()
