"""`convert`: checks the options, imports the model, runs the pipeline and reports."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from tensorkiln import pipeline
from tensorkiln.api.files import ConversionFiles
from tensorkiln.api.idle_options import check_cluster_options, check_image_options
from tensorkiln.api.pages import Page
from tensorkiln.api.scopes import collector_paused, user_rules
from tensorkiln.api.source import InputShapes, Model, Source, listed
from tensorkiln.backends import backend_for
from tensorkiln.backends.backend import Folder, Options, Output, TargetNames
from tensorkiln.errors import UsageError, reports_bugs, warn
from tensorkiln.formats.atomic import replace_folder, replacing
from tensorkiln.formats.class_names import ClassNames, read_class_names
from tensorkiln.formats.overwrite import seal
from tensorkiln.formats.samples import Data
from tensorkiln.formats.text_files import tokenizer_beside
from tensorkiln.quantize.options import (
    QuantizationOptions,
    check_options,
)
from tensorkiln.report import Report, conversion_report


class Conversion:
    def __init__(self, output: Output, report: Report, files: ConversionFiles) -> None:
        self._content, self._runtime_metadata = output.content, output.runtime_metadata
        self.report, self._files = report, files

    @reports_bugs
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

    @reports_bugs
    def to_bytes(self) -> bytes:
        if isinstance(self._content, Folder):
            raise UsageError(f"a {self.report['format']} is a folder; write it with .save(path)")
        self._content(buffer := io.BytesIO())
        return buffer.getvalue()

    def runtime_metadata(self) -> bytes:
        """Returns TAC's .rtmeta file: each op's device, and its cost on every device."""
        if self._runtime_metadata is None:
            raise UsageError("runtime metadata needs a --target")
        return self._runtime_metadata()


@reports_bugs
def convert(
    model: Model,
    *,
    to: str = "tflite",
    signatures: Sequence[str] = (),
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
    example_inputs: Any = None,
    channels_last: bool = False,
    pixels: bool = False,
    class_names: ClassNames | None = None,
    calibration: Data | None = None,
    target: TargetNames | None = None,
    fallback: bool = True,
    runtime_version: str | None = None,
    strip: bool = False,
    verify: bool = True,
    plugins: Sequence[str | os.PathLike[str]] = (),
    allow_custom_ops: bool = False,
    context: int | None = None,
    **quantizing: Unpack[QuantizationOptions],
) -> Conversion:
    """Converts a model file or folder, or a live model of Keras, TensorFlow, PyTorch or ONNX.

    A list of paths, or a dict of models by name, gives a signature for each. The options are those
    of `tensorkiln convert`; docs/python.md describes them.
    """
    started = time.perf_counter()
    check_options(quantizing, to, calibration is not None)
    check_image_options(quantizing, calibration, pixels or class_names is not None)
    if not fallback and (target is None or to == "saved-model"):
        raise UsageError("--no-fallback needs a --target, and is for .tflite files")
    plugins = listed(plugins or ())
    if is_several := isinstance(model, list | tuple | dict):
        from tensorkiln.api.several import Several, named_models

        model = named_models(model)
    files = ConversionFiles(model, to, calibration, target, plugins, quantizing, class_names)
    files.check(None)
    with collector_paused(), user_rules(plugins) as rules:
        options = Options(
            to=to,
            user_rules=rules,
            quantizing=quantizing,
            target=target,
            fallback=fallback,
            runtime_version=runtime_version,
            allow_custom_ops=allow_custom_ops,
            strip=strip,
            verify=verify,
            channels_last=channels_last,
            pixels=pixels,
            class_names=() if class_names is None else read_class_names(class_names),
            context=context,
        )
        backend = backend_for(options)
        kind: type[Source] = Several if is_several else Source
        source = kind(model, signatures, inputs, output_tensors, example_inputs)
        if source.is_decoder and (channels_last or pixels or options.class_names):
            raise UsageError(
                "--channels-last, --pixels and --class-names are not for language models"
            )
        if source.is_decoder:
            backend = backend_for(options, is_decoder=True)
        elif context is not None:
            raise UsageError("--context is for language models")
        elif isinstance(model, str | os.PathLike) and not quantizing.get("tokenizer"):
            quantizing["tokenizer"] = tokenizer_beside(Path(model))
        quantizing["_class_names"] = options.class_names
        if verify:
            source.check_against_framework()
        with source.named_in_errors():
            result = pipeline.convert(
                source.module, backend, calibration, source.own_engine, source.is_finished
            )
    output, plain = result.output, result.float_module if result.quantization else None
    page = Page("convert", output.module, source.signature().key, result.samples, plain)
    if source.is_decoder:
        page = Page("convert", output.module, "decode", measures=False)
    facts = {
        "source": source.name,
        "source_format": source.kind,
        "format": to,
        "bytes": output.size,
        "op_counts": output.op_counts,
        "min_runtime_version": output.min_runtime_version,
        "notes": [*output.notes],
        "quantization": result.quantization,
        "evaluation": result.evaluation,
        "placement": output.placement,
        "verification": result.verdict and result.verdict.facts(),
        "seconds": time.perf_counter() - started,
    }
    report = conversion_report(output.module, facts, page.html)
    check_cluster_options(quantizing, report)
    for message in _warnings(report):
        warn(message)
    return Conversion(output, report, files)


def _warnings(report: Report) -> list[str]:
    unchecked = (report["verification"] or {}).get("unchecked", ())
    sections = (report.get(name) or {} for name in ("quantization", "evaluation", "placement"))
    found = [message for section in sections for message in section.get("warnings", ())]
    return [*found, *(f"unverified: {gap}" for gap in unchecked)]
