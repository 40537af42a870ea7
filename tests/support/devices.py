"""The devices' own software: LiteRT's GPU accelerator, Arm's Vela and TFLite Micro.

Inputs and outputs are lists, in the file's order.
"""

import csv
import os
import re
import tempfile
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
from ai_edge_litert.interpreter import Interpreter

# Where .ci/install-devices puts lavapipe, which stands in for a GPU.
for _driver in Path(__file__).parents[2].glob("build/lavapipe/share/vulkan/icd.d/lvp_icd*.json"):
    os.environ.setdefault("VK_ICD_FILENAMES", str(_driver))
    os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())

needs_gpu = pytest.mark.skipif(
    not os.environ.keys() & {"VK_ICD_FILENAMES", "CI"},
    reason="no Vulkan driver; run .ci/install-devices",
)


class Compiled(NamedTuple):
    cpu_ops: int
    cycles: float


@contextmanager
def native_output():
    """Collects what Python and C++ print. The list that it yields gets the text at the end."""
    found, saved = [], [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile("a+", buffering=1) as file, redirect_stdout(file):
        for number in (1, 2):
            os.dup2(file.fileno(), number)
        try:
            yield found
        finally:
            for number, original in enumerate(saved, 1):
                os.dup2(original, number)
                os.close(original)
            file.seek(0)
            found.append(file.read())


def _compiled_for_gpu(data, float32=False):
    from ai_edge_litert import compiled_model as litert

    options = litert.Options(
        hardware_accelerators=litert.HardwareAccelerator.GPU | litert.HardwareAccelerator.CPU,
        gpu_options=litert.GpuOptions(enforce_f32=float32),
    )
    return litert.CompiledModel.from_buffer(data, options=options)


def ops_off_gpu(data):
    """Returns how many ops the accelerator says that it leaves to the CPU."""
    with native_output() as printed:
        is_whole = _compiled_for_gpu(data).is_fully_accelerated()
    return 0 if is_whole else int(re.findall(r"(\d+) operations will run on the CPU", *printed)[0])


def delegate_warnings(data):
    """Returns what LiteRT's own check for the older GPU delegate finds."""
    from ai_edge_litert._pywrap_analyzer_wrapper import ModelAnalyzer

    return re.findall(r"GPU COMPATIBILITY WARNING: (.*)", ModelAnalyzer(data, False, True))


def on_gpu(data, inputs, *, float32=False, fallback=False):
    """Returns the outputs, or None if an op stays on the CPU without `fallback`.

    The accelerator computes in half precision by default.
    """
    model = _compiled_for_gpu(data, float32)
    if not (fallback or model.is_fully_accelerated()):
        return None
    sources, results = model.create_input_buffers(0), model.create_output_buffers(0)
    for source, array in zip(sources, inputs, strict=True):
        source.write(array)
    model.run_by_index(0, sources, results)
    details = Interpreter(model_content=data).get_output_details()
    return [
        result.read(int(each["shape"].prod()), each["dtype"]).reshape(each["shape"])
        for result, each in zip(results, details, strict=True)
    ]


def with_vela(data):
    """For an Ethos-U55 with 128 multipliers."""
    from ethosu.vela import vela

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tflite")).write_bytes(data)
        arguments = [str(path), "--output-dir", folder, "--accelerator-config", "ethos-u55-128"]
        with native_output() as printed:
            vela.main(arguments)
        (log,) = printed
        (cpu_ops,) = re.findall(r"CPU operators = (\d+)", log)
        (summary,) = Path(folder).glob("*.csv")
        (row,) = csv.DictReader(summary.read_text().splitlines())
    return Compiled(int(cpu_ops), float(row["cycles_total"]))


def micro(data):
    from tflite_micro.python.tflite_micro import runtime

    return runtime.Interpreter.from_bytes(data, arena_size=1 << 25)


def on_micro(data, inputs):
    device = micro(data)
    for place, array in enumerate(inputs):
        device.set_input(array, place)
    device.invoke()
    count = len(Interpreter(model_content=data).get_output_details())
    return [device.get_output(place) for place in range(count)]


def micro_arena(data):
    """The bytes of the arena's head, which holds the tensors, and of its tail."""
    device = micro(data)
    with native_output() as printed:
        device.print_allocations()
    return tuple(
        int(re.findall(rf"{part} (\d+) bytes", printed[0])[0]) for part in ("head", "tail")
    )
