"""What each device's own software makes of our files and of TFLiteConverter's.

CORPUS has models/ and data/. The GPU needs lavapipe, which .ci/install-devices installs.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from harness import HERE, WORK, generated, print_table
from quantization_rivals import tflite_converter

import tensorkiln
from tensorkiln.cli.arguments import parse_input

sys.path.append(str(HERE.parent / "tests"))
from support.devices import micro_arena, native_output, on_gpu, with_vela

CLASSIFIERS = {  # The model, its data, and where a GraphDef is cut.
    "ResNet-8": ("resnet8_cifar10/*.h5", "cifar10", ""),
    "DS-CNN": ("dscnn_kws/**/saved_model.pb", "kws_mlperf", ""),
    "MobileNet VWW": ("mobilenet_vww/*.h5", "vww", ""),
    "Arm DS-CNN": ("arm_dscnn/*.pb", "kws_arm49", "Mfcc:1,49,10"),
    "Arm DNN": ("arm_dnn/*.pb", "kws_arm25", "Mfcc:1,25,10"),
    "Arm GRU": ("arm_gru/*.pb", "kws_arm25", "Mfcc:1,25,10"),
    "MNIST MLP": ("mnist_mlp/*.keras", "mnist", ""),
}
NETWORKS = "ViT", "MobileNetV3Small", "EfficientNetB0", "ConvNeXtTiny"
SAMPLES = 16


def gpu(data: bytes) -> str:
    cpu = Interpreter(model_content=data)
    cpu.allocate_tensors()
    (source,), (result,) = cpu.get_input_details(), cpu.get_output_details()
    x = np.random.default_rng(0).random(source["shape"], np.float32)
    if (outputs := on_gpu(data, [x], float32=True)) is None:
        return "partly"
    cpu.set_tensor(source["index"], x)
    cpu.invoke()
    right = cpu.get_tensor(result["index"])
    return "wholly" if np.abs(outputs[0] - right).max() <= 1e-3 * np.abs(right).max() else "wrong"


def vela(data: bytes) -> str:
    cpu_ops, cycles = with_vela(data)
    return f"{cpu_ops} ops on the CPU" if cpu_ops else f"{cycles:,.0f}"


def micro(data: bytes) -> str:
    return f"{sum(micro_arena(data)):,}"


def verdict(judge: Callable[[bytes], str], convert: Callable[[], bytes]) -> str:
    """Any failure of a tool is a result."""
    stage = "does not convert"
    try:
        with native_output():
            data, stage = convert(), "does not load"
            return judge(data)
    except Exception as error:
        print(f"{stage}: {str(error)[:200]}", file=sys.stderr)
        return stage


def ours(model: Path, target: str, **options: object) -> bytes:
    return tensorkiln.convert(model, target=target, verify=False, strip=True, **options).to_bytes()


def classifier(corpus: Path, name: str) -> Iterator[str]:
    pattern, data, cut = CLASSIFIERS[name]
    model = next((corpus / "models").glob(pattern))
    model = model.parent if model.name == "saved_model.pb" else model
    with np.load(corpus / f"data/{data}.npz") as arrays:
        samples = np.float32(arrays["x_calib"][:SAMPLES] * arrays["scale"] + arrays["offset"])
    np.save(calibration := WORK / "device-calibration.npy", samples)
    options = (
        {"inputs": dict([parse_input(cut)]), "output_tensors": ["labels_softmax"]} if cut else {}
    )
    int8 = options | {"quantize": "int8", "io_type": "int8", "calibration": calibration}
    theirs = partial(tflite_converter, str(model), cut=[cut, "labels_softmax"] if cut else [])
    yield name
    yield verdict(gpu, partial(ours, model, "gpu", **options))
    yield verdict(gpu, partial(theirs, None))
    their_int8 = cache(partial(theirs, samples))
    for target, judge in (("ethos-u", vela), ("micro", micro)):
        yield verdict(judge, partial(ours, model, target, **int8))
        yield verdict(judge, their_int8)


def network(name: str) -> list[str]:
    model = generated(name) / "model.keras"
    files = partial(ours, model, "gpu"), partial(tflite_converter, str(model), None, [])
    return [name, *(verdict(gpu, convert) for convert in files)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*", default=[*CLASSIFIERS, *NETWORKS])
    given = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    heads = ["GPU", "theirs", "Ethos-U55 cycles", "theirs", "Micro arena, bytes", "theirs"]
    rows = ([*classifier(given.corpus, name)] for name in given.names if name in CLASSIFIERS)
    print_table(["Model", *heads], rows)
    print_table(["Model", *heads[:2]], (network(x) for x in given.names if x in NETWORKS))


if __name__ == "__main__":
    main()
