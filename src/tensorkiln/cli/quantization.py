"""The flags of `convert` that concern quantization."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import cast

from tensorkiln.errors import UsageError
from tensorkiln.quantize.options import (
    IO_TYPES,
    MODES,
    OP_SETS,
    PREFERENCES,
    RESIZES,
    QuantizationOptions,
)


def add_quantization_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("quantization").add_argument
    add("--quantize", choices=MODES, help="int8, int16x8, int4 and auto need --calibration")
    add(
        "--calibration",
        metavar="[KEY=]DATA",
        action="append",
        help="typical inputs, to calibrate and to verify on; with KEY, once for each signature",
    )
    add("--calibration-method", metavar="METHOD", help="fitted (default), min-max, histogram-...")
    add("--recipe", metavar="FILE.toml", help="each layer's precision; auto writes its choice here")
    add("--io-type", metavar="T[,T]", help=f"of inputs[, outputs]: {', '.join(IO_TYPES)}")
    add("--op-set", choices=OP_SETS, help="the integer ops of a SavedModel (default: xla)")
    add("--image-resize", choices=RESIZES, help="how a folder's images are fitted to the input")
    add("--image-mean", metavar="M[,M,M]", type=numbers, help="taken from pixels of 0 to 255")
    add("--image-std", metavar="S[,S,S]", type=numbers, help="which are then divided by this")
    add("--tokenizer", metavar="FILE.json", help="for text as DATA (default: the one beside it)")
    add("--eval", metavar="DATA", help="samples to score the result on, in any mode")
    add("--labels", metavar="FILE", help="their classes: an .npy, a CSV, or one on each line")
    add("--max-drop", metavar="POINTS", type=float, help="the top-1 accuracy it may lose (auto: 1)")
    add("--min-snr", metavar="DB", type=float, help="the least signal to noise of any output")
    add("--prefer", choices=PREFERENCES, help="what auto minimizes (default: size)")
    add("--max-ram", metavar="BYTES", help="the most arena on micro, or else peak activations")
    add("--max-size", metavar="BYTES", help="the most that the file may take: 250k, 108M, 2G")
    add("--scheduler", metavar="ADDRESS", help="calibrate and evaluate on this Dask cluster")


def calibration_data(given: list[str] | None) -> str | dict[str, str] | None:
    """Returns one path, or a path for each signature."""
    if not given or (len(set(given)) == 1 and ("=" not in given[0] or Path(given[0]).exists())):
        return given[0] if given else None
    keyed = {key: path for key, _, path in (each.partition("=") for each in given)}
    if len(keyed) < len(given) or not all(keyed.values()):
        raise UsageError("give --calibration once, or as KEY=DATA once for each signature")
    return keyed


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def quantization_options(given: argparse.Namespace) -> QuantizationOptions:
    names = QuantizationOptions.__annotations__
    return cast(QuantizationOptions, {name: getattr(given, name, None) for name in names})
