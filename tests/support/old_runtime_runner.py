"""Usage: RESULTS MODEL...  Runs each NAME.tflite on NAME.npz, into RESULTS/NAME.npz or .txt.

An old runtime's own Python runs this file, which may be 3.7.
"""

import os
import sys
from pathlib import Path

import numpy as np

try:
    from tflite_runtime.interpreter import Interpreter
except ImportError:
    from ai_edge_litert.interpreter import Interpreter


def run(model, results):
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    inputs = np.load(model.with_suffix(".npz"))
    for detail, name in zip(interpreter.get_input_details(), inputs.files):
        interpreter.set_tensor(detail["index"], inputs[name])
    interpreter.invoke()
    outputs = [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]
    np.savez(results / f"{model.stem}.npz", *outputs)


if __name__ == "__main__":
    results = Path(sys.argv[1])
    for model in map(Path, sys.argv[2:]):
        if os.fork() == 0:  # Old kernels abort on some of what they lack.
            try:
                run(model, results)
            except (RuntimeError, ValueError) as error:
                (results / f"{model.stem}.txt").write_text(str(error))
            os._exit(0)
        os.wait()
