"""Accuracy, size and latency of DS-CNN and ResNet-8 in the forms that a server runs.

Usage: python benchmarks/serving.py CORPUS [--only TEXT] [--all-samples]

CORPUS holds MLPerf Tiny's models and samples; docs/benchmarks.md gives its layout. This Python
needs TensorFlow and JAX. The exit status is 1 if a form is more than a point below float.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness import WORK, print_table, processor

import tensorkiln

MODELS = {
    "DS-CNN": ("dscnn_kws/kws_ref_model", "kws_mlperf"),
    "ResNet-8": ("resnet8_cifar10/pretrainedResnet.h5", "cifar10"),
}
MAX_DROP = 1.0
BATCH = 50
FEW_SAMPLES = 200
TIMED_SECONDS = 1.0

Predict = Callable[[np.ndarray], np.ndarray]


def in_tensorflow(folder: Path) -> Predict:
    import tensorflow as tf

    model = tf.saved_model.load(str(folder))

    def predict(x: np.ndarray) -> np.ndarray:
        (y,) = model.signatures["serving_default"](input_1=tf.constant(x)).values()
        return y.numpy()

    return predict


def in_xla(file: Path) -> Predict:
    """Compiled once for each batch size."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.xla import compile_on_xla

    @cache
    def compiled(shape: tuple[int, ...]) -> Any:
        return compile_on_xla(file.read_bytes(), np.empty(shape, np.float32), optimized=True)

    return lambda x: compiled(x.shape)(x)[0]


class Variant(NamedTuple):
    name: str
    options: dict[str, Any]
    load: Callable[[Path], Predict] = in_tensorflow
    is_slow: bool = False  # It is scored on FEW_SAMPLES.


def int8(op_set: str) -> dict[str, Any]:
    return {"to": "saved-model", "quantize": "int8", "op_set": op_set}


VARIANTS = [  # The first is the float model that the others are held against.
    Variant("SavedModel, float", {"to": "saved-model"}),
    Variant("SavedModel, weight-only", {"to": "saved-model", "quantize": "weight-only"}),
    Variant("SavedModel, int8, tf", int8("tf")),
    Variant("SavedModel, int8, xla", int8("xla")),
    Variant("SavedModel, int8, uniform-quantized", int8("uniform-quantized"), is_slow=True),
    Variant("StableHLO, float", {"to": "stablehlo-bytecode"}, in_xla),
    *(
        Variant(f"StableHLO, {mode}", {"to": "stablehlo-bytecode", "quantize": mode}, in_xla)
        for mode in ("weight-only", "int8")
    ),
]


def classes(predict: Predict, x: np.ndarray) -> np.ndarray:
    with ThreadPoolExecutor(2) as pool:
        scores = pool.map(predict, np.split(x, range(BATCH, len(x), BATCH)))
        return np.concatenate(list(scores)).argmax(-1)


def milliseconds(predict: Predict, x: np.ndarray) -> float:
    """The median for one sample, once any compilation is done."""
    predict(x[:1])
    times: list[float] = []
    while len(times) < 5 or sum(times) < TIMED_SECONDS:
        started = time.perf_counter()
        predict(x[:1])
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def compare(name: str, corpus: Path, variants: list[Variant], all_samples: bool) -> bool:
    """Prints a table. Returns whether every variant is within MAX_DROP."""
    source, data = (
        corpus / "models" / MODELS[name][0],
        np.load(corpus / f"data/{MODELS[name][1]}.npz"),
    )
    calibration, x = (
        (data[key].astype("f4") * data["scale"] + data["offset"]).astype("f4")
        for key in ("x_calib", "x_eval")
    )
    rows, right, holds = [], None, True
    for place, variant in enumerate(variants):
        result = tensorkiln.convert(source, calibration=calibration, **variant.options)
        result.save(path := WORK / "serving" / f"{name}-{VARIANTS.index(variant)}")
        predict = variant.load(path)
        count = FEW_SAMPLES if variant.is_slow and not all_samples else len(x)
        found, labels = classes(predict, x[:count]), data["y_eval"][:count]
        right = right if place else found
        top1, float_top1 = (100 * np.mean(each[:count] == labels) for each in (found, right))
        holds &= float_top1 - top1 <= MAX_DROP
        weights = (result.report["quantization"] or {}).get("weights", {"float32": 1})
        rows.append(
            (
                *(variant.name, f"{result.report['bytes']:,}"),
                f"{weights.get('int8', 0) / sum(weights.values()):.0%}",
                *(count, f"{top1:.2f}", f"{top1 - float_top1:+.2f}"),
                f"{100 * np.mean(found == right[:count]):.1f}",
                f"{milliseconds(predict, x):.2f}",
            )
        )
    heads = "bytes", "int8 weights", "samples", "top-1", "against float", "same class, %", "ms"
    print_table((name, *heads), rows)
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="", help="the variants whose names hold this text")
    parser.add_argument("--all-samples", action="store_true", help="for the slow variants too")
    given = parser.parse_args()
    variants = [VARIANTS[0], *(each for each in VARIANTS[1:] if given.only in each.name)]
    print(f"{processor()}\n")
    results = [compare(name, given.corpus, variants, given.all_samples) for name in MODELS]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
