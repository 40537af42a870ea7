"""`convert`: import, run the passes, export, verify."""

from __future__ import annotations

import importlib
import io
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from tensorkiln.api.files import ConversionFiles
from tensorkiln.api.idle_options import check_cluster_options, check_image_options
from tensorkiln.api.outputs import Folder, Job, Output
from tensorkiln.api.pages import SAMPLES_DRAWN, Page
from tensorkiln.api.scopes import collector_paused, user_rules
from tensorkiln.api.source import InputShapes, Model, Source, TargetNames, listed
from tensorkiln.errors import UsageError, warn
from tensorkiln.formats.atomic import replace_folder, replacing
from tensorkiln.formats.overwrite import seal
from tensorkiln.formats.samples import Data
from tensorkiln.quantize.feed import Feed
from tensorkiln.quantize.options import (
    QuantizationOptions,
    asks_for_scores,
    check_options,
    image_options,
)
from tensorkiln.report import Report, conversion_report

# Each format's file in outputs/, which is imported only when it is asked for.
FORMATS = {
    "tflite": "tflite",
    "mlir": "tflite",
    "stablehlo": "stablehlo",
    "stablehlo-bytecode": "stablehlo",
    "saved-model": "saved_model",
}


class Conversion:
    """A converted model, and the `report` on it."""

    def __init__(self, output: Output, report: Report, files: ConversionFiles) -> None:
        self._content, self._runtime_metadata = output.content, output.runtime_metadata
        self.report, self._files = report, files

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, unless that would replace an input or the user's own work.

        A failure or an interrupt leaves whatever was at `path` whole.
        """
        path = Path(path)
        self._files.check(path)
        if isinstance(self._content, Folder):
            replace_folder(path, self._content.files)
            return
        with replacing(path) as file:
            self._content(file)
            if recipe_path := self._files.recipe_for(path):
                quantization = self.report["quantization"]
                with replacing(recipe_path) as recipe:
                    recipe.write(seal(quantization["recipe"].encode(), b"\n# "))
                quantization["recipe_file"] = str(recipe_path)

    def to_bytes(self) -> bytes:
        if isinstance(self._content, Folder):
            raise UsageError(f"a {self.report['format']} is a folder; write it with .save(path)")
        self._content(buffer := io.BytesIO())
        return buffer.getvalue()

    def runtime_metadata(self) -> bytes:
        """TAC's .rtmeta file: each op's device, and its cost on every device."""
        if self._runtime_metadata is None:
            raise UsageError("runtime metadata needs a --target")
        return self._runtime_metadata()


def convert(
    model: Model,
    *,
    to: str = "tflite",
    signatures: Sequence[str] = (),
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
    calibration: Data | None = None,
    target: TargetNames | None = None,
    fallback: bool = True,
    runtime_version: str | None = None,
    strip: bool = False,
    verify: bool = True,
    plugins: Sequence[str | os.PathLike[str]] = (),
    allow_custom_ops: bool = False,
    **quantizing: Unpack[QuantizationOptions],
) -> Conversion:
    """Convert a model file or folder, or a live Keras model or tf.function.

    The options are those of `tensorkiln convert`; docs/python.md describes them.
    """
    started = time.perf_counter()
    if to not in FORMATS:
        raise UsageError(f"'{to}' is not an output format; choose from: {', '.join(FORMATS)}")
    check_options(quantizing, to)
    check_image_options(quantizing, calibration)
    if not fallback and (target is None or to == "saved-model"):
        raise UsageError("--no-fallback needs a --target, and is for .tflite files")
    if strip and to == "mlir":
        raise UsageError("--strip does nothing to MLIR text; it is for the other formats")
    plugins = listed(plugins or ())
    files = ConversionFiles(model, to, calibration, target, plugins, quantizing)
    files.check(None)
    device = "cpu"
    if to == "saved-model" and listed(target or ()) in (["cpu"], ["gpu"]):
        (device,), target = listed(target), None
    if target is not None and FORMATS[to] != "tflite":
        raise UsageError(f"--target {target} is for .tflite files, not for --to {to}")
    with collector_paused(), user_rules(plugins) as rules:
        source = Source(model, signatures, inputs, output_tensors)
        targeting = None
        if target is not None:
            from tensorkiln.backends.tflite.targeting import Targeting

            mode = quantizing.get("quantize") or ("recipe" if quantizing.get("recipe") else None)
            targeting = Targeting(target, source.module, mode, fallback)
        images = image_options(quantizing)
        feed = None if calibration is None else Feed(calibration, source.module, images)
        samples = feed.peek(source.signature(), SAMPLES_DRAWN) if feed else []
        job = Job(
            source=source,
            to=to,
            feed=feed,
            quantizing=quantizing,
            user_rules=rules,
            verify=verify,
            strip=strip,
            runtime_version=runtime_version,
            allow_custom_ops=allow_custom_ops,
            targeting=targeting,
            device=device,
        )
        produce = importlib.import_module(f"tensorkiln.api.outputs.{FORMATS[to]}").produce
        with source.named_in_errors():
            output: Output = produce(job)
    page = Page("convert", output.module, source.signature().key, samples, output.plain)
    report = conversion_report(output.module, _facts(job, output, started), page.html)
    check_cluster_options(quantizing, report)
    for message in _warnings(report):
        warn(message)
    return Conversion(output, report, files)


def _warnings(report: Report) -> list[str]:
    unchecked = (report["verification"] or {}).get("unchecked", ())
    sections = (report.get(name) or {} for name in ("quantization", "evaluation", "placement"))
    found = [message for section in sections for message in section.get("warnings", ())]
    return [*found, *(f"unverified: {gap}" for gap in unchecked)]


def _facts(job: Job, output: Output, started: float) -> dict[str, Any]:
    evaluation = None
    if output.quantization or asks_for_scores(job.quantizing):
        from tensorkiln.quantize.evaluation import evaluation_facts

        evaluation = evaluation_facts(job, output)
    return {
        "source": job.source.name,
        "source_format": job.source.kind,
        "format": job.to,
        "bytes": output.size,
        "op_counts": output.op_counts,
        "min_runtime_version": output.min_runtime_version,
        "notes": [*output.notes],
        "quantization": output.quantization,
        "evaluation": evaluation,
        "placement": output.placement,
        "verification": output.verdict and output.verdict.facts(),
        "seconds": time.perf_counter() - started,
    }
