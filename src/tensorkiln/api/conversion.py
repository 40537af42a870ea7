"""`convert`: import, run the passes, export, verify."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, Unpack

from tensorkiln import pipeline
from tensorkiln.api.feed import Feed
from tensorkiln.api.quantization_options import (
    QuantizationOptions,
    asks_for_quantization,
    check_options,
    has_trained_ranges,
    image_options,
)
from tensorkiln.api.source import InputShapes, Model, Source, collector_paused, user_rules
from tensorkiln.errors import UsageError
from tensorkiln.exporters.tflite import export_tflite
from tensorkiln.formats.atomic import replacing
from tensorkiln.formats.samples import Data
from tensorkiln.ir import Module
from tensorkiln.passes.runtime_verify import verify_runtime_support
from tensorkiln.report import Report, conversion_report
from tensorkiln.verify import Verdict, verify_tflite

FORMATS = "tflite", "mlir"
SAMPLES_VERIFIED = 2


class Conversion:
    """A converted model, and the `report` on it."""

    def __init__(
        self,
        write: Callable[[IO[bytes]], Any],
        report: Report,
        recipe_path: str | os.PathLike[str] | None = None,
    ) -> None:
        self._write, self.report, self._recipe_path = write, report, recipe_path

    def save(self, path: str | os.PathLike[str]) -> None:
        """A failure or an interrupt leaves any file that was at `path` whole."""
        with replacing(Path(path)) as file:
            self._write(file)
            if (quantization := self.report["quantization"]) and "search" in quantization:
                recipe_path = Path(self._recipe_path or Path(path).with_suffix(".recipe.toml"))
                with replacing(recipe_path) as recipe:
                    recipe.write(quantization["recipe"].encode())
                quantization["recipe_file"] = str(recipe_path)

    def to_bytes(self) -> bytes:
        self._write(buffer := io.BytesIO())
        return buffer.getvalue()


def convert(
    model: Model,
    *,
    to: str = "tflite",
    signatures: Sequence[str] = (),
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
    calibration: Data | None = None,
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
    check_options(quantizing)
    with collector_paused(), user_rules(plugins) as rules:
        source = Source(model, signatures, inputs, output_tensors)
        images = image_options(quantizing)
        feed = None if calibration is None else Feed(calibration, source.module, images)
        samples = feed.peek(source.signature(), SAMPLES_VERIFIED) if feed else []
        module = source.module.clone() if verify else source.module
        with source.named_in_errors():
            steps = pipeline.steps_to_tfl(
                module,
                user_rules=rules,
                allow_custom_ops=allow_custom_ops,
                runtime_version=runtime_version or "",
            )
            pipeline.run(module, steps)
            verify_runtime_support(module)
            export = partial(export_tflite, strip=strip, runtime_version=runtime_version)
            file = export(module)
            content, verdict, reference, quantization = None, None, None, None
            if verify:
                content, reference = file.to_bytes(), source.reference(samples)
                verdict = verify_tflite(reference, steps, module, file, content)
            if asks_for_quantization(quantizing) or (
                has_trained_ranges(module) and not source.file
            ):
                from tensorkiln.api.quantization import quantize

                module, file, quantization = quantize(
                    module, quantizing, feed, export, reference, runtime_version=runtime_version
                )
                content = None
    if to == "mlir":
        content = _as_text(module)
    facts = {
        "source": source.name,
        "source_format": source.kind,
        "format": to,
        "bytes": file.size if content is None else len(content),
        "op_counts": file.op_counts,
        "min_runtime_version": file.min_runtime_version,
        "notes": file.notes,
        "quantization": quantization,
        "verification": _verification(verdict),
        "seconds": time.perf_counter() - started,
    }
    write = file.write if content is None else lambda out: out.write(content)
    return Conversion(write, conversion_report(module, facts), quantizing.get("recipe"))


def _as_text(module: Module) -> bytes:
    from tensorkiln.text import print_module

    return print_module(module, locations=True).encode()


def _verification(verdict: Verdict | None) -> dict[str, Any] | None:
    if verdict is None:
        return None
    return verdict._asdict() | {"unchecked": [*verdict.unchecked], "remarks": [*verdict.remarks]}
