"""`inspect`: what a model takes, gives and costs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorkiln import pipeline
from tensorkiln.api.pages import Page
from tensorkiln.api.scopes import collector_paused
from tensorkiln.api.source import InputShapes, Model, Source
from tensorkiln.backends import backend_for
from tensorkiln.backends.backend import Options, TargetNames
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import ModelError, reports_bugs
from tensorkiln.frontends import LITERTLM
from tensorkiln.ir import Module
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
            module = _as_converted(source)
            if targeting:
                facts["placement"] = targeting.inspected(module, source.file is not None)
                facts["notes"] = targeting.notes
            file = export_tflite(module)
        except ModelError as error:
            module, facts["problem"] = source.module, str(error)
        else:
            facts["bytes"] = source.file.stat().st_size if source.file else file.size
            facts |= {"op_counts": file.op_counts, "min_runtime_version": file.min_runtime_version}
        if is_container := source.kind == LITERTLM.name:
            facts |= _container_facts(Path(model))
        page = Page("inspect", module, measures=not (is_container or source.is_decoder))
        return inspection_report(module, facts, page.html)


def _as_converted(source: Source) -> Module:
    if not source.is_decoder:
        return source.lowered()
    backend = backend_for(Options(verify=False), is_decoder=True)
    return pipeline.convert(source.module, backend).output.module


def _container_facts(path: Path) -> dict[str, Any]:
    from tensorkiln.formats.litertlm import Container

    file = Container(path)
    metadata = file.metadata()
    container = {
        "sections": [{"name": x.name, "bytes": len(x.data)} for x in file.sections],
        "context": metadata.max_num_tokens or None,
        "stop_tokens": [x.token_str or list(x.token_ids.ids) for x in metadata.stop_tokens],
        "template": metadata.jinja_prompt_template,
    }
    return {"bytes": path.stat().st_size, "container": container}
