"""Conversion time and memory beside TFLiteConverter's, as whole cold processes."""

import argparse
from pathlib import Path
from statistics import geometric_mean

from ai_edge_litert.schema_py_generated import Model
from harness import (
    TENSORKILN,
    WORK,
    fastest,
    generated,
    print_table,
    processor,
    tensorflow_python,
)

INCUMBENT = """
import sys, time
import tensorflow as tf
source, out = sys.argv[1:]
Converter = tf.lite.TFLiteConverter
started = time.perf_counter()
if source.endswith(".keras"):
    converter = Converter.from_keras_model(tf.keras.models.load_model(source))
else:
    converter = Converter.from_saved_model(source)
open(out, "wb").write(converter.convert())
print(time.perf_counter() - started)
"""


def count_ops(path: Path) -> int:
    model = Model.GetRootAs(path.read_bytes())
    return sum(model.Subgraphs(i).OperatorsLength() for i in range(model.SubgraphsLength()))


def compare(name: str, source: Path, runs: int) -> tuple[list[str], list[float]]:
    """A row of the table, and the speed-ups: unverified, verified, and less TensorFlow's import."""
    theirs, ours = WORK / "theirs.tflite", WORK / "ours.tflite"
    convert = TENSORKILN, "convert", source, "-o", ours
    incumbent, quick, verified = fastest(
        runs,
        (tensorflow_python(), "-c", INCUMBENT, source, theirs),
        (*convert, "--no-verify"),
        convert,
    )
    after_import = float(incumbent.output.split()[-1])
    ratios = [
        incumbent.seconds / quick.seconds,
        incumbent.seconds / verified.seconds,
        after_import / quick.seconds,
    ]
    return [
        name,
        f"{incumbent.seconds:.1f} s ({after_import:.1f} s)",
        f"{quick.seconds:.2f} s, {ratios[0]:.1f}× ({ratios[2]:.1f}×)",
        f"{verified.seconds:.2f} s, {ratios[1]:.1f}×",
        f"{incumbent.peak_mb:.0f} / {quick.peak_mb:.0f}, {quick.peak_mb / incumbent.peak_mb:.0%}",
        f"{count_ops(theirs)} / {count_ops(ours)}",
    ], ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--also", nargs="*", default=[], help="more of keras.applications")
    given = parser.parse_args()

    names = "DS-CNN", "MobileNetV2", "ResNet50"
    sources = {name: generated(name) / "saved_model" for name in names}
    headline = len(sources)
    sources["MobileNetV2 (.keras)"] = generated("MobileNetV2") / "model.keras"
    sources |= {name: generated(name) / "saved_model" for name in given.also}
    rows, ratios = zip(*(compare(name, path, given.runs) for name, path in sources.items()))

    print(f"{processor()}; the fastest of {given.runs} runs\n")
    heads = "TFLiteConverter (less import)", "--no-verify", "verified", "peak MB", "ops"
    print_table(("Model", *heads), rows)
    quick, verified, less_import = map(geometric_mean, zip(*ratios[:headline]))
    print(
        f"Geometric mean of the first {headline}: {quick:.1f}× unverified, {verified:.1f}× "
        f"verified, {less_import:.1f}× unverified without TensorFlow's import"
    )


if __name__ == "__main__":
    main()
