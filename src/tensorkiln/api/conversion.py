"""`convert`: import, run the passes, export, verify."""

from __future__ import annotations

import io
import os
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tensorkiln import pipeline
from tensorkiln.api.source import InputShapes, Model, Source, collector_paused, user_rules
from tensorkiln.errors import UsageError
from tensorkiln.exporters.tflite import export_tflite
from tensorkiln.formats.atomic import replacing
from tensorkiln.formats.samples import Data, Samples
from tensorkiln.ir import Module
from tensorkiln.passes.runtime_verify import verify_runtime_support
from tensorkiln.report import Report, conversion_report
from tensorkiln.runtime.values import Arrays, slots
from tensorkiln.verify import Verdict, verify_tflite

FORMATS = "tflite", "mlir"
SAMPLES_VERIFIED = 2


class Conversion:
    """A converted model, and the `report` on it."""

    def __init__(self, write: Callable[[IO[bytes]], Any], report: Report) -> None:
        self._write, self.report = write, report

    def save(self, path: str | os.PathLike[str]) -> None:
        """A failure or an interrupt leaves any file that was at `path` whole."""
        with replacing(Path(path)) as file:
            self._write(file)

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
) -> Conversion:
    """Convert a model file or folder, or a live Keras model or tf.function.

    The options are those of `tensorkiln convert`; docs/python.md describes them.
    """
    started = time.perf_counter()
    if to not in FORMATS:
        raise UsageError(f"'{to}' is not an output format; choose from: {', '.join(FORMATS)}")
    with collector_paused(), user_rules(plugins) as rules:
        source = Source(model, signatures, inputs, output_tensors)
        samples = _first_samples(source, calibration)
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
            file = export_tflite(module, strip=strip, runtime_version=runtime_version)
            content, verdict = None, None
            if verify:
                content = file.to_bytes()
                verdict = verify_tflite(source.reference(samples), steps, module, file, content)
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
        "verification": _verification(verdict),
        "seconds": time.perf_counter() - started,
    }
    write = file.write if content is None else lambda out: out.write(content)
    return Conversion(write, conversion_report(module, facts))


def _first_samples(source: Source, data: Data | None) -> list[Arrays]:
    if data is None:
        return []
    return list(islice(Samples(data, slots(source.signature())), SAMPLES_VERIFIED))


def _as_text(module: Module) -> bytes:
    from tensorkiln.text import print_module

    return print_module(module, locations=True).encode()


def _verification(verdict: Verdict | None) -> dict[str, Any] | None:
    if verdict is None:
        return None
    return verdict._asdict() | {"unchecked": [*verdict.unchecked], "remarks": [*verdict.remarks]}
