"""`inspect`: what a model takes, gives and costs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.api.pages import Page
from tensorkiln.api.scopes import collector_paused
from tensorkiln.api.source import InputShapes, Model, Source
from tensorkiln.backends.backend import TargetNames
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import ModelError, reports_bugs
from tensorkiln.report import Report, inspection_report


@reports_bugs
def inspect(
    model: Model,
    *,
    signatures: Sequence[str] = (),
    inputs: InputShapes | None = None,
    output_tensors: Sequence[str] = (),
    target: TargetNames | None = None,
) -> Report:
    """Describes a .tflite as it is, and any other model as it would convert.

    A model that does not convert is described in its own ops, with the reason under "problem".
    """
    with collector_paused():
        source = Source(model, signatures, inputs, output_tensors)
        facts: dict[str, Any] = {"source": source.name, "source_format": source.kind}
        targeting = None
        if target is not None:
            from tensorkiln.backends.tflite.targeting import Targeting

            targeting = Targeting(target, source.module, None)
        try:
            module = source.lowered()
            if targeting:
                facts["placement"] = targeting.inspected(module, source.file is not None)
                facts["notes"] = targeting.notes
            file = export_tflite(module)
        except ModelError as error:
            module, facts["problem"] = source.module, str(error)
        else:
            facts["bytes"] = source.file.stat().st_size if source.file else file.size
            facts |= {"op_counts": file.op_counts, "min_runtime_version": file.min_runtime_version}
        return inspection_report(module, facts, Page("inspect", module).html)
