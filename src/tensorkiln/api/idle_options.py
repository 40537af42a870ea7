"""Refuses options that have nothing to act on, since whoever gave them expects an effect."""

from __future__ import annotations

from typing import Any

from tensorkiln.api.files import paths_in
from tensorkiln.errors import UsageError
from tensorkiln.quantize.options import QuantizationOptions
from tensorkiln.report import Report


def check_image_options(
    options: QuantizationOptions, calibration: Any, normalizes: bool = False
) -> None:
    """Raises if they are given without images. A path that is missing gets its own error later."""
    data = calibration, options.get("eval")
    lists = (x for x in data if isinstance(x, list | tuple))  # Of image files, perhaps.
    if any(not path.is_file() for path in paths_in(*data)) or any(paths_in(*lists)):
        return
    for name in ["image_resize"] if normalizes else ["image_resize", "image_mean", "image_std"]:
        if options.get(name) is not None:
            raise UsageError(
                f"--{name.replace('_', '-')} applies to a folder of images in --calibration or "
                "--eval. Arrays are taken as they are, and the model is not changed"
                + " without --pixels"
                * (name != "image_resize")
            )


def check_cluster_options(options: QuantizationOptions, report: Report) -> None:
    """Raises if a finished conversion had no work for the workers that it was given."""
    has_workers = options.get("scheduler") is not None or options.get("executor") is not None
    if has_workers and not has_calibrated(report):
        raise UsageError("--scheduler or an executor does nothing unless a model is calibrated")


def has_calibrated(report: Report) -> bool:
    return bool((report["quantization"] or {}).get("calibration"))
