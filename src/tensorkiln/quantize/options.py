"""The options of `convert` that concern quantization. Checking them loads no quantizer."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from tensorkiln.dialects import tfl
from tensorkiln.dialects.images import Normalization
from tensorkiln.errors import UsageError, callers_code
from tensorkiln.formats.samples import Data, Preprocessing
from tensorkiln.ir import F32, I8, I16, U8, Module, Scalar

if TYPE_CHECKING:
    from concurrent.futures import Executor

MODES = "float16", "dynamic", "weight-only", "int8", "int16x8", "int4", "auto"
IO_TYPES = {"float32": F32, "int8": I8, "uint8": U8, "int16": I16}
OP_SETS = "xla", "tf", "uniform-quantized"
RESIZES = "stretch", "crop"
PREFERENCES = "size", "speed"
NEEDS_LABELS = "needs --eval and --labels, unless --eval has its own; without labels, use --min-snr"


class QuantizationOptions(TypedDict, total=False):
    """The options that concern quantization. None is the same as leaving one out."""

    quantize: str | None
    calibration_method: str | None
    recipe: str | os.PathLike[str] | None
    io_type: str | None
    op_set: str | None
    image_resize: str | None
    image_mean: float | Sequence[float] | None
    image_std: float | Sequence[float] | None
    tokenizer: str | os.PathLike[str] | None
    eval: Data | None
    labels: Any
    metric: Callable[[Any, Any], float] | None
    max_drop: float | None
    min_snr: float | None
    prefer: str | None
    max_size: int | str | None
    max_ram: int | str | None
    executor: Executor | None
    scheduler: str | None
    _class_names: Sequence[str] | None  # Private: --class-names, which number the labels.
    _vetoes: Sequence[Callable[[Any, Any], str]] | None  # Private: how `lite` narrows precisions.


def check_options(options: QuantizationOptions, to: str, has_calibration: bool = False) -> None:
    """Refuses options that would be ignored, since whoever gave them expects an effect."""
    if unknown := options.keys() - QuantizationOptions.__annotations__.keys():
        with callers_code():
            raise TypeError(f"convert() got an unexpected keyword argument '{min(unknown)}'")
    given: dict[str, Any] = {name: x for name, x in options.items() if x is not None}
    known = {"quantize": MODES, "op_set": OP_SETS, "image_resize": RESIZES, "prefer": PREFERENCES}
    for name, choices in known.items():
        if given.get(name, choices[0]) not in choices:
            raise UsageError(f"{_flag(name)} takes {', '.join(choices)}; not '{given[name]}'")
    io_types(options)
    max_size(options)
    max_ram(options)
    is_auto, labelled = given.get("quantize") == "auto", given.keys() & {"labels", "metric"}
    if "prefer" in given and not is_auto:
        raise UsageError("--prefer is for --quantize auto")
    if labelled and "eval" not in given:
        raise UsageError("--labels needs the samples that they belong to, as --eval")
    if "max_drop" in given and "eval" not in given:
        raise UsageError(f"--max-drop {NEEDS_LABELS}")
    if is_auto and "min_snr" in given and (labelled or "max_drop" in given):
        raise UsageError("auto takes one budget: with labels it is --max-drop, not --min-snr")
    if not (0 <= given.get("max_drop", 0) < math.inf and math.isfinite(given.get("min_snr", 0))):
        raise UsageError("--max-drop takes a number from 0 up, and --min-snr a finite one")
    if "tokenizer" in given and not (has_calibration or "eval" in given):
        raise UsageError("--tokenizer reads the text of --calibration or --eval; give one")
    if "op_set" in given and not (to == "saved-model" and asks_for_quantization(options)):
        raise UsageError("--op-set is for --to saved-model with --quantize or --recipe")
    if "executor" in given and "scheduler" in given:
        raise UsageError("give an executor or a scheduler, not both")


def asks_for_quantization(options: QuantizationOptions) -> bool:
    named = (options.get(name) for name in ("quantize", "recipe", "calibration_method"))
    return any(named) or io_types(options) is not None


def asks_for_scores(options: QuantizationOptions) -> bool:
    return any(options.get(name) is not None for name in ("eval", "min_snr"))


def io_types(options: QuantizationOptions) -> tuple[Scalar, Scalar] | None:
    """Returns the input and output types, from one name or two; None if both stay float."""
    names = [name.strip() for name in (options.get("io_type") or "float32").split(",")]
    if len(names) > 2 or not set(names) <= IO_TYPES.keys():
        raise UsageError(f"--io-type takes {', '.join(IO_TYPES)}; not '{options['io_type']}'")
    return None if set(names) == {"float32"} else (IO_TYPES[names[0]], IO_TYPES[names[-1]])


def max_size(options: QuantizationOptions) -> int | None:
    """Returns the most bytes that the file may take."""
    given = options.get("max_size")
    return None if given is None else parse_bytes(given, "--max-size")


def max_ram(options: QuantizationOptions) -> int | None:
    """Returns the most bytes that the file may need to run."""
    given = options.get("max_ram")
    return None if given is None else parse_bytes(given, "--max-ram")


def parse_bytes(given: int | str, flag: str) -> int:
    """Returns a count of bytes, in which 250k is 250,000, and M and G are alike."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([kmg]?)b?", str(given).lower())
    count = round(float(found[1]) * 1000 ** " kmg".index(found[2] or " ")) if found else 0
    if not count:
        raise UsageError(f"{flag} takes bytes, such as 250000, 250k or 1.5M; not '{given}'")
    return count


def has_trained_ranges(module: Module) -> bool:
    """Returns whether it has quantize/dequantize pairs, which ask for integers by themselves."""
    return any(isinstance(op, tfl.Quantize) and op.input.element is F32 for op in module.walk())


def preprocessing(options: QuantizationOptions) -> Preprocessing:
    mean, std = _numbers(options.get("image_mean"), 0.0), _numbers(options.get("image_std"), 1.0)
    if not all(map(math.isfinite, mean + std)):
        raise UsageError("--image-mean and --image-std take finite numbers")
    if 0 in std:
        raise UsageError("--image-std divides the pixels, so it cannot be 0")
    if all(0 < x < 1 for x in mean + std):  # As torchvision states them.
        mean_255, std_255 = (",".join(f"{255 * x:g}" for x in each) for each in (mean, std))
        raise UsageError(
            "pixels are from 0 to 255, but this mean and std are for 0 to 1; "
            f"use --image-mean {mean_255} --image-std {std_255}"
        )
    tokenizer = Path(given) if (given := options.get("tokenizer")) else None
    return Preprocessing(options.get("image_resize") or RESIZES[0], mean, std, tokenizer)


def normalization(options: QuantizationOptions) -> Normalization | None:
    """Returns the images' mean and std, if either is given."""
    if options.get("image_mean") is None and options.get("image_std") is None:
        return None
    return preprocessing(options)[1:3]


def _numbers(given: float | Sequence[float] | None, default: float) -> tuple[float, ...]:
    given = default if given is None else given
    return (given,) if isinstance(given, int | float) else tuple(given)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
