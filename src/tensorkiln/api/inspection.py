"""`inspect`: what a model takes, gives and costs."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.api.source import InputShapes, Model, Source, collector_paused
from tensorkiln.errors import ModelError
from tensorkiln.exporters.tflite import export_tflite
from tensorkiln.report import Report, inspection_report


def inspect(
    model: Model,
    *,
    signatures: Sequence[str] = (),
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
) -> Report:
    """Describe a .tflite as it is, and any other model as it would convert.

    A model that does not convert is described in its own ops, with the reason under "problem".
    """
    with collector_paused():
        source = Source(model, signatures, inputs, output_tensors)
        facts = {"source": source.name, "source_format": source.kind}
        try:
            module = source.lowered()
            file = export_tflite(module)
        except ModelError as error:
            return inspection_report(source.module, facts | {"problem": str(error)})
        return inspection_report(
            module,
            {
                **facts,
                "bytes": source.file.stat().st_size if source.file else file.size,
                "op_counts": file.op_counts,
                "min_runtime_version": file.min_runtime_version,
            },
        )
